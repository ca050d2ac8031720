"""The findings of the sampling test and of the greedy test."""

import math
from dataclasses import asdict
from typing import Any

from assay.probes.distribution import explain
from assay.probes.distribution.stored import SAMPLE
from assay.probes.distribution.trial import Trial
from assay.probes.framework.causes import guess
from assay.records import Finding, Status, share_text
from assay.stats.noise import MAX_NOISE
from assay.stats.proportions import Effect

SAMPLING = "distribution.sampling"
EXPECTED = "each token is drawn from the model's distribution after temperature, top-k and top-p"
SUSPECT = math.log(20)
_TRACE_POINTS = 100
_SHOWN_TOKENS = 5
_FEWEST_GREEDY_TOKENS = 40  # Fewer would often miss even a sampler that is wrong one time in twenty.
_MORE = "Give it more with --distribution-tokens or --thorough."
_NOISY = (
    "More tokens will not help against such noise, which a quantised KV cache often brings. Without "
    "--expect close, a steadier --reference decides it. With it, waive this if the sampler is unchanged."
)
_NOT_GREEDY = "The sampler adds a penalty or a bias that was not asked for, or decoding differs from prefill."
_NEAR_MISSES = "Or the verifier accepts near misses at temperature 0: repeat with speculation off."


def sampling(trial: Trial) -> Finding:
    ledger, arm = trial.ledger, trial.subject.name
    figures = _figures(trial)
    if trial.flagged:
        symptom, what, cause = explain.reading(trial)
        tokens = explain.telling_tokens(trial, _SHOWN_TOKENS)
        odds = f"evidence {_odds(ledger.log_evidence)} to 1 after {ledger.tokens:,} tokens"
        effect = trial.tallies.effect(trial.leading_lean())
        clauses = [odds, *map(explain.quoted, tokens[:2])]
        if effect:
            clauses.insert(0, explain.how_often(effect))
            figures["effect"] = asdict(effect)
        summary = f"{what}: {'; '.join(clauses)}"
        exchanges = tuple(dict.fromkeys(token["exchange"] for token in tokens))
        figures |= {"reading": what, "symptom": symptom, "examples": tokens}
        return Finding(SAMPLING, arm, Status.FAIL, summary, figures, exchanges, EXPECTED, cause)
    doubt, untested = _doubt(trial), _untested(trial)
    if untested and trial.cut_short and not doubt:
        return Finding(SAMPLING, arm, Status.SKIPPED, untested[0], figures)
    doubt = doubt or untested
    if doubt:
        reply = trial.subject.view.reply(trial.broken[0]) if trial.broken else None
        exchanges = (reply.id,) if reply else ()
        figures["needs_more_tokens"] = doubt[1] is _MORE
        return Finding(SAMPLING, arm, Status.INCONCLUSIVE, doubt[0], figures, exchanges, EXPECTED, doubt[1])
    seen, unseen = trial.would_see(), _not_covered(trial)
    drafter, factor = ("the sibling", "sibling_leniency") if trial.sibling else ("n-gram", "ngram_leniency")
    summary = (
        f"{_counted(trial, ledger.tokens)} tokens fit {_scorer(trial)}; would see temperature off by "
        f"{share_text(seen['temperature'])} or {drafter} drafts accepted {seen[factor]:.2f}x too often; "
        f"not {unseen[0]}"
    )
    return Finding(SAMPLING, arm, Status.PASS, summary, figures | {"would_see": seen, "not_covered": unseen})


def _odds(log_evidence: float) -> str:
    return f"{math.exp(log_evidence):,.0f}" if log_evidence < 14 else f"10^{log_evidence / math.log(10):.0f}"


def _counted(trial: Trial, tokens: int) -> str:
    return f"the run was cut short, and only {tokens:,}" if trial.cut_short else f"{tokens:,}"


def _scorer(trial: Trial) -> str:
    return "the server's own prefill" if trial.scorer is trial.subject else f"the {trial.scorer.name}"


def _figures(trial: Trial) -> dict[str, Any]:
    def log10(natural: float) -> float:
        return round(natural / math.log(10), 3)

    return {
        "tokens": trial.ledger.tokens,
        "replies_lost": len(trial.subject.lost(SAMPLE)),
        "scored_by": trial.scorer.name,
        "sibling": trial.sibling is not None,
        "drafting_ran": trial.subject.drafted,
        "drill_draws": trial.ledger.draws,
        "log10_evidence": log10(trial.ledger.log_evidence),
        "log10_threshold": log10(-math.log(trial.alpha)),
        "trace": [[tokens, log10(evidence)] for tokens, evidence in trial.trace(_TRACE_POINTS)],
        "log10_evidence_by_bet": {lean.value: log10(value) for lean, value in trial.ledger.by_lean().items()},
        "noise_measured": trial.scorer.noise.measured,
        "noise_allowed": trial.noise,
    }


def _doubt(trial: Trial) -> tuple[str, str] | None:
    """Why a test that found nothing has not shown that there is nothing."""
    ledger = trial.ledger
    if trial.broken:
        return f"stopped after {ledger.tokens:,} tokens: {trial.broken[1]}", "Read that server's log."
    if trial.noise > MAX_NOISE:
        noise = f"{trial.noise:.2f} nats (limit {MAX_NOISE})"
        return f"the {trial.scorer.name} disagrees with itself by {noise}, which could hide a fault", _NOISY
    if ledger.log_evidence > SUSPECT:
        odds = f"evidence {_odds(ledger.log_evidence)} to 1 of the {1 / trial.alpha:,.0f} needed"
        return f"perhaps {explain.reading(trial).what}: {odds}, after {ledger.tokens:,} tokens", _MORE
    return None


def _untested(trial: Trial) -> tuple[str, str] | None:
    """Why the tokens could not have shown a fault."""
    tokens = trial.ledger.tokens
    if not trial.sees_gross_faults:
        return (
            f"{tokens:,} tokens left the model too little choice to show even a gross fault",
            _MORE,
        )
    if trial.subject.drafted is False and trial.subject.speculates:
        cause = guess("The server drafts nothing for sampled requests. Check its drafter's settings.")
        return "speculation is on, but no draft was verified, so the verifier went untested", cause
    return None


def _not_covered(trial: Trial) -> list[str]:
    unseen = ["faults only in long contexts, large batches, grammars or penalties", "shifts under about 2%"]
    if trial.scorer is trial.subject:
        unseen.insert(0, "a fault that prefill shares, such as wrong weights")
    if trial.sibling is None:
        unseen.insert(0, "a mild lean to an unseen drafter")
    return unseen


def greedy(trial: Trial) -> Finding:
    check, arm = "distribution.greedy", trial.subject.name
    expected = "at temperature 0 each token is the model's best, or within rounding of it"
    replies, problems = trial.greedy_replies()
    found = trial.shortfalls(replies)
    places = [(scored, at) for scored in replies for at in range(len(scored.positions))]
    tokens = [explain.shown(*places[at]) for at in found.beyond[:_SHOWN_TOKENS]]
    figures: dict[str, Any] = {
        "tokens": len(places),
        "gap_nats": found.gap,
        "beyond_gap": len(found.beyond),
        "examples": tokens,
    }
    figures["largest_shortfall_nats"] = float(found.nats.max()) if places else None
    # Samples are drawn only once the noise has been measured. Without it, no miss can be told from rounding.
    noise_is_known = not trial.cut_short or bool(trial.subject.keys(SAMPLE))
    if found.wrong and noise_is_known:
        what = f"tokens over {found.gap:.2f} nats under the best"
        effect = Effect.counted(what, len(found.beyond), len(places), expected=0.0)
        summary = (
            f"greedy tokens are not the best: {len(found.beyond)} of {len(places)} lie over {found.gap:.2f} "
            f"nats under it ({explain.interval(effect)}); {'; '.join(map(explain.quoted, tokens[:2]))}"
        )
        cause = guess(f"{_NOT_GREEDY} {_NEAR_MISSES}" if explain.drafts(trial) else _NOT_GREEDY)
        figures |= {"symptom": "not best", "effect": asdict(effect)}
        exchanges = tuple(dict.fromkeys(token["exchange"] for token in tokens))
        return Finding(check, arm, Status.FAIL, summary, figures, exchanges, expected, cause)
    count = _counted(trial, len(places))
    if trial.cut_short and not problems and (found.beyond or len(places) < _FEWEST_GREEDY_TOKENS):
        return Finding(check, arm, Status.SKIPPED, f"{count} tokens were tested", figures)
    if problems or not replies:
        problem, cause = problems[0] if problems else "no replies", "Read the server's log."
        return Finding(check, arm, Status.INCONCLUSIVE, problem, figures, (), expected, cause)
    if trial.noise > MAX_NOISE:
        summary = f"noise widens the gap to {found.gap:.1f} nats, which would excuse a wrong token"
        return Finding(check, arm, Status.INCONCLUSIVE, summary, figures, (), expected, _NOISY)
    lone = ", bar one that a longer look did not confirm" if found.beyond else ""
    summary = f"{count} greedy tokens lie within {found.gap:.2f} nats of the best by {_scorer(trial)}{lone}"
    return Finding(check, arm, Status.PASS, summary, figures)
