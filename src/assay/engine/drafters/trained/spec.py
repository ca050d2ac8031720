"""What a drafter's config.json says, checked. Whatever would change the computation is read or refused."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from assay.errors import InputError

FORMAT = 1
Method = Literal["dflash2", "dflash", "eagle3", "mtp"]
Size = Annotated[int, Meta(gt=0, le=2**24)]

ARCHITECTURES: dict[str, Method] = {
    "DFlash2DraftModel": "dflash2",
    "DFlashDraftModel": "dflash",
    "LlamaForCausalLMEagle3": "eagle3",
    "Eagle3LlamaForCausalLM": "eagle3",
    "Eagle3Qwen3ForCausalLM": "eagle3",
    "MTPDraftModel": "mtp",
}
_DRAFTER_WORDS = ("eagle", "dflash", "dspark", "medusa", "speculator", "mtp", "draftmodel")
_SECTIONS = ("eagle_config", "dflash_config")
_EAGLE_LAYERS = "eagle_aux_hidden_state_layer_ids"

# Switches of published variants, with the one value that is implemented here.
_FIXED = {
    "hidden_act": "silu",
    "is_neox_style": True,
    "logit_scale": 1,
    "partial_rotary_factor": 1,
    "use_aux_hidden_state": True,
    "use_input_layernorm_in_first_layer": True,
    "use_last_layernorm": True,
    "parallel_draft_step": 1,
}
_UNSUPPORTED = (
    "add_swa_attention_sink_bias",
    "attention_sink_bias",
    "attention_value_scale",
    "attn_output_gate",
    "fc_norm",
    "kv_lora_rank",
    "mlp_bias",
    "n_routed_experts",
    "norm_before_fc",
    "num_experts",
    "parallel_drafting",
    "quantization_config",
    "sample_from_anchor",
    "use_swa",
)


class Origin(Struct, frozen=True):
    """Written by `assay train-drafter`."""

    format: Literal[1]
    target: str
    target_digest: str | None = None


class Spec(Struct, frozen=True, kw_only=True):
    """The names are those of the published files."""

    method: Method
    model_type: str = "llama"
    vocab_size: Size
    draft_vocab_size: Size | None = None
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Annotated[int, Meta(gt=0, le=1024)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    attention_bias: bool = False
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000.0
    rope_parameters: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    target_hidden_size: Size | None = None
    num_target_layers: Size | None = None
    assay: Origin | None = None
    # DFlash
    block_size: Annotated[int, Meta(ge=2, le=256)] = 16
    mask_token_id: int | None = None
    target_layer_ids: tuple[int, ...] | None = None
    layer_types: tuple[str, ...] | None = None
    sliding_window: Size | None = None
    is_causal: bool | None = None
    causal: bool | None = None
    input_embedding_scale: float = 1.0
    output_multiplier: Annotated[float, Meta(gt=0)] = 1.0
    final_logit_softcapping: Annotated[float, Meta(ge=0)] = 0.0
    # DFlash2
    conv_kernel_size: Size = 2
    conv_group_size: Size = 16
    selector_rank: Size = 256
    selector_top_k: Size = 16
    # EAGLE-3
    eagle_aux_hidden_state_layer_ids: tuple[int, ...] | None = None
    norm_before_residual: bool = False
    norm_output: bool = False
    # MTP
    num_nextn_predict_layers: int = 0

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def _architecture(config: dict[str, Any]) -> str:
    names = config.get("architectures")
    return str(names[0] if isinstance(names, list) and names else "")


def is_drafter(config: dict[str, Any]) -> bool:
    """Whether a checkpoint is a head for another model, supported or not, rather than a model of its own."""
    marks = {"draft_vocab_size", "speculators_model_type", "medusa_num_heads", *_SECTIONS}
    return bool(marks & config.keys()) or any(
        word in _architecture(config).lower() for word in _DRAFTER_WORDS
    )


def unsupported(name: str, what: str) -> InputError:
    return InputError(
        f"{name} uses {what}, which the engine does not implement. "
        "Use another drafter, or make one with `assay train-drafter`."
    )


def _method(config: dict[str, Any], name: str) -> Method:
    kind, architecture = config.get("speculators_model_type"), _architecture(config)
    for method in ARCHITECTURES.values():
        if kind == method:
            return method
    if not kind and architecture in ARCHITECTURES:
        return ARCHITECTURES[architecture]
    # The EAGLE authors' own files pose as a plain Llama.
    if not kind and architecture == "LlamaForCausalLM" and "draft_vocab_size" in config:
        return "eagle3"
    raise unsupported(name, f"the architecture {kind or architecture or '(none named)'}")


def _from_speculators(config: dict[str, Any]) -> dict[str, Any]:
    """The vLLM project's `speculators` files nest the layer's settings, and have defaults of their own."""
    flat = {"norm_before_residual": True, **config.get("transformer_layer_config", {}), **config}
    if layers := config.get("aux_hidden_state_layer_ids"):
        flat["target_layer_ids"] = [layer - 1 for layer in layers]
    return flat | {"causal": not config.get("sliding_window_non_causal", True)}


def _entered_layers(config: dict[str, Any]) -> Any:
    """EAGLE-3's states, each numbered by the layer that it enters.

    The top-level key, which vLLM reads, counts so. The one in `eagle_config`, which SGLang reads, numbers a
    state by the layer that it leaves.
    """
    if config.get(_EAGLE_LAYERS):
        return config[_EAGLE_LAYERS]
    left = (config.get("eagle_config") or {}).get(_EAGLE_LAYERS) or ()
    return [layer + 1 for layer in left] or None


def _flatten(config: dict[str, Any], name: str) -> dict[str, Any]:
    flat = _from_speculators(config) if "speculators_model_type" in config else dict(config)
    for section in _SECTIONS:
        for key, value in (config.get(section) or {}).items():
            if value and key not in (*Spec.__struct_fields__, *_FIXED):
                raise unsupported(name, f"{section}.{key}")
            flat[key] = value
    flat[_EAGLE_LAYERS] = _entered_layers(config) or flat.get(_EAGLE_LAYERS)
    return {key: value for key, value in flat.items() if value is not None}


def read_spec(config: dict[str, Any], name: str, method: Method | None = None) -> Spec:
    try:
        flat = _flatten(config, name)
        spec = msgspec.convert(flat | {"method": method or _method(config, name)}, Spec)
    except (msgspec.ValidationError, AttributeError, TypeError) as error:
        raise InputError(f"The config.json of {name} cannot be used: {error}. Correct it.") from error
    for key, value in flat.items():
        if (key in _UNSUPPORTED and value) or value != _FIXED.get(key, value):
            raise unsupported(name, f"{key} = {value}")
    if spec.num_attention_heads % spec.kv_heads or spec.head_size % 2:
        raise InputError(f"The attention heads in the config.json of {name} do not divide. Correct it.")
    return spec
