"""What a bisection came to."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from assay.audit.bisecting.trials import Outcome, Trial


class Boundary(NamedTuple):
    """Where the outcome changes. `culprits` is empty if it does not."""

    summary: str
    culprits: tuple[str, ...] = ()
    mends: bool = False
    is_exact: bool = False


class Bisected(Struct, frozen=True, kw_only=True):
    summary: str
    culprits: tuple[str, ...]  # a build or a commit; those that skips left open; or the differences needed
    mends: bool  # the failure goes away there
    is_exact: bool
    folder: str
    trials: tuple[Trial, ...]

    @property
    def exit_code(self) -> int:
        return 0 if self.is_exact else 3


def both_ends(first: Callable[[], Trial], last: Callable[[], Trial]) -> tuple[Trial, Trial]:
    """The first is asked for again, since the last may show that a pass needs more tries."""
    first()
    at_the_end = last()
    return first(), at_the_end


def no_boundary(first: Trial, last: Trial) -> Boundary | None:
    for end in (first, last):
        if end.outcome is Outcome.SKIPPED:
            return Boundary(f"{end.name} could not be tried ({end.why}), so there is nothing to search.")
    if first.outcome is last.outcome:
        both = "fail" if first.outcome is Outcome.FAILS else "pass"
        return Boundary(f"{first.name} and {last.name} both {both}, so there is nothing to search.")
    return None


def in_order(before: str, candidates: tuple[str, ...], mends: bool) -> Boundary:
    """`candidates` follow `before`. The last has the new outcome, and the others were skipped."""
    change = "is mended" if mends else "first shows"
    if len(candidates) == 1:
        return Boundary(f"The failure {change} in {candidates[0]}, after {before}.", candidates, mends, True)
    listed = ", ".join(candidates)
    summary = f"The failure {change} after {before}, in one of {listed}; skips leave it open which."
    return Boundary(summary, candidates, mends)
