"""Gates a candidate's scores against a baseline's: the whole, and each part that could hide in it."""

from collections.abc import Callable, Iterator
from dataclasses import replace as changed

from msgspec.structs import replace

from assay.records import Finding
from assay.suites import rates, table
from assay.suites.attempts import Attempt, Pair, filter_names, passes_filter

SCORE, NATURAL_STOP = "tasks.score", "tasks.natural_stop"


def scores(pairs: list[Pair], left_out: int, alpha: float, margin: float | None) -> Iterator[Finding]:
    """If there are parts, they share half of `alpha`."""
    suites = _groups(pairs, lambda attempt: attempt.item.suite)
    categories = _groups(pairs, lambda attempt: attempt.item.category)
    levels = _groups(
        pairs, lambda attempt: f"at_{attempt.way.concurrency}" if attempt.way.concurrency else ""
    )
    filters = filter_names(attempt for pair in pairs for attempt in pair)[
        1:
    ]  # The first is the score itself.
    parts = (len(suites) if len(suites) > 1 else 0) + len(categories) + len(levels) + len(filters)
    yield _whole(pairs, list(suites), left_out, alpha / 2 if parts else alpha, margin)
    each = alpha / 2 / max(parts, 1)
    for name, own in suites.items() if len(suites) > 1 else ():
        yield rates.gate(f"{SCORE}_{name}", rates.SCORE, own, each, margin, part=True)
    for name, own in (categories | levels).items():
        yield rates.optional(rates.gate(f"{SCORE}_{name}", rates.SCORE, own, each, margin, part=True))
    for name in filters:
        rate = changed(rates.SCORE, name=f"{name} score", measure=passes_filter(name))
        own = [pair for pair in pairs if name in pair.baseline.filters]
        yield rates.optional(rates.gate(f"{SCORE}_{name}", rate, own, each, margin))


def natural_stops(pairs: list[Pair], alpha: float, margin: float | None) -> Finding:
    return rates.gate(NATURAL_STOP, rates.NATURAL_STOP, pairs, alpha, margin)


def _groups(pairs: list[Pair], name_of: Callable[[Attempt], str]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        if name := name_of(pair.candidate):
            groups.setdefault(name, []).append(pair)
    return groups


def _whole(
    pairs: list[Pair], suites: list[str], left_out: int, alpha: float, margin: float | None
) -> Finding:
    score = rates.gate(SCORE, rates.SCORE, pairs, alpha, margin)
    by_seed = []
    for seed in dict.fromkeys(pair.candidate.way.seed for pair in pairs):
        # McNemar's test needs each problem once, so it takes the plainest way of asking.
        plainest = min(pair.candidate.way for pair in pairs if pair.candidate.way.seed == seed)
        by_seed.append(
            {"seed": seed} | table.flips([pair for pair in pairs if pair.candidate.way == plainest])
        )
    filters = filter_names(pair.baseline for pair in pairs)
    reading = f" {filters[0]}" if filters and len(suites) == 1 else ""
    unserved = f"; {left_out} requests that the baseline failed are left out" if left_out else ""
    return replace(
        score,
        summary=f"{' + '.join(suites)}{reading} {score.summary}{unserved}",
        figures=score.figures | {"suites": suites, "by_seed": by_seed, "pairs_left_out": left_out},
    )
