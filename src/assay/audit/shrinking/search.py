"""Holds the smallest scenario that is known to fail, and decides whether another one fails as well."""

import math
from typing import Self

import msgspec

from assay.audit.tries import HitRate, Tester, Try
from assay.scenarios import Scenario

_STEADY_TRIES = 4  # hits in a row, after which a failure is taken to come every time
_ENOUGH_HITS, _MOST_TRIES = 5, 40  # for a rate that is good enough to plan by
_MISS_CHANCE = 0.15  # of turning down a smaller scenario that fails; a later round may still take it
_GREEDY_HITS, _SAMPLED_HITS = 2, 3  # before a smaller scenario is believed


class Search:
    def __init__(self, tester: Tester, baseline: Tester | None, scenario: Scenario, first: Try) -> None:
        self._tester, self._baseline, self._way = tester, baseline, first.way
        self.accepted = [(scenario, first)]  # each smaller than the last, with a try that failed
        self.rate = HitRate(1, 1)
        self._turned_down: set[bytes] = set()

    @classmethod
    async def begin(
        cls, tester: Tester, baseline: Tester | None, scenario: Scenario, seed_shifts: range
    ) -> Self | None:
        """None if the scenario fails in none of these tries."""
        for seed_shift in seed_shifts:
            tried = await tester.play(scenario, seed_shift)
            if tried.wrong:
                return cls(tester, baseline, scenario, tried)
            if tried.unclear and seed_shift > seed_shifts.start:
                break
        return None

    @property
    def best(self) -> Scenario:
        return self.accepted[-1][0]

    def is_hit(self, tried: Try) -> bool:
        """Another way of failing may be another fault, or no fault at all."""
        return tried.way == self._way

    async def count(self, scenario: Scenario, rate: HitRate) -> None:
        tried = await self._tester.play(scenario, rate.tries)
        rate.add(tried, self.is_hit(tried))

    async def measure(self) -> None:
        """Roughly, to know how many tries a smaller scenario deserves."""
        rate = HitRate()
        while rate.hits < _ENOUGH_HITS and rate.tries < _MOST_TRIES:
            await self.count(self.best, rate)
            if rate.hits == rate.tries == _STEADY_TRIES:
                break
        self.rate = rate if rate.hits else HitRate(1, rate.tries + 1)

    async def ever_fails(self, scenario: Scenario) -> bool:
        rate = HitRate()
        while not rate.hits and rate.tries < _ENOUGH_HITS / self.rate.share:
            await self.count(scenario, rate)
        return bool(rate.hits)

    async def passes_on_baseline(self, scenario: Scenario) -> bool:
        if self._baseline is None:
            return True
        tried = await self._baseline.play(scenario)
        return not (tried.wrong or tried.unclear)

    async def fails(self, scenario: Scenario) -> Try | None:
        """A try that failed, if the scenario fails about as often as the best one does."""
        key = msgspec.json.encode(scenario)
        if key in self._turned_down:
            return None
        share = self.rate.share
        spare = 0 if share == 1 else math.ceil(math.log(_MISS_CHANCE) / math.log(1 - share))
        steady = share == 1 and all(step.ask.is_greedy for step in scenario.steps)
        rate = HitRate()
        while rate.hits < (_GREEDY_HITS if steady else _SAMPLED_HITS):
            await self.count(scenario, rate)
            if rate.tries - rate.hits > spare * (rate.hits + 1):
                self._turned_down.add(key)
                return None
        if not await self.passes_on_baseline(scenario):
            self._turned_down.add(key)
            return None
        return rate.shown[-1]

    async def offer(self, scenario: Scenario | None) -> bool:
        """Makes it the best, if it fails. None stands for a change that gives no valid scenario."""
        if scenario is None or scenario == self.best:
            return scenario is not None
        if tried := await self.fails(scenario):
            self.accepted.append((scenario, tried))
        return tried is not None
