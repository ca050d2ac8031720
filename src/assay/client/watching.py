"""What a sender may want to know of a reply while it is still arriving."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from assay.records import Exchange

_FIRST_LOOK_EVENTS = 512  # Shorter replies are cheaper to finish than to examine.


@dataclass(frozen=True, slots=True)
class Watch:
    at_events: Sequence[tuple[int, Callable[[], None]]] = ()  # each is called once that many have come
    hopeless: Callable[[Exchange], str | None] | None = None  # given what has come, why to hang up
    cancel_after_s: float | None = None


class Watcher:
    """A watch at work on one transfer. It looks at the text at doubling lengths, so that costs little."""

    def __init__(self, watch: Watch) -> None:
        self._calls = sorted(watch.at_events, key=lambda call: call[0])
        self._hopeless = watch.hopeless
        self._next_look = _FIRST_LOOK_EVENTS if watch.hopeless else math.inf

    @property
    def next_events(self) -> float:
        return min(self._calls[0][0] if self._calls else math.inf, self._next_look)

    def look(self, events: int, so_far: Callable[[], Exchange]) -> str | None:
        while self._calls and self._calls[0][0] <= events:
            self._calls.pop(0)[1]()
        if self._hopeless is None or events < self._next_look:
            return None
        self._next_look = 2 * events
        return self._hopeless(so_far())
