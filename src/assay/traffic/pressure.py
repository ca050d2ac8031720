"""Starts sessions as fast as a load needs them, and lets their requests leave: a closed or an open loop.

Requests of sessions that have begun go first, so only about as many sessions are alive as are in flight.
Each request is written before it is due, so that writing it is no part of its latency.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from assay.client.watching import Watch
from assay.records import Ask, Reply
from assay.scenarios import Scenario, Step
from assay.traffic import player

Send = Callable[[Watch, float], Awaitable[None]]  # The number is the Unix time at which it was due.
Sessions = Iterator[tuple[float, Scenario]]  # each with the offset at which its own timing starts it
_AHEAD_S = 0.1  # is enough to write a burst of long prompts, and few are held in memory for so long


@dataclass(frozen=True, slots=True)
class Pressure:
    """With neither a concurrency nor a rate, the sessions keep their own timing."""

    concurrency: int | None = None
    rate: float | None = None  # requests a second
    burstiness: float = 1.0  # the shape of the gamma distribution of gaps; 1 is a Poisson process
    seconds: float | None = None  # after which no further request leaves
    seed: int = 0


@dataclass
class Load:
    pressure: Pressure
    prepare: Callable[[Step], Send]
    is_sent: Callable[[Step], bool] = lambda step: False  # by an earlier run
    _ready: deque[asyncio.Future[float]] = field(default_factory=deque)
    _playing: set[asyncio.Task[None]] = field(default_factory=set)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _stopped: asyncio.Event = field(default_factory=asyncio.Event)
    _drained: asyncio.Event = field(default_factory=asyncio.Event)
    _error: BaseException | None = None
    _in_flight: int = 0

    def stop(self) -> None:
        """The requests in flight end as they will, and no other leaves."""
        self._stopped.set()

    async def play(self, sessions: Sessions) -> None:
        is_paced = self.pressure.concurrency or self.pressure.rate
        feeding = asyncio.ensure_future(self._paced(sessions) if is_paced else self._timed(sessions))
        feeding.add_done_callback(self._note_error)
        feeding.add_done_callback(lambda _: self.stop())
        timer = asyncio.get_running_loop().call_later(self.pressure.seconds or 1e9, self.stop)
        try:
            await self._stopped.wait()
            feeding.cancel()
            while self._in_flight and self._error is None:
                self._drained.clear()
                await self._drained.wait()
        finally:
            timer.cancel()
            for task in (feeding, *self._playing):
                task.cancel()
            await asyncio.gather(feeding, *self._playing, return_exceptions=True)
        if self._error:
            raise self._error

    async def _timed(self, sessions: Sessions) -> None:
        began = None
        for at_s, scenario in sessions:
            if began is None:
                began = time.time() + _AHEAD_S - at_s  # A resumed load sits out no time again.
            await asyncio.sleep(max(began + at_s - _AHEAD_S - time.time(), 0))
            self._start(scenario, began + at_s)
        while self._playing:
            await self._change()

    async def _paced(self, sessions: Sessions) -> None:
        rate, shape = self.pressure.rate, self.pressure.burstiness
        # The first wave leaves together, or a fast server would never have all of it in flight.
        for _, scenario in islice(sessions, self.pressure.concurrency or 0):
            self._start(scenario, None)
            await self._change()
        gaps, due = random.Random(self.pressure.seed), time.time()
        while True:
            if rate:
                due += gaps.gammavariate(shape, 1 / (rate * shape))
            while not rate and self._in_flight >= (self.pressure.concurrency or 0):
                await self._change()
            while not self._ready:
                if upcoming := next(sessions, None):
                    self._start(upcoming[1], None)
                    await self._change()
                elif self._playing:
                    await self._change()
                    due = max(due, time.time())  # No request was ready, so none was late.
                else:
                    return
            if rate:
                await _sleep_until(due)
            self._in_flight += 1
            self._ready.popleft().set_result(due if rate else time.time())

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _start(self, scenario: Scenario, due: float | None) -> None:
        task = asyncio.ensure_future(player.play(scenario, _Session(self, due)))
        self._playing.add(task)
        task.add_done_callback(self._playing.discard)
        task.add_done_callback(self._note_error)

    def _note_error(self, task: asyncio.Future[None]) -> None:
        if not task.cancelled() and task.exception():
            self._error = self._error or task.exception()
            self.stop()
            self._drained.set()
        self._changed.set()

    async def perform(self, step: Step, watch: Watch, session_due: float | None) -> None:
        """In a session with no timing of its own, it waits for its turn."""
        if self.is_sent(step) or self._stopped.is_set():
            return
        send = self.prepare(step)
        if session_due is None:
            self._ready.append(turn := asyncio.get_running_loop().create_future())
            self._changed.set()
            due = await turn
        else:
            due = time.time() if step.after else session_due
            await _sleep_until(due)
            if self._stopped.is_set():
                return
            self._in_flight += 1
        try:
            await send(watch, due)
        except Exception as error:
            self._error = self._error or error
            raise
        finally:
            self._in_flight -= 1
            self._changed.set()
            self._drained.set()


async def _sleep_until(moment: float) -> None:
    """A timer may fire early, and a request that left before it was due would look faster than it is."""
    while (left_s := moment - time.time()) > 0:
        await asyncio.sleep(left_s)


@dataclass(slots=True)
class _Session:
    """What the player takes for a server."""

    load: Load
    due: float | None

    async def perform(self, step: Step, ask: Ask, watch: Watch) -> None:
        await self.load.perform(step, watch, self.due)

    def reply_to(self, step_id: str) -> Reply | None:
        return None
