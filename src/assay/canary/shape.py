"""Shrinks a model's config.json, and keeps what selects a server's code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from assay.canary.families import FAMILIES, Family
from assay.chat.hub import locate
from assay.errors import InputError

LAYERS = 2  # the fewest in which one layer's state depends on another's
HEAD_SIZE = 64  # two blocks of a quantised KV cache, and the least that common attention kernels take
MLP_WIDTH, EXPERT_WIDTH = 256, 64
SLIDING_WINDOW = 128  # so that short prompts outgrow it
NORM_EPSILON = 1e-6
RECURRENT_KEY_HEADS, RECURRENT_VALUE_HEADS, CONVOLUTION_TOKENS = 2, 4, 4
# Attention beside recurrent layers rotates a quarter of each head, in three sections.
PARTIAL_ROTARY_SIZE, ROTARY_SECTIONS = HEAD_SIZE // 4, (3, 3, 2)

_WIDTH = 128
_LEAST_WINDOW = 32_768
_LEAST_HEADS, _MOST_QUERIES_PER_KEY = 4, 4
_MOST_EXPERTS, _MOST_EXPERTS_USED = 8, 2
_NOT_SCALING = ("type", "rope_theta", "partial_rotary_factor", "mrope_section", "mrope_interleaved")

_Count = Annotated[int, Meta(ge=1)]
_Positive = Annotated[float, Meta(gt=0)]


class RopeScaling(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    rope_type: Literal["linear", "llama3", "yarn"]
    factor: _Positive
    original_max_position_embeddings: _Count | None = None
    low_freq_factor: _Positive | None = None
    high_freq_factor: _Positive | None = None
    beta_fast: _Positive | None = None
    beta_slow: _Positive | None = None


class _Original(Struct, frozen=True):
    num_attention_heads: _Count
    num_key_value_heads: _Count | None = None
    max_position_embeddings: _Count = _LEAST_WINDOW
    rope_theta: _Positive = 10_000.0
    rope_local_base_freq: _Positive = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    sliding_window: _Count | None = None
    use_sliding_window: bool | None = None
    num_experts: _Count | None = None
    num_local_experts: _Count | None = None
    num_experts_per_tok: _Count = _MOST_EXPERTS_USED


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The defaults are the dense canary."""

    model_type: str = "llama"
    heads: int = _LEAST_HEADS
    kv_heads: int = 2
    window: int = _LEAST_WINDOW
    rope_theta: float = 10_000.0
    sliding_rope_theta: float = 10_000.0  # where only some layers slide
    rope_scaling: RopeScaling | None = None
    sliding_layers: tuple[int, ...] = ()
    experts: int = 0
    experts_used: int = 0

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def width(self) -> int:
        return self.heads * HEAD_SIZE if self.family.heads_fill_width else _WIDTH

    @property
    def traits(self) -> list[str]:
        """What it kept, in words."""
        traits = [f"{self.heads} query heads on {self.kv_heads}"]
        if self.sliding_layers:
            traits.append(f"a sliding window of {SLIDING_WINDOW}")
        if self.experts:
            traits.append(f"{self.experts_used} of {self.experts} experts")
        if self.family.recurrent:
            traits.append("a recurrent layer")
        if self.rope_scaling:
            traits.append(f"{self.rope_scaling.rope_type} rotary scaling")
        return [*traits, f"a window of {self.window:,} tokens"]


def shape_like(model: str | Path) -> Shape:
    """`model` is a config.json, a folder with one, or a hub name."""
    path = locate(model, ["config.json"])
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{model} has no config.json. Give a transformers model, or its config.json.")
    try:
        config = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        # Of a model that also sees or hears, only the text half is kept.
        return _shrink(msgspec.convert(config.get("text_config") or config, dict[str, Any]))
    except (ValueError, msgspec.DecodeError) as error:
        reason = str(error).replace("`", "").replace("$.", "")
        raise InputError(
            f"Cannot make a canary like {model}: {reason}. "
            "Give the config.json of a supported model, or leave --like out for a dense canary."
        ) from error


def _shrink(config: dict[str, Any]) -> Shape:
    model_type = str(config.get("model_type"))
    if model_type not in FAMILIES:
        raise ValueError(f"its model_type is {model_type}, which is none of {', '.join(FAMILIES)}")
    family = FAMILIES[model_type]
    original = msgspec.convert(family.defaults | config, _Original)
    if original.use_sliding_window and original.sliding_window and not family.sliding_layers:
        raise ValueError(f"use_sliding_window is not supported for {model_type}")
    heads, kv_heads = _heads(original)
    experts, experts_used = _experts(original) if family.experts_key else (0, 0)
    rope, sliding_rope = _rope(original, "full_attention"), _rope(original, "sliding_attention")
    slides = (original.sliding_window or original.max_position_embeddings) < original.max_position_embeddings
    return Shape(
        model_type=model_type,
        heads=heads,
        kv_heads=kv_heads,
        window=max(original.max_position_embeddings, _LEAST_WINDOW),
        rope_theta=msgspec.convert(rope.get("rope_theta", original.rope_theta), _Positive),
        sliding_rope_theta=msgspec.convert(
            sliding_rope.get("rope_theta", original.rope_local_base_freq), _Positive
        ),
        rope_scaling=_scaling(rope, original.max_position_embeddings),
        sliding_layers=family.sliding_layers if slides else (),
        experts=experts,
        experts_used=experts_used,
    )


def _heads(original: _Original) -> tuple[int, int]:
    """One key head for each query, for a group of them, or for all, as in the original."""
    kv_heads = original.num_key_value_heads or original.num_attention_heads
    group = min(original.num_attention_heads // kv_heads, _MOST_QUERIES_PER_KEY)
    if group <= 1:
        return _LEAST_HEADS, _LEAST_HEADS
    if kv_heads == 1:
        return _LEAST_HEADS, 1
    return 2 * group, 2


def _experts(original: _Original) -> tuple[int, int]:
    experts = min(original.num_experts or original.num_local_experts or _MOST_EXPERTS, _MOST_EXPERTS)
    return experts, min(original.num_experts_per_tok, _MOST_EXPERTS_USED, experts)


def _rope(original: _Original, layer_type: str) -> dict[str, Any]:
    """transformers 5 has rope_parameters, at times by layer type, where version 4 has rope_scaling."""
    rope = original.rope_scaling or original.rope_parameters or {}
    return msgspec.convert(rope.get(layer_type, rope), dict[str, Any])


def _scaling(rope: dict[str, Any], window: int) -> RopeScaling | None:
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "default":
        return None
    fields = {name: value for name, value in rope.items() if name not in _NOT_SCALING} | {"rope_type": kind}
    if kind != "linear":
        fields.setdefault("original_max_position_embeddings", window)
    if kind == "llama3":
        fields = {"low_freq_factor": 1.0, "high_freq_factor": 4.0} | fields
    try:
        return msgspec.convert(fields, RopeScaling)
    except msgspec.ValidationError as error:
        raise ValueError(f"its rotary scaling is not plain linear, llama3 or yarn ({error})") from error
