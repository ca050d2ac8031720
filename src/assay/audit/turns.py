"""Under a budget the probes take turns, so that the audit goes broad before it goes deep.

Only one probe has requests in flight at a time, as in an audit with no budget. The next turn goes to the
probe that would have used the least of the budget after its next request.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

_TURNS_EACH = 4  # More would be fairer, but each change of probe spoils the server's prefix cache.


@dataclass(eq=False)
class Lane:
    """One probe's place in the queue. Costs are shares of the whole budget."""

    used: float = 0.0
    next_cost: float = 0.0
    turns: int = 0
    waiting: int = 0
    busy: int = 0  # requests in flight
    held: int = 0  # stretches that must not be interrupted


class Turns:
    def __init__(self, lanes: int, share_used: Callable[[], float]) -> None:
        self._turn_share = 1 / (_TURNS_EACH * lanes)
        self._share_used = share_used
        self._lanes: list[Lane] = []
        self._holder: Lane | None = None
        self._began_at = 0.0
        self._served = False  # A turn lasts for at least one reply.
        self._passed = asyncio.Event()

    def join(self) -> Lane:
        self._lanes.append(Lane())
        return self._lanes[-1]

    async def wait(self, lane: Lane, cost: float) -> None:
        lane.next_cost = cost
        lane.waiting += 1
        try:
            while self._holder is not lane or self._is_over(lane):
                if self._holder is None or (self._holder is lane and not lane.busy):
                    self._pass_on()
                else:
                    await self._passed.wait()
        finally:
            lane.waiting -= 1

    def served(self, lane: Lane) -> None:
        self._served = True
        if lane.waiting and not lane.busy:
            self._pass_on()

    def leave(self, lane: Lane) -> None:
        self._lanes.remove(lane)
        if self._holder is lane:
            self._pass_on()

    def _is_over(self, lane: Lane) -> bool:
        used = self._share_used() - self._began_at
        return self._served and not lane.held and used + lane.next_cost > self._turn_share

    def _pass_on(self) -> None:
        now = self._share_used()
        if self._holder:
            self._holder.used += now - self._began_at
        waiting = (lane for lane in self._lanes if lane.waiting)
        self._holder = min(waiting, key=_place, default=None)
        self._began_at, self._served = now, False
        if self._holder:
            self._holder.turns += 1
        self._passed.set()
        self._passed = asyncio.Event()


def _place(lane: Lane) -> tuple[bool, bool, float]:
    """Every probe has a first turn before any has a second."""
    return not lane.held, lane.turns > 0, lane.used + lane.next_cost if lane.turns else 0.0
