"""Writes a canary in llama.cpp's format, which names, orders and stacks some tensors in its own way."""

import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from assay.canary import shape as sizes
from assay.canary import tokenizer
from assay.canary.adapters import RANK
from assay.canary.shape import HEAD_SIZE, Shape
from assay.canary.weights import Array
from assay.canary.words import END_ID
from assay.errors import InputError

_BETA_FAST, _BETA_SLOW = 32, 1  # of yarn scaling; llama.cpp takes others only as flags
_EXPERT = re.compile(r"(?<=\.experts)\.\d+")
_READ_AS_FLOAT32 = ("ffn_gate_inp", "ssm_conv1d")


def refuse_what_gguf_loses(shape: Shape) -> None:
    """A GGUF that differs from the checkpoint beside it would make a healthy server look wrong."""
    scaling, lost = shape.rope_scaling, None
    if shape.sliding_layers and shape.family.gguf == "llama":
        lost = "sliding window"
    if scaling and scaling.rope_type == "llama3" and shape.family.gguf != "llama":
        lost = "llama3 rotary scaling"
    if scaling and (
        scaling.beta_fast not in (None, _BETA_FAST) or scaling.beta_slow not in (None, _BETA_SLOW)
    ):
        lost = "beta_fast and beta_slow"
    if lost:
        raise InputError(
            f"llama.cpp would ignore the {lost} of this {shape.model_type} model, so its GGUF would be "
            "another model. Leave --gguf out, or take that setting out of a copy of the config.json."
        )


def write_gguf(path: Path, shape: Shape, tensors: dict[str, Array]) -> None:
    writer = gguf.GGUFWriter(path, shape.family.gguf)
    _add_sizes(writer, shape)
    _add_rope(writer, shape)
    _add_tokenizer(writer)
    names = _tensor_names(shape)
    for name, values in _stack_experts(tensors).items():
        renamed = names.get_name(name.replace(".dt_bias", ".dt_proj.bias"), try_suffixes=(".weight", ".bias"))
        converted = _converted(shape, name, values)
        whole = converted.ndim == 1 or any(part in renamed for part in _READ_AS_FLOAT32)
        writer.add_tensor(renamed, np.ascontiguousarray(converted, np.float32 if whole else np.float16))
    _finish(writer)


def write_adapter_gguf(path: Path, shape: Shape, tensors: dict[str, Array]) -> None:
    writer, names = gguf.GGUFWriter(path, shape.family.gguf), _tensor_names(shape)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, RANK)
    for name, values in tensors.items():
        module, half, _ = name.rsplit(".", 2)
        # B has the rows of the weight that it is added to, so it is reordered as they are.
        converted = _converted(shape, f"{module}.weight", values) if half == "lora_B" else values
        renamed = f"{names.get_name(module)}.weight.{half.lower()}"
        writer.add_tensor(renamed, np.ascontiguousarray(converted, np.float16))
    _finish(writer)


def _tensor_names(shape: Shape) -> Any:
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == shape.family.gguf)
    return gguf.get_tensor_name_map(architecture, sizes.LAYERS)


def _finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_sizes(writer: Any, shape: Shape) -> None:
    writer.add_name("canary")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(shape.window)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(sizes.LAYERS)
    writer.add_feed_forward_length(sizes.EXPERT_WIDTH if shape.experts else sizes.MLP_WIDTH)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(sizes.NORM_EPSILON)
    if shape.sliding_layers:
        writer.add_sliding_window(sizes.SLIDING_WINDOW)
        writer.add_sliding_window_pattern(sizes.LAYERS)
        writer.add_rope_freq_base_swa(shape.sliding_rope_theta)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
        writer.add_expert_feed_forward_length(sizes.EXPERT_WIDTH)
    if shape.family.shared_expert:
        writer.add_expert_shared_feed_forward_length(sizes.EXPERT_WIDTH)
    if shape.family.recurrent:
        writer.add_full_attention_interval(sizes.LAYERS)
        writer.add_ssm_conv_kernel(sizes.CONVOLUTION_TOKENS)
        writer.add_ssm_state_size(HEAD_SIZE)
        writer.add_ssm_group_count(sizes.RECURRENT_KEY_HEADS)
        writer.add_ssm_time_step_rank(sizes.RECURRENT_VALUE_HEADS)
        writer.add_ssm_inner_size(sizes.RECURRENT_VALUE_HEADS * HEAD_SIZE)


def _add_rope(writer: Any, shape: Shape) -> None:
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_rope_dimension_count(sizes.PARTIAL_ROTARY_SIZE if shape.family.recurrent else HEAD_SIZE)
    if shape.family.recurrent:
        writer.add_rope_dimension_sections([*sizes.ROTARY_SECTIONS, 0])
    scaling = shape.rope_scaling
    if scaling is None:
        return
    if scaling.rope_type == "llama3":
        writer.add_tensor("rope_freqs.weight", _llama3_stretches(shape.rope_theta, scaling))
        return
    writer.add_rope_scaling_type(gguf.RopeScalingType(scaling.rope_type))
    writer.add_rope_scaling_factor(scaling.factor)
    if scaling.rope_type == "yarn":
        writer.add_rope_scaling_orig_ctx_len(scaling.original_max_position_embeddings)


def _llama3_stretches(theta: float, scaling: sizes.RopeScaling) -> Array:
    """What each frequency is divided by: the whole factor for slow ones, 1 for fast ones, a ramp between."""
    assert scaling.original_max_position_embeddings and scaling.low_freq_factor and scaling.high_freq_factor
    frequencies = theta ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    turns = frequencies * scaling.original_max_position_embeddings / (2 * np.pi)
    ramp = np.interp(turns, [scaling.low_freq_factor, scaling.high_freq_factor], [0, 1])
    return np.asarray(1 / (ramp + (1 - ramp) / scaling.factor), np.float32)


def _add_tokenizer(writer: Any) -> None:
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.TOKENS)
    writer.add_token_types([control if token in tokenizer.SPECIAL else normal for token in tokenizer.TOKENS])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer.MERGES])
    writer.add_bos_token_id(tokenizer.PADDING_ID)  # or else llama.cpp takes a word for it
    writer.add_eos_token_id(END_ID)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.CHAT_TEMPLATE)


def _stack_experts(tensors: dict[str, Array]) -> dict[str, Array]:
    stacks: dict[str, list[Array]] = {}
    for name, values in tensors.items():
        stacks.setdefault(_EXPERT.sub("", name), []).append(values)
    return {name: np.stack(stack) if ".experts." in name else stack[0] for name, stack in stacks.items()}


def _converted(shape: Shape, name: str, values: Array) -> Array:
    if ".linear_attn." in name:
        return _converted_delta_net(name.partition(".linear_attn.")[2], values)
    if name.endswith("shared_expert_gate.weight"):
        return values.ravel()
    if shape.family.centred_norms and name.endswith("norm.weight"):
        return values + 1
    if shape.family.gguf == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
        # It rotates neighbouring channels together, where transformers pairs the halves of a head.
        return values.reshape(-1, 2, HEAD_SIZE // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values


def _converted_delta_net(part: str, values: Array) -> Array:
    if part == "norm.weight":
        return values
    if part == "A_log":
        return _alternate_heads(-np.exp(values))
    if part == "out_proj.weight":
        return _alternate_heads(values.T).T
    if part in ("in_proj_qkv.weight", "conv1d.weight"):
        queries_and_keys, rest = np.split(values, [2 * sizes.RECURRENT_KEY_HEADS * HEAD_SIZE])
        return np.concatenate([queries_and_keys, _alternate_heads(rest)]).squeeze()
    return _alternate_heads(values)


def _alternate_heads(values: Array) -> Array:
    """Value heads take the key heads in turn, where transformers groups them by key head."""
    group = sizes.RECURRENT_VALUE_HEADS // sizes.RECURRENT_KEY_HEADS
    return values.reshape(sizes.RECURRENT_KEY_HEADS, group, -1).swapaxes(0, 1).reshape(values.shape)
