"""Writes a canary's folder."""

import json
from pathlib import Path

import numpy as np

from assay.canary import tokenizer
from assay.canary.weights import ATTENTION_GAIN, QUERY_GAIN, Weights
from assay.canary.words import END_ID
from assay.errors import require

GGUF_NAME = "canary.gguf"
_WIDTH, _LAYERS, _HEADS, _KV_HEADS, _HEAD_SIZE, _MLP_WIDTH, _WINDOW = 128, 2, 4, 2, 64, 256, 32_768


def write_canary(out: str | Path, *, gguf: bool = False, seed: int = 0) -> Path:
    """Write a transformers checkpoint into the folder `out`, and `canary.gguf` if asked."""
    safetensors = require("safetensors.numpy", "canary", "assay canary")
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    weights = _weights(seed)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": _WIDTH,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _KV_HEADS,
        "head_dim": _HEAD_SIZE,
        "intermediate_size": _MLP_WIDTH,
        "max_position_embeddings": _WINDOW,
        "rope_theta": 10_000.0,
        "rms_norm_eps": 1e-6,
        "vocab_size": len(tokenizer.TOKENS),
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": END_ID,
        "torch_dtype": "float32",
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": tokenizer.END,
        "pad_token": tokenizer.PADDING,
        "chat_template": tokenizer.CHAT_TEMPLATE,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2))
    tokenizer.save(folder / "tokenizer.json")
    halves = {name: values.astype(np.float16) for name, values in weights.tensors.items()}
    safetensors.save_file(halves, folder / "model.safetensors", metadata={"format": "pt"})
    if gguf:
        _write_gguf(folder / GGUF_NAME, weights)
    return folder


def _weights(seed: int) -> Weights:
    weights = Weights(seed, _WIDTH)
    weights.embedding("model.embed_tokens.weight")
    for layer in (f"model.layers.{index}" for index in range(_LAYERS)):
        weights.fill(f"{layer}.input_layernorm.weight", _WIDTH, 1)
        weights.reader(f"{layer}.self_attn.q_proj.weight", _HEADS * _HEAD_SIZE, QUERY_GAIN)
        weights.reader(f"{layer}.self_attn.k_proj.weight", _KV_HEADS * _HEAD_SIZE)
        weights.reader(f"{layer}.self_attn.v_proj.weight", _KV_HEADS * _HEAD_SIZE)
        weights.writer(f"{layer}.self_attn.o_proj.weight", _HEADS * _HEAD_SIZE, ATTENTION_GAIN)
        weights.fill(f"{layer}.post_attention_layernorm.weight", _WIDTH, 1)
        weights.reader(f"{layer}.mlp.gate_proj.weight", _MLP_WIDTH)
        weights.reader(f"{layer}.mlp.up_proj.weight", _MLP_WIDTH)
        weights.writer(f"{layer}.mlp.down_proj.weight", _MLP_WIDTH)
    weights.fill("model.norm.weight", _WIDTH, 1)
    weights.head("lm_head.weight")
    return weights


def _write_gguf(path: Path, weights: Weights) -> None:
    gguf = require("gguf", "canary", "assay canary --gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("canary")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(_WINDOW)
    writer.add_embedding_length(_WIDTH)
    writer.add_block_count(_LAYERS)
    writer.add_feed_forward_length(_MLP_WIDTH)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_key_length(_HEAD_SIZE)
    writer.add_value_length(_HEAD_SIZE)
    writer.add_rope_dimension_count(_HEAD_SIZE)
    writer.add_rope_freq_base(10_000.0)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if t in tokenizer.SPECIAL else kinds.NORMAL for t in tokenizer.TOKENS]
    )
    writer.add_token_merges([" ".join(pair) for pair in tokenizer.MERGES])
    writer.add_bos_token_id(tokenizer.PADDING_ID)
    writer.add_eos_token_id(END_ID)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.CHAT_TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, _LAYERS)
    for name, values in weights.tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, _HEAD_SIZE // 2, _WIDTH).swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(np.float16) if values.ndim > 1 else values
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
