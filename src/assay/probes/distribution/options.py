"""The flags of the distribution probe. The perplexity probe shares those of `Expectation`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from assay.settings import Role, Settings, flag

DEFAULT_TOKENS, THOROUGH_TOKENS = 1700, 20_000
SLOW_SCORER_TOKENS = 1400  # where scoring a token costs as much as sampling it


class Expectation(Struct, frozen=True):
    expect: Annotated[
        Literal["same", "close"],
        flag("Whether the candidate is the same model, or only close to it (quantised).", role=Role.JUDGES),
    ] = "same"
    max_divergence: Annotated[
        float, flag("With --expect close: the margin, in nats a token.", "NATS", Role.JUDGES, gt=0, le=10)
    ] = 0.02


class Options(Expectation, frozen=True):
    distribution_tokens: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000)] | None,
        flag("Fresh tokens for the distribution test. Default: 1700 (--thorough: 20000).", "N", Role.SETS_UP),
    ] = None


def fresh_tokens(settings: Settings, options: Options, slow_scorer: bool = False) -> int:
    usual = SLOW_SCORER_TOKENS if slow_scorer else DEFAULT_TOKENS
    return options.distribution_tokens or (THOROUGH_TOKENS if settings.thorough else usual)


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    """Scoring reads every reply again, and each repeated draw reads a prompt for a few tokens."""
    fresh = fresh_tokens(settings, options)
    return 1500 + 9 * fresh, 300 + 3 * fresh // 2
