"""The settings that pin acceptance or give the draft length, in every engine's spelling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from assay.yamlfile import fold

UNKNOWN = "\ufffd"
"""Stands for text that only running the recipe would give."""

ACCEPTED_TOKENS = "tllm_spec_decode_force_num_accepted_tokens"
RATE = "spec_decode_acceptance_rate"
RATES = frozenset({"synthetic_acceptance_rates", "spec_synth_rates", "llama_arg_spec_synth_rates"})
METHOD = "rejection_sample_method"
ENVIRONMENT_PINS = frozenset(
    {
        "sglang_simulate_acc_len",
        "tilert_simulate_acc_len",
        "llama_arg_spec_synth_len",
        "llama_arg_spec_synth_rates",
        ACCEPTED_TOKENS,
    }
)
_LENGTHS = frozenset({"synthetic_acceptance_length", "spec_decode_acceptance_length", "spec_synth_len"})
PINS = ENVIRONMENT_PINS | _LENGTHS | RATES | {RATE}
# The names under which recipes hand a value to a launcher that lives in another file.
LAUNCHER_PINS = frozenset({"synthetic_accept_len", "spec_decode_al", "simulate_acc_len", "dsv4_golden_al"})
LAUNCHER_DEPTHS = frozenset({"num_spec_tokens", "spec_num_tokens", "decode_mtp_size"})
_ALGORITHM, _BLOCK, _WINDOW = (
    "speculative_algorithm",
    "speculative_dspark_block_size",
    "speculative_num_draft_tokens",
)
DEPTHS = frozenset(
    {
        "speculative_num_steps",
        "num_speculative_tokens",
        "max_draft_len",
        "num_nextn_predict_layers",
        "num_mtp",
        "spec_draft_n_max",
        "llama_arg_spec_draft_n_max",
    }
    | {_BLOCK, _WINDOW}
)
NAMES = PINS | DEPTHS | LAUNCHER_PINS | LAUNCHER_DEPTHS | {_ALGORITHM, METHOD}

_ANY_NAME = "|".join(name.replace("_", "[-_]") for name in sorted(NAMES, key=len, reverse=True))
MENTION = re.compile(rf"(?<![a-z0-9_])(?<![a-z0-9]-)({_ANY_NAME})(?![\w-])", re.I)
_WORD = r"[^\s,;})]*"
_BARE_RATES = rf"(?:{_WORD},\s*(?=-?[.0-9{UNKNOWN}]))*"
_SETTING = re.compile(
    rf"{MENTION.pattern}(?P<rates>(?<=rates))?(?:\s*[:=]\s*|\s+)(\[[^\]]*\]|(?(rates){_BARE_RATES}){_WORD})",
    re.I,
)
_NUMBER = re.compile(r"-?[0-9]{1,9}(\.[0-9]{0,20})?|\.[0-9]{1,20}")


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    value: str
    line: int


@dataclass(frozen=True, slots=True)
class Use:
    """One pin, with what its recipe says of the draft length."""

    pin: Setting
    depths: frozenset[int | None]  # None is a draft length that could not be read
    also_right: frozenset[int | None] = frozenset()  # a prefill worker may carry the decode worker's pin
    method: str | None = None
    doubt: str | None = None  # why this pair may never occur


def unquoted(text: str) -> str:
    return re.sub(r"[\"'\\]", "", text)


def settings_in(text: str, line: int) -> list[Setting]:
    """From flags, JSON or NAME=VALUE alike."""
    return [Setting(fold(name), value, line) for name, _, value in _SETTING.findall(unquoted(text))]


def number(text: str) -> Decimal | None:
    return Decimal(text.strip()) if _NUMBER.fullmatch(text.strip()) else None


def is_pin(setting: Setting) -> bool:
    """Engines read an empty value, zero or -1 as "not pinned"."""
    off = setting.value.lower() in ("", "null", "none") or number(setting.value) in (0, -1)
    return setting.name in PINS | LAUNCHER_PINS and not off


def draft_lengths(settings: Iterable[Setting]) -> frozenset[int | None]:
    given = list(settings)
    algorithms = {setting.value.upper() for setting in given if setting.name == _ALGORITHM}
    # SGLang's window counts the anchor token, and its block drafters take one step whatever their depth.
    ranks = [{_WINDOW}] if "DFLASH" in algorithms else [{_BLOCK}, DEPTHS - {_WINDOW}, LAUNCHER_DEPTHS]
    if "DSPARK" in algorithms:
        ranks = [{_BLOCK}, {_WINDOW}]
    for names in ranks:
        if found := [setting for setting in given if setting.name in names]:
            return frozenset(
                int(s.value) - (s.name == _WINDOW) if re.fullmatch(r"[0-9]{1,6}", s.value) else None
                for s in found
            )
    return frozenset()


def method_of(settings: Iterable[Setting]) -> str | None:
    return next((setting.value for setting in settings if setting.name == METHOD), None)
