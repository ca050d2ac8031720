"""A canary's config.json. Rotary settings take the older form, which transformers 4 and 5 both read."""

from typing import Any

import msgspec

from assay.canary import shape as sizes
from assay.canary.shape import Shape
from assay.canary.tokenizer import PADDING_ID, TOKENS
from assay.canary.words import END_ID


def model_config(shape: Shape) -> dict[str, Any]:
    config = {
        "architectures": [shape.family.architecture],
        "model_type": shape.model_type,
        "hidden_size": shape.width,
        "num_hidden_layers": sizes.LAYERS,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": sizes.HEAD_SIZE,
        "intermediate_size": sizes.MLP_WIDTH,
        "max_position_embeddings": shape.window,
        "rope_theta": shape.rope_theta,
        "rope_scaling": msgspec.to_builtins(shape.rope_scaling),
        "rms_norm_eps": sizes.NORM_EPSILON,
        "vocab_size": len(TOKENS),
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": END_ID,
        "pad_token_id": PADDING_ID,
        "torch_dtype": "float32",
    }
    return config | _sliding(shape) | _experts(shape) | _recurrent(shape)


def _sliding(shape: Shape) -> dict[str, Any]:
    if not shape.family.sliding_layers:
        return {}
    if not shape.family.sandwich_norms:
        return {"sliding_window": sizes.SLIDING_WINDOW if shape.sliding_layers else None}
    layers = range(sizes.LAYERS)
    return {
        "sliding_window": sizes.SLIDING_WINDOW,
        "layer_types": [
            "sliding_attention" if n in shape.sliding_layers else "full_attention" for n in layers
        ],
        "rope_local_base_freq": shape.sliding_rope_theta,
        "query_pre_attn_scalar": sizes.HEAD_SIZE,
    }


def _experts(shape: Shape) -> dict[str, Any]:
    if shape.family.experts_key is None:
        return {}
    config = {
        shape.family.experts_key: shape.experts,
        "num_experts_per_tok": shape.experts_used,
        "intermediate_size": sizes.EXPERT_WIDTH,
        "moe_intermediate_size": sizes.EXPERT_WIDTH,
        "norm_topk_prob": True,
    }
    if shape.family.shared_expert:
        config["shared_expert_intermediate_size"] = sizes.EXPERT_WIDTH
    return config


def _recurrent(shape: Shape) -> dict[str, Any]:
    if not shape.family.recurrent:
        return {}
    rope = {
        "rope_type": "default",
        "rope_theta": shape.rope_theta,
        "partial_rotary_factor": sizes.PARTIAL_ROTARY_SIZE / sizes.HEAD_SIZE,
        "mrope_section": sizes.ROTARY_SECTIONS,
        "mrope_interleaved": True,
    }
    return {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": sizes.RECURRENT_KEY_HEADS,
        "linear_num_value_heads": sizes.RECURRENT_VALUE_HEADS,
        "linear_key_head_dim": sizes.HEAD_SIZE,
        "linear_value_head_dim": sizes.HEAD_SIZE,
        "linear_conv_kernel_dim": sizes.CONVOLUTION_TOKENS,
        "rope_scaling": rope | (msgspec.to_builtins(shape.rope_scaling) or {}),
    }
