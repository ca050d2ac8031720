"""The architectures that a canary can take, by the `model_type` of their config.json."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Family:
    architecture: str  # its class in transformers
    gguf: str  # its architecture in llama.cpp
    defaults: dict[str, Any] = field(default_factory=dict)  # what its config.json may leave out
    heads_fill_width: bool = False  # llama.cpp takes the head size to be the width over the heads
    qkv_bias: bool = False
    qk_norm: bool = False
    centred_norms: bool = False  # a norm's stored weight is its scale less 1
    sandwich_norms: bool = False  # a norm follows each block too, and the embedding is scaled
    sliding_layers: tuple[int, ...] = ()  # those that slide, if the model has a sliding window
    recurrent: bool = False  # the first layer is a gated delta net, and attention has an output gate
    experts_key: str | None = None  # the setting that counts its experts
    experts_module: str = "mlp"
    expert_parts: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
    shared_expert: bool = False


FAMILIES = {
    "llama": Family(architecture="LlamaForCausalLM", gguf="llama"),
    "mistral": Family(
        architecture="MistralForCausalLM",
        gguf="llama",
        defaults={"sliding_window": 4096},
        sliding_layers=(0, 1),
    ),
    "mixtral": Family(
        architecture="MixtralForCausalLM",
        gguf="llama",
        sliding_layers=(0, 1),
        experts_key="num_local_experts",
        experts_module="block_sparse_moe",
        expert_parts=("w1", "w3", "w2"),
    ),
    "qwen2": Family(architecture="Qwen2ForCausalLM", gguf="qwen2", heads_fill_width=True, qkv_bias=True),
    "qwen3": Family(architecture="Qwen3ForCausalLM", gguf="qwen3", qk_norm=True),
    "qwen3_moe": Family(
        architecture="Qwen3MoeForCausalLM", gguf="qwen3moe", qk_norm=True, experts_key="num_experts"
    ),
    "gemma3_text": Family(
        architecture="Gemma3ForCausalLM",
        gguf="gemma3",
        defaults={
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "max_position_embeddings": 131_072,
            "rope_theta": 1_000_000.0,
            "sliding_window": 4096,
        },
        qk_norm=True,
        centred_norms=True,
        sandwich_norms=True,
        sliding_layers=(0,),
    ),
    "qwen3_5_text": Family(
        architecture="Qwen3_5ForCausalLM", gguf="qwen35", qk_norm=True, centred_norms=True, recurrent=True
    ),
    "qwen3_5_moe_text": Family(
        architecture="Qwen3_5MoeForCausalLM",
        gguf="qwen35moe",
        qk_norm=True,
        centred_norms=True,
        recurrent=True,
        experts_key="num_experts",
        shared_expert=True,
    ),
}
