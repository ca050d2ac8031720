"""Graded attempts, side by side and grouped by problem, which is the unit of every test."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from assay.suites.tasks import Grade, Task

MAX_CITED = 20  # exchanges in one finding


class Item(NamedTuple):
    """What judging needs to know of a problem. It is stored as a list, so new fields go last."""

    suite: str
    task_id: str
    digest: str
    category: str = ""
    has_tools: bool = False
    wants_no_call: bool = False
    capped: bool = False  # Its harness sets a token limit that replies may reach.

    @classmethod
    def of(cls, suite: str, task: Task) -> "Item":
        capped = task.recipe is not None and task.recipe.max_tokens is not None
        return cls(suite, task.id, task.digest, task.category, bool(task.tools), task.wants_no_call, capped)


class Way(NamedTuple):
    """One of the ways in which a problem is asked."""

    seed: int
    concurrency: int = 0  # 0 unless the run has several levels.
    unstreamed: bool = False  # The second asking of a problem with tools.

    @property
    def suffix(self) -> str:
        level = f"_at_{self.concurrency}" if self.concurrency else ""
        return level + ("_unstreamed" if self.unstreamed else "")


@dataclass(frozen=True, slots=True)
class Attempt:
    item: Item
    way: Way
    exchange: str
    served: bool  # The request itself succeeded.
    in_flight: int  # The most requests that the server had at once, this one included.
    grade: Grade
    base_passed: bool
    has_plus: bool
    filters: dict[str, bool]
    lost_call: str | None
    made_call: bool
    sandbox: str | None
    unfinished: Grade | None  # Why the reply did not stop by itself with an answer.
    acceptance_length: float | None
    acceptance_definition: str | None
    draft_positions: int
    tokens_per_s: float | None
    text_sha256: str | None


Measure = Callable[[Attempt], float]


class Pair(NamedTuple):
    baseline: Attempt
    candidate: Attempt


def solved(attempt: Attempt) -> bool:
    return attempt.grade.passed


def stopped(attempt: Attempt) -> bool:
    return attempt.unfinished is None


def passes_filter(name: str) -> Measure:
    return lambda attempt: attempt.filters.get(name, False)


def filter_names(attempts: Iterable[Attempt]) -> list[str]:
    return list(dict.fromkeys(name for attempt in attempts for name in attempt.filters))


def telling_score(attempts: list[Attempt], measure: Measure = solved) -> float:
    """The score without problems that want no call, which even a server with no tool parser passes."""
    telling = [attempt for attempt in attempts if not attempt.item.wants_no_call]
    return fmean(map(measure, telling or attempts))


def by_problem(pairs: Iterable[Pair], measure: Measure) -> tuple[list[float], list[float]]:
    """Each problem's mean over its seeds: the baseline's, then the candidate's."""
    groups: dict[Item, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair.candidate.item, []).append(pair)
    return (
        [fmean(measure(pair.baseline) for pair in group) for group in groups.values()],
        [fmean(measure(pair.candidate) for pair in group) for group in groups.values()],
    )


def lost(pairs: Iterable[Pair], measure: Measure) -> list[Pair]:
    return [pair for pair in pairs if measure(pair.candidate) < measure(pair.baseline)]


def exchanges(pairs: list[Pair]) -> tuple[str, ...]:
    return tuple(attempt.exchange for pair in pairs for attempt in reversed(pair))[:MAX_CITED]
