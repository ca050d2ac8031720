"""A finding for each circumstance, with the noise that was measured and the size of any fault."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from msgspec.structs import replace

from assay.oracles.checks import Skipped, observation_of
from assay.probes.framework import ArmView, Check, Observation, View, cold_scores, tally
from assay.probes.framework.causes import speculates
from assay.probes.framework.rerun import with_rerun
from assay.probes.state import determinism, other_replies
from assay.probes.state.checks import BATCH, CACHE_HIT, COLD, LONG_REPLY, REFERENCE, REJECTED_DRAFT
from assay.probes.state.circumstances import all_cases
from assay.probes.state.options import Options
from assay.probes.state.suspects import Suspect, cannot_examine, suspects_of
from assay.records import Finding, Status

_CANARY_MAGNIFIES = (
    "The canary magnifies every difference, so this is no verdict on the quality of a trained model."
)


def judge(view: View[Options]) -> Iterator[Finding]:
    checks = [COLD, CACHE_HIT, BATCH, LONG_REPLY]
    checks += [REJECTED_DRAFT] if speculates(view.candidate) else []
    checks += [REFERENCE] if len(view.by_name) > 1 else []
    findings = [
        _with_figures(view, check, tally(view, check, partial(_observe, view, check))) for check in checks
    ]
    if view.options.deterministic:
        findings.append(determinism.judge(view))
    for finding in findings:
        if finding.status is Status.FAIL and view.candidate.server.canary:
            finding = replace(finding, cause=f"{finding.cause} {_CANARY_MAGNIFIES}")
        # A replayed prompt is no longer cold, so the command sends fresh ones.
        yield finding if view.candidate.saved else with_rerun(finding, view, ("reference",))
    yield from other_replies.judge(view)


def _suspects(view: View[Options], check: Check, arm: ArmView) -> list[Suspect]:
    return [suspect for suspect in suspects_of(view, arm, all_cases(arm)) if suspect.check is check]


def _why_not_run(view: View[Options], check: Check, arm: ArmView) -> Skipped:
    reference = cold_scores.trusted_reference(view, arm)
    if check is REFERENCE and isinstance(reference, Skipped):
        return reference
    if check is BATCH and arm.server.slots == 1:
        return Skipped("the server runs one request at a time")
    if cold_scores.cannot_score(arm) and isinstance(reference, ArmView):
        return Skipped(f"the server cannot score its own replies, so {REFERENCE.id} judges them")
    return cold_scores.cannot_score(arm) or Skipped("the server's window is too small for it")


def _observe(view: View[Options], check: Check, arm: ArmView) -> Iterator[Observation]:
    reason = cannot_examine(view, arm)
    suspects = [] if reason else _suspects(view, check, arm)
    if not suspects:
        yield observation_of(check.id, (), reason or _why_not_run(view, check, arm))
    for suspect in suspects:
        seen = suspect.observe()
        yield seen
        if seen.problem:  # Later cases were not scored.
            return


def _with_figures(view: View[Options], check: Check, finding: Finding) -> Finding:
    noise: dict[str, float] = {}
    figures: dict[str, Any] = {}
    for suspect in _suspects(view, check, view.candidate):
        if cold := suspect.cold():
            noise[str(suspect.case.depth)] = max(cold.departure, noise.get(str(suspect.case.depth), 0.0))
            figures["cold_departure_nats"] = noise
        if finding.status is Status.FAIL and (effect := suspect.effect()):
            figures["effect"] = asdict(effect)
    return replace(finding, figures=finding.figures | figures)
