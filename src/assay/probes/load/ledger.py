"""One short row for every request of a load. Rows lie in notes, in batches, and are read as a stream."""

import time
from collections.abc import Iterator
from enum import IntEnum

import msgspec
from msgspec import Struct

from assay.probes.framework import Arm, ArmView
from assay.records import Exchange

SENT = "sent/"  # comes before a request's number in the key of its exchange, if that is kept
_ROWS = "rows/"
_BATCH_ROWS, _BATCH_S = 512, 5.0  # what a resumed run may have to send again after a kill


class Fate(IntEnum):
    """What could be said of a reply as it arrived. The numbers are stored."""

    RIGHT = 0  # it has its known answer
    SUSPECT = 1  # it lacks that, or there is none; so it is examined when the load is over
    SAMPLED = 2  # it has no known answer and would differ from any control, so only the rules apply
    CANCELLED = 3
    OVERLOADED = 4  # 429, 503, or so long a queue that Assay gave up
    REFUSED = 5
    BROKEN = 6
    HUNG = 7
    UNREACHED = 8  # no connection was made

    @property
    def is_served(self) -> bool:
        return self <= Fate.SAMPLED


class Row(Struct, frozen=True, array_like=True):
    number: int
    stage: int
    fate: Fate
    due: float  # on a clock that stands still between a stop and its resume
    end_s: float  # this and the next three are counted from `due`
    lag_s: float  # until the client turned to it
    left_s: float
    first_token_s: float | None = None
    tpot_s: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    in_flight: int = 0  # the most others of the same worker
    throttled: bool = False
    digest: str = ""  # of a suspect's ask and text: equal ones are examined once
    breaches: tuple[str, ...] = ()  # the ids of the rules that it broke
    leaked: int | None = None  # the session whose marker it holds

    @property
    def key(self) -> str:
        return f"{SENT}{self.number}"

    @property
    def end(self) -> float:
        return self.due + self.end_s


class Entry(Struct, frozen=True, array_like=True):
    row: Row
    exchange: Exchange | None = None  # only if it is worth keeping


def rows(arm: ArmView) -> Iterator[Row]:
    for key in arm.note_keys(_ROWS):
        yield from msgspec.convert(arm.note(key), list[Row])


class Numbers:
    """A set of the numbers of requests, in one bit each."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def add(self, number: int) -> None:
        self._bits.extend(bytes(max(number // 8 + 1 - len(self._bits), 0)))
        self._bits[number // 8] |= 1 << number % 8

    def __contains__(self, number: int) -> bool:
        return number // 8 < len(self._bits) and bool(self._bits[number // 8] >> number % 8 & 1)


class Ledger:
    """Writes the rows of one arm, and knows how far its load has come."""

    def __init__(self, arm: Arm) -> None:
        self.sent, self.clock = Numbers(), 0.0
        self.hung = False
        self._spans: dict[int, tuple[float, float]] = {}
        self._arm, self._batches = arm, len(arm.view.note_keys(_ROWS))
        self._waiting: list[Row] = []
        self._written_at = time.monotonic()
        for row in rows(arm.view):
            self._count(row)

    def seconds_played(self, stage: int) -> float:
        first, last = self._spans.get(stage, (0, 0))
        return last - first

    def add(self, entry: Entry) -> None:
        self._count(entry.row)
        self._waiting.append(entry.row)
        if entry.exchange:
            self._arm.keep(entry.exchange)
        if len(self._waiting) >= _BATCH_ROWS or time.monotonic() - self._written_at > _BATCH_S:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._arm.note(f"{_ROWS}{self._batches}", self._waiting)
            self._batches, self._waiting = self._batches + 1, []
        self._written_at = time.monotonic()

    def _count(self, row: Row) -> None:
        self.sent.add(row.number)
        self.clock, self.hung = max(self.clock, row.end), self.hung or row.fate is Fate.HUNG
        first, last = self._spans.get(row.stage, (row.due, row.end))
        self._spans[row.stage] = min(first, row.due), max(last, row.end)
