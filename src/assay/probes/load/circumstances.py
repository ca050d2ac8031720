"""What surrounded a wrong reply: what the wrong ones had in common, and their traffic as a scenario."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec.structs import replace

from assay.probes.framework import ArmView
from assay.probes.load.ledger import Fate, Row, rows
from assay.scenariofile import MAX_JSON_BYTES
from assay.scenarios import Scenario, Step
from assay.traffic.load import Traffic
from assay.traffic.trace_replay import RUNS_TO_ITS_LIMIT

_MOST_WRONG, _OTHERS = 50, 100  # replies whose circumstances are worked out
_LONG_PREFILL_TOKENS = 512
_USUAL_SHARE = 0.9  # What so many of the other replies had too says little.
_MOST_STEPS = 512
_PLAYINGS = 3  # A race need not be lost in the first.


@dataclass(slots=True)
class _Circumstance:
    row: Row
    in_flight: int = 0  # at its first token, itself included
    prefill_beside: int = 0  # the most fresh tokens that a neighbour read while it was in flight
    cancelled_beside: bool = False

    def meet(self, other: Row) -> None:
        row = self.row
        first_token = _first_token(row)
        self.in_flight += _left(other) <= first_token <= other.end
        if other.number == row.number:
            return
        self.cancelled_beside |= other.fate is Fate.CANCELLED and _left(row) <= other.end <= row.end
        # From when it left: a busy client stamps its first token later than the server wrote it.
        if _left(other) < row.end and _left(row) < _first_token(other):
            fresh = (other.prompt_tokens or 0) - (other.cached_tokens or 0)
            self.prefill_beside = max(self.prefill_beside, fresh)


def _left(row: Row) -> float:
    return row.due + row.left_s


def _first_token(row: Row) -> float:
    return row.end if row.first_token_s is None else row.due + row.first_token_s


def in_common(arm: ArmView, wrong: Sequence[Row], served: int) -> list[str]:
    """Each with the share of the other replies that had it too, the most telling first."""
    numbers = {row.number for row in wrong}
    rest = (row for row in rows(arm) if row.fate.is_served and row.number not in numbers)
    ours = [_Circumstance(row) for row in wrong[:_MOST_WRONG]]
    others = [_Circumstance(row) for row in islice(rest, 0, None, served // _OTHERS + 1)]
    spans = [(_left(one.row), one.row.end, one) for one in (*ours, *others)]
    for row in rows(arm):
        left, end = _left(row), row.end
        for start, stop, one in spans:
            if left <= stop and start <= end:
                one.meet(row)
    shared = sorted(_shared(ours, others), key=lambda item: item[1])
    return [f"{what} ({share:.0%} of the others did)" for what, share in shared if share < _USUAL_SHARE]


def _shared(wrong: list[_Circumstance], others: list[_Circumstance]) -> Iterator[tuple[str, float]]:
    def share(holds: Iterable[object]) -> float:
        return sum(map(bool, holds)) / len(others) if others else 1.0

    busy = min(one.in_flight for one in wrong)
    yield f"had {busy:,} or more requests in flight", share(one.in_flight >= busy for one in others)
    depth = min(one.row.prompt_tokens or 0 for one in wrong)
    deep = ((one.row.prompt_tokens or 0) >= depth for one in others)
    yield f"had a prompt of {depth:,} tokens or more", share(deep)
    if all(one.row.cached_tokens for one in wrong):
        yield "hit the cache", share(one.row.cached_tokens for one in others)
    if (fresh := min(one.prefill_beside for one in wrong)) >= _LONG_PREFILL_TOKENS:
        beside = (one.prefill_beside >= fresh for one in others)
        yield f"ran beside a prefill of {fresh:,} tokens or more", share(beside)
    if all(one.cancelled_beside for one in wrong):
        yield "ran while a neighbour was cancelled", share(one.cancelled_beside for one in others)


def surroundings(arm: ArmView, wrong: Row, traffic: Traffic) -> Scenario:
    """The requests that overlapped it, as they were timed. Those nearest in time are kept, if not all fit."""
    beside = [row for row in rows(arm) if _left(row) <= wrong.end and _left(wrong) <= row.end]
    beside.sort(key=lambda row: (row.number != wrong.number, abs(_left(row) - _left(wrong))))
    kept: list[tuple[Row, Step]] = []
    room = MAX_JSON_BYTES // 4  # for indenting, and for the control
    for row in {row.number: row for row in beside[:_MOST_STEPS]}.values():
        step = traffic.step(row.number)
        room -= len(msgspec.json.encode(step))
        if room < 0 and kept:
            break
        kept.append((row, step))
    kept.sort(key=lambda item: _left(item[0]))
    began = _left(kept[0][0])
    timed = (
        replace(step, after=None, after_tokens=None, at_s=round(_left(row) - began, 4)) for row, step in kept
    )
    return Scenario(steps=tuple(timed))


def reproducer(around: Scenario, wrong: Row) -> Scenario:
    """The wrong request is first sent alone, as its own control. Its neighbours keep their known answers."""
    suspect = next(step for step in around.steps if step.id == str(wrong.number))
    steps = [Step("alone", suspect.ask)]
    for step in around.steps:
        control = "alone" if step is suspect and step.ask.is_greedy and not step.is_cancelled else None
        expects = () if RUNS_TO_ITS_LIMIT in step.tags else step.expects
        steps.append(replace(step, after="alone", control=control, expects=expects))
    return Scenario(steps=tuple(steps), fresh=True, playings=_PLAYINGS)
