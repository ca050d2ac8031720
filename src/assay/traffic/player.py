"""Runs any scenario: closed and open loops, steps that wait for others, and cancellations."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

from assay.client.requests import Requests
from assay.client.watching import Watch
from assay.records import Ask, Reply, Request, Turn
from assay.scenarios import Scenario, Step

Item = TypeVar("Item")
OPENING_EVENTS = 1  # A chat stream opens with its role. Each later chunk counts as a token.


class Server(Protocol):
    async def perform(self, step: Step, ask: Ask, watch: Watch) -> None:
        """Sends `ask`, and stores the exchange under the step's id."""

    def reply_to(self, step_id: str) -> Reply | None: ...


def request_of(server: Requests, step: Step, ask: Ask) -> Request:
    """`ask` is the step's own, or that with its history."""
    opening = OPENING_EVENTS if ask.is_chat else 0
    events = opening + step.cancel_after_tokens if step.cancel_after_tokens else None
    through = server.on(step.api) if step.api and step.api is not server.server.api else server
    return through.request(
        ask, kind=step.kind, tags=step.tags, evidence=step.evidence, cancel_after_events=events
    )


async def together(works: Iterable[Awaitable[object]]) -> None:
    """The first error cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def each(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], parallel: int) -> None:
    """A closed loop: works through `items` in order, `parallel` at a time."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await together(worker() for _ in range(parallel))


async def play(scenario: Scenario, server: Server) -> None:
    await _Player(scenario, server).play()


class _Player:
    def __init__(self, scenario: Scenario, server: Server) -> None:
        self._server = server
        self._in_turn = [step for step in scenario.steps if not step.waits]
        self._waiting = [step for step in scenario.steps if step.waits]
        self._concurrency = scenario.concurrency or len(scenario.steps)
        self._room = asyncio.Semaphore(self._concurrency)
        # A resumed scenario does not sit out again the time that it has already played.
        timed = (step for step in self._waiting if step.after is None)
        self._played_s = max((step.at_s or 0 for step in timed if server.reply_to(step.id)), default=0)
        self._conversations: dict[str, tuple[Turn, ...]] = {}
        # By the awaited step, then by the token that is waited for; None is its end.
        self._cues: dict[str, dict[int | None, asyncio.Event]] = defaultdict(dict)
        for step in self._waiting:
            if step.after is not None:
                self._cues[step.after].setdefault(step.after_tokens, asyncio.Event())

    async def play(self) -> None:
        closed_loop = each(self._in_turn, self._send, min(self._concurrency, len(self._in_turn)))
        await together([closed_loop, *map(self._wait_and_send, self._waiting)])

    async def _wait_and_send(self, step: Step) -> None:
        if step.after is not None:
            await self._cues[step.after][step.after_tokens].wait()
        await asyncio.sleep((step.at_s or 0) - (0 if step.after else self._played_s))
        await self._send(step)

    async def _send(self, step: Step) -> None:
        ask, cues = self._with_history(step), self._cues.get(step.id, {})
        opening = OPENING_EVENTS if ask.is_chat else 0
        at_events = [(opening + token, cue.set) for token, cue in cues.items() if token is not None]
        async with self._room:
            await self._server.perform(step, ask, Watch(at_events, cancel_after_s=step.cancel_after_s))
        if cues:
            self._conversations[step.id] = ask.turns
        for cue in cues.values():  # A token that never came is waited for no longer.
            cue.set()

    def _with_history(self, step: Step) -> Ask:
        if not step.continues or step.after is None:
            return step.ask
        return step.continuing(self._conversations[step.after], self._server.reply_to(step.after))
