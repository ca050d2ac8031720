"""Estimates how long an audit has still to go, from its pace so far."""

import time
from collections import Counter
from collections.abc import Mapping

from assay.client.spending import Tokens

_PROMPT_TOKENS_AN_OUTPUT_TOKEN = 10  # Prefill is about this much faster than decoding on a CPU.
_LEAST_LEFT = 0.1  # of its typical work, for a probe that has already done more than that
_WORK_TO_JUDGE_PACE = 200


def work_of(tokens: Tokens) -> float:
    """In output tokens, or what takes as long."""
    return tokens.output + tokens.prompt / _PROMPT_TOKENS_AN_OUTPUT_TOKEN


class Forecast:
    def __init__(self, typical: Mapping[str, Tokens]) -> None:
        self._typical = {probe: work_of(tokens) for probe, tokens in typical.items()}
        self._done: Counter[str] = Counter()
        self._began = time.monotonic()

    def add(self, probe: str, tokens: Tokens) -> None:
        self._done[probe] += round(work_of(tokens))

    def finish(self, probe: str) -> None:
        self._typical.pop(probe, None)

    def seconds_for(self, work: float) -> float | None:
        done = self._done.total()
        return work * (time.monotonic() - self._began) / done if done >= _WORK_TO_JUDGE_PACE else None

    def seconds_left(self) -> float | None:
        left = (max(work - self._done[probe], _LEAST_LEFT * work) for probe, work in self._typical.items())
        return self.seconds_for(sum(left))
