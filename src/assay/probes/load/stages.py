"""The stages of a load, and which sessions each one plays."""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from assay.probes.load.options import Options
from assay.settings import Settings
from assay.traffic.load import Traffic

USUAL_REQUESTS = 1000
_RISING = (4, 16, 64, 256)  # requests in flight, on a server that does not say how many it runs at once
_TIMES_THE_SLOTS = (1, 2, 4)
_QUIET, _QUIET_REQUESTS = 4, 12  # The short load begins with three whole sessions.
_BURST = 72  # Some have ended by the time that the last arrives, and the server must still have 64.
_QUEUE_DEPTH = 5  # times the requests that a server runs at once; a longer queue would only cost time
_THOROUGH_ROUNDS = 8
_USUAL_PROMPT_TOKENS, _USUAL_REPLY_TOKENS = 200, 24


class Stage(Struct, frozen=True):
    concurrency: int | None = None
    rate: float | None = None
    requests: int | None = None
    seconds: float | None = None
    turns: int | None = None  # Sessions are cut to so many, where whole ones would be too few for the load.

    @property
    def name(self) -> str:
        if self.concurrency:
            return f"{self.concurrency:,} in flight"
        return f"{self.rate:g} requests/s" if self.rate else "the trace's timing"


def plan(settings: Settings, options: Options, slots: int | None) -> list[Stage]:
    if not options.is_soak:
        return _short(settings, slots)
    requests = options.requests or (None if options.load_minutes or options.trace else USUAL_REQUESTS)
    if options.trace and not (options.rate or settings.concurrency):
        return [Stage(requests=requests, seconds=options.load_minutes and 60 * options.load_minutes)]
    loads = sorted(set(options.rate or settings.concurrency or _rising(settings, slots, requests)))
    seconds = options.load_minutes and 60 * options.load_minutes / len(loads)
    stages, given = [], 0
    for place, load in enumerate(loads, 1):  # Each stage gets as many rounds, or as many seconds.
        share = requests and round(requests * sum(loads[:place]) / sum(loads)) - given
        given += share or 0
        if options.rate:
            stages.append(Stage(None, load, share, seconds))
        else:
            turns = max(share // int(load), 1) if share and not options.trace else None
            stages.append(Stage(int(load), None, share, seconds, turns))
    return [stage for stage in stages if stage.requests != 0]


def _rising(settings: Settings, slots: int | None, requests: int | None) -> list[int]:
    levels = [slots * times for times in _TIMES_THE_SLOTS] if slots else list(_RISING)
    levels = [min(level, settings.max_in_flight or level) for level in levels]
    while len(levels) > 1 and requests and sum(set(levels)) > requests:
        levels.pop()
    return levels


def _short(settings: Settings, slots: int | None) -> list[Stage]:
    most = (
        max(settings.concurrency) if settings.concurrency else min(_BURST, _QUEUE_DEPTH * (slots or _BURST))
    )
    most = min(most, settings.max_in_flight or most)
    rounds = _THOROUGH_ROUNDS if settings.thorough else 1
    requests = max(most, _QUIET_REQUESTS) * rounds
    return [
        Stage(min(_QUIET, most), requests=_QUIET_REQUESTS),
        Stage(most, requests=requests, turns=requests // most),
    ]


def sessions_of(stages: list[Stage], place: int, traffic: Traffic) -> Iterator[tuple[int, int]]:
    """The index of each session of one stage, and how many of its turns are played."""
    stage, left = stages[place], stages[place].requests
    for index in count(place, len(stages)):
        if left == 0 or (traffic.sessions is not None and index >= traffic.sessions):
            return
        turns = min(filter(None, (traffic.turns(index), stage.turns, left)))
        left = left and left - turns
        yield index, turns


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    requests = sum(stage.requests or USUAL_REQUESTS for stage in plan(settings, options, None))
    return requests * _USUAL_PROMPT_TOKENS, requests * _USUAL_REPLY_TOKENS
