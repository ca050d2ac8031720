"""The acceptance length, and the checks that drafts are made and accepted."""

from collections.abc import Iterator

from assay.client.dialects.drafting import Drafting, looks_pinned, pooled, request_mean
from assay.probes.acceptance.collect import FORCED_LONG, LONG, SCHEMA, TYPICAL
from assay.probes.acceptance.readings import Reading, drafted_elsewhere, read
from assay.probes.framework import ArmView, Check, NoOptions, Observation, View, tally
from assay.probes.framework.causes import guess
from assay.records import Finding, Status

_MIN_STEPS = 20
_COLLAPSED_GAIN = 0.05  # accepted tokens a step
_COLLAPSED_SHARE = 0.15  # of the short prompt's gain
_LEAST_SHORT_LENGTH = 1.5  # tokens a step; from less, a fall could be chance
_REQUEST_KINDS = {SCHEMA: "a request with a schema", LONG: "a long prompt", FORCED_LONG: "a long prompt"}
ACTIVE = Check(
    "acceptance.active",
    "configured speculation drafts for every easy request",
    "Speculation has silently switched off, or is bypassed for some requests. Search the server's log for a "
    "fallback, and check the draft settings.",
)
COLLAPSE = Check(
    "acceptance.collapse",
    "drafts of easy text are accepted",
    "Acceptance has collapsed: the drafter does not match the target, was loaded wrongly, or has a shorter "
    "window than the prompt. Check its checkpoint and its maximum length.",
)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    readings = {arm.name: read(arm) for arm in view.arms}
    for arm in view.arms:
        if arm is view.candidate or any(reading.ran for reading in readings[arm.name].values()):
            yield from _length(arm, readings[arm.name])
    if any(reading.counts for reading in readings[view.candidate.name].values()):
        yield tally(view, ACTIVE, lambda arm: _activity(arm, readings[arm.name]))
        yield tally(
            view,
            COLLAPSE,
            lambda arm: _collapse(readings[arm.name]),
            _accepted(readings[view.candidate.name]),
        )


def _length(arm: ArmView, readings: dict[str, Reading]) -> Iterator[Finding]:
    typical = {key: r for key, r in readings.items() if key.startswith(TYPICAL) and r.ran}
    typical = typical or {key: reading for key, reading in readings.items() if reading.ran}
    parts = [reading.counts for reading in typical.values() if reading.counts]
    parts = [part for part in parts if part.definition is parts[0].definition]
    if (total := pooled(parts)) is None:
        enabled, shown = arm.server.speculation.enabled, any(r.counts for r in readings.values())
        reason = (
            "speculation never ran" if shown else "the server shows no draft counts, in replies or counters"
        )
        reason = "speculation is off" if enabled is False else reason
        yield Finding(
            "acceptance.length", arm.name, Status.SKIPPED, reason, {"length": None, "not_measured": reason}
        )
        return
    workloads = {
        name: mean
        for name in ("code", "prose")
        if (mean := request_mean(r.counts for key, r in typical.items() if name in key and r.counts))
    }
    crowded = any(reading.other_traffic for reading in typical.values())
    figures = {
        "length": total.length,
        "request_mean": request_mean(parts),
        "definition": total.definition.value,
        "estimated": total.estimated,
        "by_position": total.position_rates or None,
        "by_workload": workloads,
        "steps": total.steps,
        "drafted_tokens": total.drafted,
        "accepted_tokens": total.accepted,
        "requests": len(parts),
        "source": "counters" if any(r.from_counters for r in typical.values()) else "replies",
        "other_traffic": crowded,
    }
    summary = (
        f"{total.length:.2f} tokens a step, request mean {figures['request_mean']:.2f} ({total.definition}"
    )
    summary += "; estimated, as the server counts no steps)" if total.estimated else ")"
    summary += "; the counters include other traffic" if crowded else ""
    cited = tuple(reading.reply.id for reading in typical.values())
    yield Finding("acceptance.length", arm.name, Status.INFO, summary, figures, cited)
    if looks_pinned(total):
        rates = ", ".join(f"{rate:.2f}" for rate in total.position_rates)
        summary = f"acceptance looks pinned (rates by position {rates}), so quality was not judged"
        cause = guess(
            "Acceptance is synthetic: no real drafter is sure up to a position and never past it. "
            "Look for such a setting."
        )
        yield Finding(
            "acceptance.pinned", arm.name, Status.INCONCLUSIVE, summary, figures, cited, cause=cause
        )


def _activity(arm: ArmView, readings: dict[str, Reading]) -> Iterator[Observation]:
    witness = next((r.reply for r in readings.values() if r.ran), None) or drafted_elsewhere(arm)
    for key, reading in readings.items():
        cited = (reading.reply.id, witness.id) if witness else (reading.reply.id,)
        if reading.ran:
            yield Observation(key, cited[:1])
        elif reading.counts is None:
            continue
        elif witness is None:
            never = "speculation is configured but never ran"
            untested = f"{never}, so this audit did not test it; the model copied nothing that it could draft"
            yield (
                Observation(key, cited, never, symptom="never")
                if reading.draftable
                else Observation(key, cited, undecided=untested)
            )
        elif reading.draftable:
            which = _REQUEST_KINDS.get(key, "an easy request")
            problem = f"speculation was silently off for {which}, though it ran for {witness.id}"
            yield Observation(key, cited, problem, symptom=which)


def _accepted(readings: dict[str, Reading]) -> str:
    on_long = any(seen.key == LONG and not seen.skipped for seen in _collapse(readings))
    return f"{COLLAPSE.expected}, after short{' and long' if on_long else ''} prompts"


def _collapse(readings: dict[str, Reading]) -> Iterator[Observation]:
    easy = [
        r for key, r in readings.items() if key not in (LONG, FORCED_LONG, SCHEMA) and r.ran and r.draftable
    ]
    short = pooled([reading.counts for reading in easy if reading.counts])
    if short is None or short.length is None:
        yield Observation("short", (), skipped="beyond the model: it copied nothing that was easy to draft")
        return
    cited = tuple(reading.reply.id for reading in easy[:2])
    if short.length - 1 < _COLLAPSED_GAIN:
        problem = f"acceptance collapsed: {short.length:.2f} tokens a step on easy code"
        yield _if_enough_steps(Observation("short", cited, problem, symptom="short"), short)
        return
    yield Observation("short", cited)
    forced, schema = readings.get(FORCED_LONG), readings.get(SCHEMA)
    if forced and schema and schema.draftable and schema.counts and schema.counts.length:
        yield _on_long_prompt(forced, schema.counts.length, schema.reply.id)
    else:
        yield _on_long_prompt(readings.get(LONG), short.length, cited[0])


def _if_enough_steps(failure: Observation, counts: Drafting) -> Observation:
    """A few rejected drafts neither fail nor pass."""
    if counts.steps >= _MIN_STEPS:
        return failure
    return failure._replace(
        problem=None, skipped=f"few drafts were accepted, but in only {counts.steps} steps"
    )


def _on_long_prompt(long: Reading | None, short_length: float, short_id: str) -> Observation:
    if long is None or not long.draftable or long.counts is None or long.counts.length is None:
        return Observation(LONG, (), skipped="long prompts, as none both fitted and was easy to draft")
    seen = Observation(LONG, (long.reply.id, short_id))
    if long.counts.length - 1 >= _COLLAPSED_SHARE * (short_length - 1):
        return seen
    if short_length < _LEAST_SHORT_LENGTH:
        return seen._replace(skipped="long prompts, as too few drafts are accepted even after short ones")
    problem = (
        f"acceptance collapsed from {short_length:.2f} to {long.counts.length:.2f} tokens a step "
        f"after a prompt of {long.reply.usage.prompt_tokens} tokens"
    )
    return _if_enough_steps(seen._replace(problem=problem, symptom="long"), long.counts)
