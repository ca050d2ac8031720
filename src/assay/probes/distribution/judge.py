"""From stored samples and scores to findings."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.evidence.manifest import Cut
from assay.probes.distribution import divergence, explain, findings
from assay.probes.distribution.options import Options
from assay.probes.distribution.roles import Roles
from assay.probes.distribution.stored import SAMPLE
from assay.probes.framework import ArmView, View
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.rerun import with_rerun
from assay.records import CANDIDATE, Finding, Status

_HELPERS = ("reference", "sibling")
# Greedy misses this much commoner than the baseline's few are another fault.
_MORE_OFTEN, _SPARE_TOKENS = 3, 10


def judge(view: View[Options]) -> Iterator[Finding]:
    roles = Roles(view)
    yield from _lossy_settings(view.candidate)
    if roles.candidate.untried:
        yield Finding(findings.SAMPLING, CANDIDATE, Status.SKIPPED, "the run ended before it scored a token")
        return
    yield from _unused_helpers(roles)
    apart = divergence.finding(roles, view)
    trial = roles.stored_trial(roles.candidate)
    if trial is None:
        yield _could_not_run(roles, view)
    else:
        differs = apart is not None and apart.status is Status.FAIL and trial.scorer is not roles.candidate
        own = [findings.sampling(trial), findings.greedy(trial)]
        failed = any(finding.status is Status.FAIL for finding in own)
        control = roles.stored_trial(roles.baseline) if failed and roles.baseline else None
        theirs = [findings.sampling(control), findings.greedy(control)] if control else [None, None]
        for finding, baseline in zip(own, theirs, strict=True):
            yield with_rerun(_blamed(finding, baseline, differs, roles), view, _HELPERS)
    if apart:
        yield with_rerun(apart, view, _HELPERS)


def _blamed(finding: Finding, baseline: Finding | None, other_model: bool, roles: Roles) -> Finding:
    if finding.status is not Status.FAIL:
        return finding
    if other_model:
        symptom, what, cause = explain.OTHER_MODEL
        summary = f"{what}: {finding.summary.partition(': ')[2]}"
        return replace(finding, summary=summary, figures=finding.figures | {"symptom": symptom}, cause=cause)
    if not baseline or not _same_failure(finding, baseline):
        if _baseline_lags(finding, baseline, roles):
            summary = f"{finding.summary}; the run ended before the baseline was asked the same"
            return replace(finding, status=Status.INCONCLUSIVE, summary=summary)
        return finding
    shared = replace(finding, status=Status.INFO, summary=f"pre-existing: {finding.summary}")
    if roles.candidate.speculates and roles.baseline and not roles.baseline.speculates:
        cause = f"The baseline shares this fault, which hides any in the new verifier. {finding.cause}"
        return replace(shared, status=Status.INCONCLUSIVE, cause=cause)
    return shared


def _baseline_lags(finding: Finding, baseline: Finding | None, roles: Roles) -> bool:
    """A budget ended the baseline's test too soon to say whether it shares the fault."""
    arm = roles.baseline
    if arm is None or arm.view.saved or not roles.scorers(arm):
        return False
    out_of_budget = arm.view.record.cut.get("distribution") in (Cut.MINUTES, Cut.TOKEN_BUDGET)
    return out_of_budget and (baseline is None or baseline.figures["tokens"] < finding.figures["tokens"])


def _same_failure(finding: Finding, baseline: Finding) -> bool:
    own, theirs = finding.figures, baseline.figures
    if baseline.status is not Status.FAIL or own["symptom"] != theirs["symptom"]:
        return False
    if finding.check == findings.SAMPLING:
        return True
    due = own["tokens"] * theirs["beyond_gap"] / theirs["tokens"]
    return bool(own["beyond_gap"] <= _MORE_OFTEN * due + _SPARE_TOKENS)


def _lossy_settings(arm: ArmView) -> Iterator[Finding]:
    lossy = list(arm.server.speculation.lossy) or arm.dialect.lossy_flags(arm.record.command)
    if lossy:
        yield Finding(
            "distribution.settings",
            CANDIDATE,
            Status.FAIL,
            f"the server is set to accept drafts lossily: {', '.join(lossy)}",
            {"lossy": lossy},
            expected="speculation that keeps the model's distribution",
            cause="Restart without it. If the loss is intended, add --waive 'distribution=why'.",
        )


def _unused_helpers(roles: Roles) -> Iterator[Finding]:
    """What the user named is never silently left out."""
    for name in _HELPERS:
        arm = roles.arms.get(name)
        reason = roles.unusable(arm) if arm and not arm.untried else None
        if reason:
            cause = f"Give --{name} a model with the candidate's tokenizer, on the engine, vLLM or llama.cpp."
            summary = f"--{name} could not be used: {reason}"
            yield Finding(f"distribution.{name}", CANDIDATE, Status.INCONCLUSIVE, summary, cause=cause)


def _could_not_run(roles: Roles, view: View[Options]) -> Finding:
    candidate = roles.candidate
    first = next(iter(candidate.keys(SAMPLE)), None)
    advice = "The test needs token ids and prompt logprobs, as vLLM, SGLang and llama.cpp give them."
    if candidate.passages and first and candidate.sample(first) is None:
        reason = candidate.no_ids(first)
    elif candidate.passages and any(scorer.cut_short for scorer in roles.scorers(candidate)):
        return Finding(findings.SAMPLING, CANDIDATE, Status.SKIPPED, "the run ended before it scored a reply")
    else:
        reason = candidate.cannot_score() or "no arm has scored the candidate's samples"
        if first:
            advice = "Its samples are saved. Add --reference MODEL, or later run: assay compare URL THIS_RUN."
    asked = view.options.expect == "close" or view.options.distribution_tokens is not None
    others = (reply for probe in (PILOT, "acceptance") for reply in view.candidate.of_probe(probe).replies())
    drafting = filter(None, map(view.candidate.dialect.drafting, others))
    speculating = candidate.speculates or any(counts.ran for counts in drafting)
    if not speculating and not asked:
        return Finding(findings.SAMPLING, CANDIDATE, Status.SKIPPED, reason, cause=advice)
    return Finding(
        findings.SAMPLING,
        CANDIDATE,
        Status.INCONCLUSIVE,
        f"{'speculation is on, and ' if speculating else ''}sampling could not be tested: {reason}",
        expected=findings.EXPECTED,
        cause=f"{advice} To go without, add --skip distribution.",
    )
