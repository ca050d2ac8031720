"""One informative finding for each arm, suite and way of asking."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from assay.records import Finding, Status
from assay.stats.paired import mcnemar_p
from assay.suites.attempts import Attempt, Pair, filter_names, lost, passes_filter, solved, stopped
from assay.suites.tasks import Outcome


def rows(arm: str, attempts: list[Attempt], pairs: list[Pair]) -> Iterator[Finding]:
    """With `pairs`, each row also has its McNemar test."""
    for suite, way in sorted({(attempt.item.suite, attempt.way) for attempt in attempts}):
        own = [attempt for attempt in attempts if (attempt.item.suite, attempt.way) == (suite, way)]
        figures = {"suite": suite, "seed": way.seed} | measures(own)
        if way.concurrency:
            figures["concurrency"] = way.concurrency
        summary = _summary(figures)
        paired = [pair for pair in pairs if (pair.candidate.item.suite, pair.candidate.way) == (suite, way)]
        if paired:
            figures |= flips(paired)
            summary += "; lost {lost}, gained {gained}, McNemar p = {mcnemar_p:.2g}".format_map(figures)
        yield Finding(f"tasks.{suite}_seed_{way.seed}{way.suffix}", arm, Status.INFO, summary, figures)


def parts(attempts: list[Attempt]) -> dict[str, float]:
    """The score under each filter, and in each category."""
    scores = {}
    for name in filter_names(attempts):
        suites = {attempt.item.suite for attempt in attempts if name in attempt.filters}
        scores[name] = fmean(passes_filter(name)(a) for a in attempts if a.item.suite in suites)
    for name in dict.fromkeys(attempt.item.category for attempt in attempts if attempt.item.category):
        scores[name] = fmean(solved(attempt) for attempt in attempts if attempt.item.category == name)
    return scores


def parts_text(figures: dict[str, Any]) -> str:
    named = ", ".join(f"{name} {score:.1%}" for name, score in figures.get("parts", {}).items())
    return f" ({named})" if named else ""


def measures(attempts: list[Attempt]) -> dict[str, Any]:
    rates = [attempt.tokens_per_s for attempt in attempts if attempt.tokens_per_s]
    lengths = [attempt.acceptance_length for attempt in attempts if attempt.acceptance_length]
    counts = Counter(attempt.grade.outcome for attempt in attempts)
    figures: dict[str, Any] = {
        "attempts": len(attempts),
        "score": fmean(map(solved, attempts)),
        "natural_stop": fmean(map(stopped, attempts)),
        "acceptance_length": fmean(lengths) if lengths else None,
        "tokens_per_s": fmean(rates) if rates else None,
        "outcomes": {outcome.value: counts[outcome] for outcome in Outcome},
        "sandbox": ", ".join(sorted({attempt.sandbox or "not needed" for attempt in attempts})),
    }
    if any(attempt.has_plus for attempt in attempts):
        figures["base_score"] = fmean(attempt.base_passed for attempt in attempts)
    if scores := parts(attempts):
        figures["parts"] = scores
    reasons = {
        "acceptance_length": "no reply reported drafts",
        "tokens_per_s": "no reply had usage and two chunks",
    }
    if missing := [f"{name}: {reason}" for name, reason in reasons.items() if figures[name] is None]:
        figures["not_measured"] = "; ".join(missing)
    return figures


def flips(pairs: list[Pair]) -> dict[str, Any]:
    losses = len(lost(pairs, solved))
    gains = sum(solved(pair.candidate) > solved(pair.baseline) for pair in pairs)
    same = sum(pair.baseline.text_sha256 == pair.candidate.text_sha256 for pair in pairs)
    return {"lost": losses, "gained": gains, "mcnemar_p": mcnemar_p(losses, gains), "identical_replies": same}


def _summary(figures: dict[str, Any]) -> str:
    counts = figures["outcomes"]
    failures = [
        f"{count} {name.replace('_', ' ')}" for name, count in counts.items() if count and name != "passed"
    ]
    base = f", base tests {figures['base_score']:.0%}" if "base_score" in figures else ""
    solved_text = f"{counts['passed']} of {figures['attempts']} solved{base}{parts_text(figures)}"
    phrases = [f"{solved_text} ({', '.join(failures)})" if failures else solved_text]
    phrases.append(f"{figures['natural_stop']:.0%} stopped naturally")
    if figures["acceptance_length"] is not None:
        phrases.append(f"acceptance {figures['acceptance_length']:.2f}")
    if figures["tokens_per_s"] is not None:
        phrases.append(f"{figures['tokens_per_s']:.1f} tokens/s")
    return "; ".join(phrases)
