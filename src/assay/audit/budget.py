"""Holds an audit to --minutes, --token-budget and --max-in-flight."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping

from msgspec.structs import replace

from assay.audit.time_left import Forecast, work_of
from assay.audit.turns import Lane, Turns
from assay.client.spending import Tokens, likely_tokens, most_tokens, tokens_spent
from assay.probes.framework.pacing import Pacer, Progress
from assay.records import Exchange, Request
from assay.settings import Settings

_COLLECTING_SHARE = 0.97  # of --minutes; the rest is for judging and the report


class OutOfTokens(Exception):
    """The next request might cost more than --token-budget has left."""


def seconds_to_collect(settings: Settings, began: float) -> float | None:
    """What --minutes has left of an audit that began at this time of `time.monotonic`."""
    if settings.minutes is None:
        return None
    return began + 60 * settings.minutes * _COLLECTING_SHARE - time.monotonic()


def with_caps_of(given: Settings, stored: Settings) -> Settings:
    """A resumed run has the caps of its own command line."""
    return replace(
        stored, minutes=given.minutes, token_budget=given.token_budget, max_in_flight=given.max_in_flight
    )


class Budget:
    def __init__(
        self,
        settings: Settings,
        began: float,
        urls: Mapping[str, str],
        typical: Mapping[str, Tokens],
        progress: Progress,
    ) -> None:
        """`urls` are the arms', and `typical` says what each probe that is still to run usually costs."""
        self.limited = bool(settings.minutes or settings.token_budget)
        self._settings, self._began, self._urls, self._progress = settings, began, urls, progress
        self._forecast = Forecast(typical)
        self.turns = Turns(max(len(typical), 1), self._share_used)
        self._spent_tokens = self._reserved_tokens = 0
        self._settled = asyncio.Event()
        self._room: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(settings.max_in_flight or 0)
        )

    @contextlib.contextmanager
    def pacer(self, probe: str) -> Iterator[Pacer]:
        lane = self.turns.join()
        try:
            yield _ProbePacer(self, probe, lane)
        finally:
            self.turns.leave(lane)
            self._forecast.finish(probe)

    def _share(self, seconds: float, tokens: int) -> float:
        minutes, budget = self._settings.minutes, self._settings.token_budget
        return (seconds / 60 / minutes if minutes else 0) + (tokens / budget if budget else 0)

    def _share_used(self) -> float:
        return self._share(time.monotonic() - self._began, self._spent_tokens)

    def likely_cost(self, request: Request) -> float:
        tokens = likely_tokens(request)
        return self._share(self._forecast.seconds_for(work_of(tokens)) or 0, sum(tokens))

    async def spend(
        self, probe: str, arm: str, request: Request, send: Callable[[], Awaitable[Exchange]]
    ) -> Exchange:
        """Sends within the caps. The most that a request may cost is set aside until its cost is known."""
        capped = self._settings.max_in_flight is not None
        async with self._room[self._urls[arm]] if capped else contextlib.nullcontext():
            reserved = cost = await self._reserve(request)
            try:
                exchange = await send()
                spent = tokens_spent(exchange)
                cost = sum(spent)
            finally:
                self._reserved_tokens -= reserved
                self._spent_tokens += cost
                self._settled.set()
        self._forecast.add(probe, spent)
        self._report_time_left()
        return exchange

    async def _reserve(self, request: Request) -> int:
        budget = self._settings.token_budget
        if budget is None:
            return 0
        most = sum(most_tokens(request))
        while self._spent_tokens + self._reserved_tokens + most > budget:
            if not self._reserved_tokens:
                raise OutOfTokens(
                    f"--token-budget has too little left for a request of up to {most:,} tokens"
                )
            self._settled.clear()
            await self._settled.wait()
        self._reserved_tokens += most
        return most

    def _report_time_left(self) -> None:
        estimates = (self._forecast.seconds_left(), seconds_to_collect(self._settings, self._began))
        if known := [seconds for seconds in estimates if seconds is not None]:
            self._progress.time_left(max(min(known), 0))


class _ProbePacer(Pacer):
    def __init__(self, budget: Budget, probe: str, lane: Lane) -> None:
        self.limited = budget.limited
        self._budget, self._probe, self._lane = budget, probe, lane

    async def admit(self, request: Request, arm: str, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        budget, lane = self._budget, self._lane
        if not self.limited:
            return await budget.spend(self._probe, arm, request, send)
        await budget.turns.wait(lane, budget.likely_cost(request))
        lane.busy += 1
        try:
            return await budget.spend(self._probe, arm, request, send)
        finally:
            lane.busy -= 1
            budget.turns.served(lane)

    @contextlib.asynccontextmanager
    async def uninterrupted(self) -> AsyncIterator[None]:
        if self.limited:
            await self._budget.turns.wait(self._lane, 0)
        self._lane.held += 1
        try:
            yield
        finally:
            self._lane.held -= 1
