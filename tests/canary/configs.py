"""The settings of large models that matter to a canary, in the forms that config.json files have."""

import json

_LARGE = {"hidden_size": 4096, "num_hidden_layers": 48, "vocab_size": 150_000, "tie_word_embeddings": True}
_GROUPED = _LARGE | {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768}
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_HYBRID = _GROUPED | {
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [11, 11, 10]},
}

CONFIGS = {
    "llama3": _GROUPED | {"model_type": "llama", "rope_theta": 500_000, "rope_scaling": _LLAMA3},
    "mistral": _GROUPED | {"model_type": "mistral", "sliding_window": None, "num_key_value_heads": 32},
    "mixtral": _GROUPED | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2": _GROUPED | {"model_type": "qwen2", "sliding_window": 4096, "use_sliding_window": False},
    "yarn": _GROUPED | {"model_type": "qwen3", "rope_theta": 1e6, "rope_scaling": _YARN},
    "experts": _GROUPED | {"model_type": "qwen3_moe", "num_experts": 128, "num_experts_per_tok": 8},
    "sliding": {
        "model_type": "gemma3",
        "text_config": _LARGE
        | {
            "model_type": "gemma3_text",
            "sliding_window": 1024,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    },
    "hybrid": {"model_type": "qwen3_5", "text_config": _HYBRID | {"model_type": "qwen3_5_text"}},
    "hybrid-experts": _HYBRID | {"model_type": "qwen3_5_moe_text", "num_experts": 256},
}


def saved(folder, config):
    path = folder / "original.json"
    path.write_text(json.dumps(config))
    return path
