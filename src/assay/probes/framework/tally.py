"""Turns right and wrong replies into a finding, and decides who is to blame.

`check` asks "is it right?". `compare` asks "is it worse?", so a failure of both arms does not gate.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from assay.evidence.manifest import Cut
from assay.oracles.checks import Blame as Blame
from assay.oracles.checks import Check as Check
from assay.oracles.checks import Observation as Observation
from assay.probes.framework.causes import guess, speculates
from assay.probes.framework.view import CONFIRMATION_SHARE, ArmView, View
from assay.records import Finding, Status, share_text

MAX_EXCHANGES = 20
_MODELS_OWN = "the reference agrees with a wrong reply, so that is the model's own"
_SUSPICIOUS_P = 0.07  # Four losses and no gain.
_SUSPICIOUS_UNCONFIRMED = 3  # failures against none, where a saved arm cannot be asked again


@dataclass(slots=True)
class _Count:
    right: set[str] = field(default_factory=set)
    wrong: dict[str, Observation] = field(default_factory=dict)
    skipped: list[Observation] = field(default_factory=list)
    undecided: list[Observation] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    retries: set[str] = field(default_factory=set)

    @property
    def judged(self) -> int:
        return len(self.right) + len(self.wrong)

    @property
    def failures(self) -> str:
        return f"{len(self.wrong)} of {self.judged} failed: {next(iter(self.wrong.values())).problem}"

    def only(self, symptom: str) -> "_Count":
        """The count in which no other way of failing is a failure."""
        wrong = {key: seen for key, seen in self.wrong.items() if seen.symptom == symptom}
        return _Count(self.right | (self.wrong.keys() - wrong.keys()), wrong, retries=self.retries)


def _count(observations: Iterable[Observation]) -> _Count:
    count = _Count()
    for seen in observations:
        if seen.retry:
            count.retries.add(seen.key)
        if seen.problem:
            count.right.discard(seen.key)
            count.wrong.setdefault(seen.key, seen)
        elif seen.undecided or seen.skipped:
            (count.undecided if seen.undecided else count.skipped).append(seen)
        elif seen.key not in count.wrong:
            count.right.add(seen.key)
            if len(count.examples) < 2:
                count.examples += seen.exchanges
    return count


def sign_test_p(lost: int, gained: int) -> float:
    """The chance of this many losses or more among pairs that differ, if neither arm is worse."""
    flips = lost + gained
    return sum(math.comb(flips, wins) for wins in range(gained + 1)) / (1 << flips)


def smallest_rate_seen(cases: int) -> float:
    """The failure rate that this many clean cases rule out with 95% confidence."""
    return float(1 - 0.05 ** (1 / cases))


def tally(
    view: View[Any],
    check: Check,
    observe: Callable[[ArmView], Iterable[Observation]],
    claim: str | None = None,
) -> Finding:
    """The candidate's finding. `observe` is called once for each arm.

    `claim` words a pass, where this run exercised less than `check.expected` says.
    """
    own = _count(_excused(check, view.candidate, observe))
    base = _count(_excused(check, view.baseline, observe)) if view.baseline else None
    figures: dict[str, Any] = {"cases": own.judged, "failed": len(own.wrong), "skipped": len(own.skipped)}
    if base:
        figures |= {"baseline_cases": base.judged, "baseline_failed": len(base.wrong)}
    status, summary = _decide(view, replace(check, expected=claim or check.expected), own, base, figures)
    if base and figures.get("pre_existing"):
        status, summary, own = _new_symptom(view, check, own, base, figures) or (status, summary, own)
    if own.undecided and status is not Status.FAIL:
        status = Status.INCONCLUSIVE
        cases = own.judged + len(own.undecided)
        summary = f"{len(own.undecided)} of {cases} undecided: {own.undecided[0].undecided}"
    if check.blame is Blame.EXTENSION:
        required = check.id in view.settings.require
        if not required and status in (Status.FAIL, Status.INCONCLUSIVE):
            status, summary = Status.INFO, f"{summary} (an extension: --require {check.id} makes it gate)"
        elif required and own.wrong:
            status = Status.FAIL
    cited = [*own.wrong.values(), *own.undecided] or ([] if own.right else own.skipped)
    exchanges = [exchange for seen in cited[:MAX_EXCHANGES] for exchange in seen.exchanges] or own.examples
    return Finding(
        check.id,
        view.candidate.name,
        status,
        summary,
        figures,
        tuple(dict.fromkeys(exchanges))[:MAX_EXCHANGES],
        check.expected,
        _cause(view.candidate, check, own) if own.wrong else None,
    )


def _excused(
    check: Check, arm: ArmView, observe: Callable[[ArmView], Iterable[Observation]]
) -> Iterator[Observation]:
    models_own = arm.models_own() if check.excusable else set()
    for seen in observe(arm):
        is_own = seen.problem and models_own.intersection(seen.exchanges[:1])
        yield seen._replace(problem=None, skipped=_MODELS_OWN) if is_own else seen


def _cause(arm: ArmView, check: Check, own: _Count) -> str:
    """The cause of the failure that the summary quotes."""
    established = next(iter(own.wrong.values())).cause
    if established:
        return established
    if check.speculation_cause and speculates(arm):
        return guess(f"{check.cause} {check.speculation_cause}")
    return guess(check.cause)


def _new_symptom(
    view: View[Any], check: Check, own: _Count, base: _Count, figures: dict[str, Any]
) -> tuple[Status, str, _Count] | None:
    """Both arms fail, but one way of failing may still be the candidate's own."""
    symptoms = sorted({seen.symptom for seen in own.wrong.values()})
    one_of_several = replace(check, share=check.share / len(symptoms), tolerable=False)
    outcomes = []
    for symptom in symptoms:
        alone, own_figures = own.only(symptom), dict[str, Any]()
        status, summary = _decide(view, one_of_several, alone, base.only(symptom), own_figures)
        if status is not Status.INFO:
            outcomes.append((status, f"{summary}; the baseline's failures are of another kind", alone))
    if not outcomes:
        return None
    del figures["pre_existing"]
    return min(outcomes, key=lambda outcome: outcome[0] is not Status.FAIL)


def _decide(
    view: View[Any], check: Check, own: _Count, base: _Count | None, figures: dict[str, Any]
) -> tuple[Status, str]:
    if not own.judged:
        return Status.SKIPPED, (own.skipped[0].skipped if own.skipped else None) or "no reply could show this"
    if not own.wrong:
        rate = figures["smallest_rate_seen"] = smallest_rate_seen(own.judged)
        left = f"; {len(own.skipped)} skipped: {own.skipped[0].skipped}" if own.skipped else ""
        sample = f"{own.judged} of {own.judged} (would show a {share_text(rate)} fault{left})"
        return Status.PASS, f"{check.expected}: {sample}"
    if check.tolerable and len(own.wrong) <= view.settings.tolerate * own.judged:
        return Status.PASS, f"{own.failures}; within the tolerated {view.settings.tolerate:.0%}"
    if base is not None and _baseline_lags(view, own, base):
        return Status.INCONCLUSIVE, f"{own.failures}; the run ended before the baseline was asked the same"
    if base is None or not base.judged:
        return Status.FAIL, own.failures
    return _against_baseline(view, check, own, base, figures)


def _baseline_lags(view: View[Any], own: _Count, base: _Count) -> bool:
    asked = base.right | base.wrong.keys() | {seen.key for seen in base.skipped}
    return bool(view.cut - {Cut.THROTTLED}) and not own.wrong.keys() & asked


def _against_baseline(
    view: View[Any], check: Check, own: _Count, base: _Count, figures: dict[str, Any]
) -> tuple[Status, str]:
    against = f"baseline {len(base.wrong)} of {base.judged}"
    if check.blame is not Blame.SAMPLED and not base.wrong:
        return Status.FAIL, f"{own.failures} ({against})"
    # Retries stop once they convince, so only their own sequential test may count them.
    lost = len((own.wrong.keys() & base.right) - own.retries)
    gained = len((base.wrong.keys() & own.right) - own.retries)
    p_value = figures["p_value"] = sign_test_p(lost, gained)
    alpha = view.alpha * min(check.share, 1 if view.candidate.format == 1 else 1 - CONFIRMATION_SHARE)
    if p_value <= alpha:
        return Status.FAIL, f"{own.failures} ({against}, p = {p_value:.1g})"
    if p_value <= _SUSPICIOUS_P or (not base.wrong and 2 * len(own.wrong) > own.judged):
        needed = figures["cases_needed"] = math.ceil(
            own.judged * -1.5 * math.log2(alpha) / max(1, lost - gained)
        )
        return Status.INCONCLUSIVE, (
            f"{own.failures} ({against}); about {needed} cases would decide: add --seeds or --thorough"
        )
    if not base.wrong and len(own.wrong) >= _SUSPICIOUS_UNCONFIRMED and any(arm.saved for arm in view.arms):
        advice = "a saved run cannot be retried, so check both with more --seeds, or compare them live"
        return Status.INCONCLUSIVE, f"{own.failures} ({against}); {advice}"
    if base.wrong:
        figures["pre_existing"] = True
        return Status.INFO, f"pre-existing: {own.failures} ({against})"
    return Status.INFO, f"{own.failures} ({against}), which chance explains (p = {p_value:.2g})"
