"""Each engine's settings for pinning acceptance to a curve's value."""

import json
import shlex
from collections.abc import Callable
from decimal import Decimal

from msgspec import Struct

from assay.curves.file import Curve
from assay.errors import InputError, UnknownName


class Pin(Struct, frozen=True, kw_only=True):
    engine: str
    mode: str
    draft_tokens: int
    acceptance_length: float
    env: dict[str, str]
    arguments: tuple[str, ...]

    def shell(self) -> str:
        """One line for each variable, then one line of arguments."""
        lines = [f"{name}={value}" for name, value in self.env.items()]
        return "\n".join([*lines, shlex.join(self.arguments)] if self.arguments else lines)


_Settings = tuple[dict[str, str], tuple[str, ...]]


def _sglang(length: Decimal, draft_tokens: int) -> _Settings:
    return {
        "SGLANG_SIMULATE_ACC_LEN": str(length),
        "SGLANG_SIMULATE_ACC_METHOD": "match-expected",
        "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token",
    }, ()


def _vllm(length: Decimal, draft_tokens: int) -> _Settings:
    config = {
        "num_speculative_tokens": draft_tokens,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": float(length),
    }
    return {}, ("--speculative-config", json.dumps(config))


def _trtllm(length: Decimal, draft_tokens: int) -> _Settings:
    # It counts accepted draft tokens, without the one that the target always adds.
    return {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": str(length - 1)}, ()


def _atom(length: Decimal, draft_tokens: int) -> _Settings:
    return {}, ("--num-speculative-tokens", str(draft_tokens), "--spec-decode-acceptance-length", str(length))


def _llamacpp(length: Decimal, draft_tokens: int) -> _Settings:
    return {}, ("--spec-draft-n-max", str(draft_tokens), "--spec-synth-len", str(length))


ENGINES: dict[str, Callable[[Decimal, int], _Settings]] = {
    "sglang": _sglang,
    "vllm": _vllm,
    "trtllm": _trtllm,
    "atom": _atom,
    "llama.cpp": _llamacpp,
}


def export_pin(curve: Curve, engine: str, draft_tokens: int, mode: str = "thinking_on") -> Pin:
    if engine not in ENGINES:
        raise UnknownName("engine", engine, ENGINES)
    length = curve.length(mode, draft_tokens)
    if not 1 <= length <= draft_tokens + 1:
        raise InputError(
            f"{curve.path} gives {length} for K={draft_tokens}, outside 1 to K+1. Fix the curve."
        )
    env, arguments = ENGINES[engine](length, draft_tokens)
    return Pin(
        engine=engine,
        mode=mode,
        draft_tokens=draft_tokens,
        acceptance_length=float(length),
        env=env,
        arguments=arguments,
    )
