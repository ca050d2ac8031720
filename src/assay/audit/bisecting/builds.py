"""Searches an ordered list of builds."""

import shlex
from collections.abc import Sequence

from assay.audit.bisecting.result import Boundary, both_ends, in_order, no_boundary
from assay.audit.bisecting.trials import Outcome, Trial, Trials, Variant

BUILD = "{build}"


def search_builds(
    trials: Trials, builds: Sequence[str], command: Sequence[str], build_command: str | None
) -> Boundary:
    def trial(build: str) -> Trial:
        words = [word.replace(BUILD, build) for word in command]
        return trials.of(
            Variant(build, words, build_command and build_command.replace(BUILD, shlex.quote(build)))
        )

    def outermost(order: Sequence[str]) -> Trial:
        """The end of the list moves inwards past builds that will not run."""
        usable = (one for one in map(trial, order[:-1]) if one.outcome is not Outcome.SKIPPED)
        return next(usable, None) or trial(order[0])

    first, last = both_ends(lambda: outermost(builds), lambda: outermost(builds[::-1]))
    if first.name == last.name:
        return Boundary(f"Only {first.name} could be tried, so there is nothing to search.")
    if nothing := no_boundary(first, last):
        return nothing
    low, high = builds.index(first.name), builds.index(last.name)
    untried = list(range(low + 1, high))
    while untried:
        middle = untried.pop(len(untried) // 2)
        outcome = trial(builds[middle]).outcome
        if outcome is first.outcome:
            low = middle
        elif outcome is last.outcome:
            high = middle
        untried = [place for place in untried if low < place < high]
    return in_order(builds[low], tuple(builds[low + 1 : high + 1]), mends=last.outcome is Outcome.PASSES)
