import math
import re
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from assay.client.cluster import import_ray
from assay.errors import InputError
from assay.settings import Role, Settings, flag
from assay.traffic.trace_files import read_trace

MOST_WORKERS = 256
_Positive = Annotated[float, Meta(gt=0, le=1e6)]


class Options(Struct, frozen=True):
    requests: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000_000)] | None,
        flag("Requests of the load, on each arm. Default in a soak: 1,000, or the whole trace.", "N"),
    ] = None
    load_minutes: Annotated[
        _Positive | None, flag("How long the load lasts on each arm, in place of --requests.", "M")
    ] = None
    rate: Annotated[
        tuple[Annotated[float, Meta(ge=0.001, le=1e6)], ...],
        flag("Requests a second, however the server keeps up. Each rate is a stage.", "A,B"),
    ] = ()
    burstiness: Annotated[
        float, flag("With --rate: 1 is a Poisson process, and less is burstier.", "B", ge=0.001, le=1e6)
    ] = 1.0
    trace: Annotated[
        str | None, flag("Replay a Mooncake, WEKA or MLPerf agentic trace, or a folder of them.", "FILE")
    ] = None
    time_scale: Annotated[float, flag("Multiplies the trace's times.", "X", ge=0, le=1000)] = 1.0
    length_scale: Annotated[float, flag("Multiplies the trace's lengths.", "X", gt=0, le=100)] = 1.0
    goodput: Annotated[
        str | None,
        flag("Count replies that are right and within these milliseconds.", "ttft:500,tpot:50", Role.JUDGES),
    ] = None
    workers: Annotated[
        int, flag("Processes that send and judge the load.", "N", Role.SETS_UP, ge=1, le=MOST_WORKERS)
    ] = 1
    executor: Annotated[
        Literal["local", "ray"], flag("Where the workers run: here, or on a Ray cluster.", None, Role.SETS_UP)
    ] = "local"
    ray_address: Annotated[
        str | None,
        flag("The Ray cluster. Default: RAY_ADDRESS, or this machine's.", "HOST:PORT", Role.SETS_UP),
    ] = None

    def __post_init__(self) -> None:
        time_limits(self.goodput)

    @property
    def is_soak(self) -> bool:
        """Else it is the short load of an audit."""
        return bool(self.requests or self.load_minutes or self.rate or self.trace)

    @property
    def has_workers(self) -> bool:
        return self.workers > 1 or self.executor != "local"


class TimeLimits(NamedTuple):
    """In seconds."""

    ttft: float = math.inf
    tpot: float = math.inf
    e2el: float = math.inf


def time_limits(goodput: str | None) -> TimeLimits:
    limits = {}
    for entry in re.split(r"[,\s]+", re.sub(r"\s*:\s*", ":", (goodput or "").strip().lower())):
        found = re.fullmatch(r"(ttft|tpot|e2el):(\d+\.?\d*)(ms)?", entry)
        if goodput is not None and (not found or found[1] in limits):
            raise InputError(
                f"--goodput cannot take {entry!r}. Give ttft, tpot or e2el, each at most once and in "
                "milliseconds, as in --goodput ttft:500,tpot:50."
            )
        if found:
            limits[found[1]] = float(found[2]) / 1000
    return TimeLimits(**limits)


def preflight(settings: Settings, options: Options) -> None:
    scales = options.time_scale != 1 or options.length_scale != 1
    mistakes = {
        "--rate and --concurrency each set the load. Give one; --max-in-flight caps a rate.": (
            options.rate and settings.concurrency
        ),
        "--burstiness shapes the arrivals of --rate. Add --rate.": options.burstiness != 1
        and not options.rate,
        "--time-scale and --length-scale are for a trace. Add --trace FILE.": scales and not options.trace,
        "--trace and --prompts each give the traffic. Give one.": options.trace and settings.prompts,
        "--ray-address is for a Ray cluster. Add --executor ray.": (
            options.ray_address and options.executor != "ray"
        ),
        "Workers cannot share one --token-budget. Limit the load with --requests, or use one worker.": (
            options.has_workers and settings.token_budget
        ),
    }
    for message, is_made in mistakes.items():
        if is_made:
            raise InputError(message)
    if options.executor == "ray":
        import_ray()
    if options.trace:
        read_trace(options.trace)
