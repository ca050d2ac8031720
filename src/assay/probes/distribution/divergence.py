"""How far the candidate's model lies from the reference's, by their scores of the same fixed passages."""

from assay.probes.distribution.explain import OTHER_MODEL
from assay.probes.distribution.options import Options
from assay.probes.distribution.roles import Roles, distance
from assay.probes.distribution.stored import Stored
from assay.probes.framework import View
from assay.records import CANDIDATE, Finding, Status
from assay.stats.means import positive_interval

CHECK = "distribution.divergence"
_SHARE = 0.1  # of the probe's false-alarm budget
_BEYOND_MARGIN = "The models differ by more than --max-divergence. If one is quantised, keep more bits."


def finding(roles: Roles, view: View[Options]) -> Finding | None:
    """None where there is one arm and no claim."""
    close, candidate = view.options.expect == "close", roles.candidate
    usable = [arm for arm in roles.references if not roles.unusable(arm) and not candidate.cannot_score()]
    distances = ((arm, distance(arm, candidate)) for arm in usable)
    measured = next(((arm, apart) for arm, apart in distances if apart), None)
    if measured is None:
        if not roles.references and not close:
            return None
        reasons = filter(None, map(roles.unusable, (candidate, *roles.references)))
        reason = next(reasons, "the arms scored different ids" if roles.references else "there is one arm")
        reason = "the run was cut short" if usable and view.cut else reason
        cause = "It needs two arms that score prompts with one tokenizer: use compare, or add --reference."
        status = Status.INCONCLUSIVE if close else Status.SKIPPED
        return Finding(CHECK, CANDIDATE, status, f"divergence not measured: {reason}", cause=cause)
    reference, apart = measured
    limit = view.options.max_divergence if close else apart.rounding
    low, high = positive_interval(apart.by_passage, 0.05 if close else view.alpha * _SHARE)
    figures: dict[str, float | str] = {"kl_nats": apart.mean, "low": low, "high": high, "limit": limit}
    figures["tokens"] = apart.tokens
    figures |= {"best_token_agreement": apart.same_best / apart.tokens, "against": reference.name}
    summary = (
        f"{apart.mean:.4f} nats a token from the {reference.name} ({low:.4f} to {high:.4f}, "
        f"{apart.tokens} tokens); {'the margin is' if close else 'rounding explains up to'} {limit:.4g}"
    )
    expected = f"a KL divergence of at most {limit:.4g} nats a token"
    if not close and apart.mean > limit and reference.cut_short and not reference.is_calibrated:
        return Finding(CHECK, CANDIDATE, Status.SKIPPED, f"the {reference.name}'s own noise was not measured")
    if low > limit:
        cause = _BEYOND_MARGIN if close else OTHER_MODEL.cause
        return Finding(CHECK, CANDIDATE, Status.FAIL, summary, figures, (), expected, cause)
    if (high if close else apart.mean) > limit:
        cause = _how_to_decide(reference, candidate, high)
        return Finding(CHECK, CANDIDATE, Status.INCONCLUSIVE, summary, figures, (), expected, cause)
    return Finding(CHECK, CANDIDATE, Status.PASS, summary, figures)


def _how_to_decide(reference: Stored, candidate: Stored, high: float) -> str:
    advice = (
        "The interval spans the limit, and the passages are fixed, so it cannot narrow. If a divergence of "
        f"up to {high:.4f} is acceptable, set --expect close and a --max-divergence above that."
    )
    # A server that takes a request for each token scores no prompt, which perplexity needs.
    if reference.scoring.one_request_a_token or candidate.scoring.one_request_a_token:
        return advice
    return f"{advice} For a second opinion on more text, run --probes perplexity."
