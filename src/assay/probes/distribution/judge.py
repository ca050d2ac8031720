"""From stored samples and scores to findings."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from assay.client.speculation import of_reply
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
_LOSSY_FLAG = re.compile(r"""rejection[-_]sample[-_]method\W+fly\b|accept-threshold-\w+[ =]0?\.\d+""")


def judge(view: View[Options]) -> Iterator[Finding]:
    roles = Roles(view)
    yield from _lossy_settings(view.candidate)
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
        return finding
    shared = replace(finding, status=Status.INFO, summary=f"pre-existing: {finding.summary}")
    if roles.candidate.speculates and roles.baseline and not roles.baseline.speculates:
        cause = f"The baseline shares this fault, which hides any in the new verifier. {finding.cause}"
        return replace(shared, status=Status.INCONCLUSIVE, cause=cause)
    return shared


def _same_failure(finding: Finding, baseline: Finding) -> bool:
    own, theirs = finding.figures, baseline.figures
    if baseline.status is not Status.FAIL or own["symptom"] != theirs["symptom"]:
        return False
    if finding.check == findings.SAMPLING:
        return True
    due = own["tokens"] * theirs["beyond_gap"] / theirs["tokens"]
    return bool(own["beyond_gap"] <= _MORE_OFTEN * due + _SPARE_TOKENS)


def _lossy_settings(arm: ArmView) -> Iterator[Finding]:
    if lossy := list(arm.server.speculation.lossy) or _LOSSY_FLAG.findall(" ".join(arm.record.command)):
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
        if name in roles.arms and (reason := roles.unusable(roles.arms[name])):
            cause = f"Give --{name} a model with the candidate's tokenizer, on the engine, vLLM or llama.cpp."
            summary = f"--{name} could not be used: {reason}"
            yield Finding(f"distribution.{name}", CANDIDATE, Status.INCONCLUSIVE, summary, cause=cause)


def _could_not_run(roles: Roles, view: View[Options]) -> Finding:
    candidate = roles.candidate
    first = next(iter(candidate.keys(SAMPLE)), None)
    advice = "The test needs token ids and prompt logprobs, as vLLM, SGLang and llama.cpp give them."
    if candidate.passage(0) and first and candidate.sample(first) is None:
        reason = f"the candidate returned no token ids{candidate.failure(first)}"
    else:
        reason = candidate.cannot_score() or "no arm has scored the candidate's samples"
        if first:
            advice = "Its samples are saved. Add --reference MODEL, or later run: assay compare URL THIS_RUN."
    asked = view.options.expect == "close" or view.options.distribution_tokens is not None
    speculating = candidate.speculates or any(
        (found := of_reply(reply)) and found.ran
        for probe in (PILOT, "acceptance")
        for reply in view.candidate.of_probe(probe).replies()
    )
    if not speculating and not asked:
        return Finding(findings.SAMPLING, CANDIDATE, Status.SKIPPED, reason, cause=advice)
    return Finding(
        findings.SAMPLING,
        CANDIDATE,
        Status.INCONCLUSIVE,
        f"{'speculation is on, and ' * speculating}sampling could not be tested: {reason}",
        expected=findings.EXPECTED,
        cause=f"{advice} To go without, add --skip distribution.",
    )
