from typing import Annotated, Literal

from msgspec import Meta, Struct

from assay.settings import Role, Settings, flag

Workload = Literal["prose", "code", "prompts"]


class Options(Struct, frozen=True):
    input_tokens: Annotated[int, flag("Prompt length for speed.", "N", ge=1, le=4_000_000)] = 1024
    output_tokens: Annotated[int, flag("Reply length for speed.", "N", ge=2, le=1_000_000)] = 256
    repeats: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None,
        flag("Speed rounds for each workload and concurrency. Default: 3; 10 if thorough.", "N"),
    ] = None
    round_requests: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000)] | None,
        flag("Requests in a speed round. Default: the concurrency.", "N"),
    ] = None
    workloads: Annotated[
        tuple[Workload, ...],
        flag(
            "What speed is measured on: prose, code, or your prompts. Default: prose,code.",
            "A,B",
            min_length=1,
        ),
    ] = ("prose", "code")
    min_speedup: Annotated[
        Annotated[float, Meta(gt=0, le=1000)] | None,
        flag("Pass only if decoding is shown to be at least this many times as fast.", "X", Role.JUDGES),
    ] = None


def rounds_of(settings: Settings, options: Options) -> int:
    return options.repeats or (10 if settings.thorough else 3)


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    a_round = sum(max(level, options.round_requests or 0) for level in settings.concurrency or (1,))
    requests = (1 + rounds_of(settings, options) * a_round) * len(options.workloads)
    return requests * options.input_tokens, requests * options.output_tokens
