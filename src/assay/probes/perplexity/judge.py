"""Pairs the arms' scores segment by segment."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from assay.probes.framework import ArmView, View
from assay.probes.framework.causes import guess
from assay.probes.perplexity.collect import ECHO, PLAIN, REPEAT, REPEATED_SEGMENTS, SEGMENT, prompts
from assay.probes.perplexity.options import Options
from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.stats.perplexity import Segment, compared, overall

PAIRED, VALUE = "perplexity.paired", "perplexity.value"
_ROUNDING_NATS = 0.003  # a mean difference that is put down to rounding even if repeats agree exactly
_NOISE_FACTOR = 3
_CAUSE = guess(
    "The weights, the KV cache's type or a prefill kernel differ. If intended, add --expect close."
)
_BEYOND_MARGIN = "The models differ by more than --max-divergence. If one is quantised, keep more bits."
_BEYOND_BOUND = guess("The weights or a prefill kernel differ. If intended, widen --perplexity-bound.")


def _segments(arm: ArmView, prefix: str = SEGMENT) -> list[Segment] | str:
    """Or why there are none."""
    echo = arm.reply(ECHO)
    if echo is None:
        return f"the {arm.name} was not asked to score"
    if arm.prompt_logprobs(ECHO) is None:
        how = f"refuses to score a prompt ({echo.failure})" if echo.failure else "ignores `echo`"
        return f"the {arm.name} {how}, so it gives no logprobs for a prompt"
    found = []
    for key in sorted(arm.keys(prefix)):
        reply, values = arm.reply(key), arm.prompt_logprobs(key)
        if reply is None or values is None:
            failure = f" ({reply.failure})" if reply and reply.failure else ""
            return f"the {arm.name} did not score every token of {key}{failure}"
        found.append(Segment(reply.id, len(values), -fmean(values)))
    return found if len(found) > 1 else f"the {arm.name} scored under two segments"


def _how_to_measure(arm: ArmView) -> str:
    """Names no way out that this kind of server lacks."""
    if arm.reply(ECHO) is None:
        return "Run `assay check` on that server with --probes perplexity, and compare with that run."
    if arm.prompt_logprobs(ECHO):
        return "It scores a short prompt. Read its log, and try a smaller --segment-tokens or a longer text."
    if arm.dialect.scoring.one_request_a_token:
        return "It cannot give a perplexity. Compare two arms with --probes distribution instead."
    return "Perplexity needs `echo` with `logprobs`, as vLLM, SGLang and `assay serve` give them."


def _unmeasured(check: str, reason: str, arm: ArmView) -> Finding:
    cause = _how_to_measure(arm)
    replies = (reply for prefix in (ECHO, SEGMENT, REPEAT) for reply in arm.replies(prefix))
    failed = [reply.id for reply in replies if not arm.prompt_logprobs(reply.key)]
    if "perplexity" in arm.record.cut and not arm.saved and not failed:
        return Finding(check, CANDIDATE, Status.SKIPPED, reason)
    figures = {"perplexity": None, "not_measured": {"perplexity": reason}}
    return Finding(check, CANDIDATE, Status.INCONCLUSIVE, reason, figures, tuple(failed[:2]), None, cause)


def judge(view: View[Options]) -> Iterator[Finding]:
    names = (BASELINE, "reference", "candidate-reference")
    others = [view.by_name[name] for name in names if name in view.by_name]
    other = next((arm for arm in others if not isinstance(_segments(arm), str)), next(iter(others), None))
    ours = _segments(view.candidate)
    if isinstance(ours, str):
        yield _unmeasured(PAIRED if other else VALUE, ours, view.candidate)
    else:
        yield _against(view, other, ours) if other else _alone(ours, view.options)


def _against(view: View[Options], other: ArmView, ours: list[Segment]) -> Finding:
    theirs = _segments(other)
    if isinstance(theirs, str):
        return _unmeasured(PAIRED, theirs, other)
    if "perplexity" in other.record.cut and len(other.keys(REPEAT)) < REPEATED_SEGMENTS:
        return _unmeasured(PAIRED, f"the {other.name}'s repeat noise was not measured", other)
    if view.cut:
        ours, theirs = ours[: len(theirs)], theirs[: len(ours)]
    reason = _unpaired(view.candidate, other, ours, theirs)
    if reason:
        cause = "Perplexities compare only under one tokenizer and one segment length (--segment-tokens)."
        return Finding(PAIRED, CANDIDATE, Status.INCONCLUSIVE, reason, cause=cause)
    return _paired(view, other, ours, theirs)


def _alone(segments: list[Segment], options: Options) -> Finding:
    tokens, value = sum(segment.tokens for segment in segments), overall(segments)
    rows = [{"tokens": segment.tokens, "perplexity": segment.perplexity} for segment in segments]
    summary = f"perplexity {value:.4f} on {tokens:,} tokens, with no second arm to hold it against"
    status = Status.INFO if options.perplexity_bound is None else Status.INCONCLUSIVE
    figures = {"perplexity": value, "tokens": tokens, "segments": rows}
    return Finding(VALUE, CANDIDATE, status, summary, figures, cause="Use compare, or add --reference.")


def _unpaired(candidate: ArmView, other: ArmView, ours: list[Segment], theirs: list[Segment]) -> str | None:
    one, two = candidate.tokenized(PLAIN), other.tokenized(PLAIN)
    if one and two and one != two:
        return f"the {other.name} has another tokenizer than the candidate"
    same_prompts = prompts(candidate)[: len(ours)] == prompts(other)[: len(theirs)]
    same = same_prompts and [s.tokens for s in ours] == [s.tokens for s in theirs]
    return None if same else f"the {other.name} and the candidate scored different tokens"


def _repeat_noise(arm: ArmView, segments: list[Segment]) -> float:
    repeats = _segments(arm, REPEAT)
    pairs = zip(segments, [] if isinstance(repeats, str) else repeats, strict=False)
    return max((abs(first.nats - again.nats) for first, again in pairs), default=0.0)


def _paired(view: View[Options], other: ArmView, ours: list[Segment], theirs: list[Segment]) -> Finding:
    options, pairs = view.options, list(zip(ours, theirs, strict=True))
    differences = [a.nats - b.nats for a, b in pairs]
    gaps = [abs(a.perplexity - b.perplexity) for a, b in pairs]
    close = options.expect == "close"
    mean, noise = fmean(differences), _repeat_noise(other, theirs)
    limit = options.max_divergence if close else max(_ROUNDING_NATS, _NOISE_FACTOR * noise)
    status, spread = compared(differences, limit, view.alpha, close)
    rows = [
        {"tokens": a.tokens, "perplexity": a.perplexity, "baseline_perplexity": b.perplexity}
        for a, b in pairs
    ]
    figures: dict[str, Any] = {
        "perplexity": overall(ours),
        "baseline_perplexity": overall(theirs),
        "nats_difference": mean,
        "low": mean - spread,
        "high": mean + spread,
        "limit": limit,
        "repeat_noise_nats": noise,
        "largest_segment_difference": max(gaps),
        "bound": options.perplexity_bound,
        "tokens": sum(segment.tokens for segment in ours),
        "segments": rows,
    }
    gate = f"limit {limit:.3g} nats"
    if options.perplexity_bound is not None:
        status = Status.FAIL if max(gaps) > options.perplexity_bound else Status.PASS
        gate = f"bound {options.perplexity_bound:g}"
    summary = (
        f"perplexity {overall(ours):.4f} against {overall(theirs):.4f}: {mean:+.4f} nats a token "
        f"({mean - spread:+.4f} to {mean + spread:+.4f}), largest segment difference {max(gaps):.4f}; {gate}"
    )
    if view.cut:
        summary += f"; the run was cut short after {len(pairs)} segments"
    if status is Status.PASS:
        return Finding(PAIRED, CANDIDATE, status, f"{summary}; tests prefill only", figures)
    worst = tuple(segment.exchange for segment in pairs[gaps.index(max(gaps))])
    cause = _cause(status, options)
    return Finding(
        PAIRED, CANDIDATE, status, summary, figures, worst, f"a difference within the {gate}", cause
    )


def _cause(status: Status, options: Options) -> str:
    if status is Status.INCONCLUSIVE:
        return "The interval is too wide. Give more --segments."
    if options.perplexity_bound is not None:
        return _BEYOND_BOUND
    return _BEYOND_MARGIN if options.expect == "close" else _CAUSE
