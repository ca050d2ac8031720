"""The findings of the sampling test and of the greedy test."""

import math
from typing import Any

from assay.probes.distribution import explain
from assay.probes.distribution.stored import GREEDY, SAMPLE
from assay.probes.distribution.trial import Scored, Trial, read_scored, shortfalls
from assay.probes.framework.causes import guess
from assay.records import Finding, Status, share_text
from assay.stats.bets import HOTTER, LENIENCY, Lean
from assay.stats.noise import MAX_NOISE

SAMPLING = "distribution.sampling"
EXPECTED = "each token is drawn from the model's distribution after temperature, top-k and top-p"
SUSPECT = math.log(20)
_TRACE_POINTS = 100
_SHOWN_TOKENS = 5
_MORE = "Give it more with --distribution-tokens or --thorough."
_NOISY = guess("The decode kernel or the KV cache is imprecise. Give a steadier --reference.")
_NOT_GREEDY = "The sampler adds a penalty or a bias that was not asked for, or decoding differs from prefill."
_NEAR_MISSES = "Or the verifier accepts near misses at temperature 0: repeat with speculation off."


def sampling(trial: Trial) -> Finding:
    ledger, arm = trial.ledger, trial.subject.name
    figures = _figures(trial)
    if trial.flagged:
        symptom, what, cause = explain.reading(trial)
        tokens = trial.telling_tokens(_SHOWN_TOKENS)
        odds = f"evidence {_odds(ledger.log_evidence)} to 1 after {ledger.tokens:,} tokens"
        summary = f"{what}: {odds}; {'; '.join(map(explain.quoted, tokens[:2]))}"
        exchanges = tuple(dict.fromkeys(token["exchange"] for token in tokens))
        figures |= {"reading": what, "symptom": symptom, "examples": tokens}
        return Finding(SAMPLING, arm, Status.FAIL, summary, figures, exchanges, EXPECTED, cause)
    if doubt := _doubt(trial):
        reply = trial.broken and trial.subject.view.reply(trial.broken[0])
        exchanges = (reply.id,) if reply else ()
        figures["needs_more_tokens"] = doubt[1] is _MORE
        return Finding(SAMPLING, arm, Status.INCONCLUSIVE, doubt[0], figures, exchanges, EXPECTED, doubt[1])
    seen, unseen = _would_see(trial), _not_covered(trial)
    drafter, factor = ("the sibling", "sibling_leniency") if trial.sibling else ("n-gram", "ngram_leniency")
    summary = (
        f"{ledger.tokens:,} tokens fit {_scorer(trial)}; would see temperature off by "
        f"{share_text(seen['temperature'])} or {drafter} drafts accepted {seen[factor]:.2f}x too often; "
        f"not {unseen[0]}"
    )
    return Finding(SAMPLING, arm, Status.PASS, summary, figures | {"would_see": seen, "not_covered": unseen})


def _odds(log_evidence: float) -> str:
    return f"{math.exp(log_evidence):,.0f}" if log_evidence < 14 else f"10^{log_evidence / math.log(10):.0f}"


def _scorer(trial: Trial) -> str:
    return "the server's own prefill" if trial.scorer is trial.subject else f"the {trial.scorer.name}"


def _figures(trial: Trial) -> dict[str, Any]:
    def log10(natural: float) -> float:
        return round(natural / math.log(10), 3)

    width = trial.ledger.tokens / _TRACE_POINTS or 1
    thinned = {math.ceil(point[0] / width): point for point in trial.trace}.values()
    return {
        "tokens": trial.ledger.tokens,
        "replies_lost": len(trial.subject.lost(SAMPLE)),
        "scored_by": trial.scorer.name,
        "sibling": trial.sibling is not None,
        "drafting_ran": trial.subject.drafted,
        "drill_draws": sum(drill.draws for drill in trial.ledger.drills),
        "log10_evidence": log10(trial.ledger.log_evidence),
        "log10_threshold": log10(-math.log(trial.alpha)),
        "trace": [[tokens, log10(evidence)] for tokens, evidence in thinned],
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
    if min(ledger.reach(lean, trial.alpha) for lean in (Lean.COLD, Lean.NGRAM)) > 1:
        return f"{ledger.tokens:,} tokens left the model too little choice to show even a gross fault", _MORE
    if trial.subject.drafted is False and trial.subject.speculates:
        cause = guess("The server drafts nothing for sampled requests. Check its drafter's settings.")
        return "speculation is on, but no draft was verified, so the verifier went untested", cause
    return None


def _would_see(trial: Trial) -> dict[str, float]:
    def reach(lean: Lean) -> float:
        return trial.ledger.reach(lean, trial.alpha)

    seen = {
        "temperature": reach(Lean.COLD) * (HOTTER - 1),
        "ngram_leniency": 1 + reach(Lean.NGRAM) * (LENIENCY - 1),
    }
    return seen | ({"sibling_leniency": 1 + reach(Lean.SIBLING) * (LENIENCY - 1)} if trial.sibling else {})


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
    read = [read_scored(trial.subject, trial.scorer, key) for key in trial.subject.keys(GREEDY)]
    replies = [scored for scored in read if isinstance(scored, Scored)]
    found = shortfalls(replies, trial.noise)
    places = [(scored, at) for scored in replies for at in range(len(scored.positions))]
    tokens = [places[at][0].shown(places[at][1]) for at in found.beyond[:_SHOWN_TOKENS]]
    figures = {
        "tokens": len(places),
        "gap_nats": found.gap,
        "beyond_gap": len(found.beyond),
        "examples": tokens,
    }
    figures["largest_shortfall_nats"] = float(found.nats.max()) if places else None
    if found.wrong:
        summary = (
            f"greedy tokens are not the best: {len(found.beyond)} of {len(places)} lie over {found.gap:.2f} "
            f"nats under it; {'; '.join(map(explain.quoted, tokens[:2]))}"
        )
        cause = guess(f"{_NOT_GREEDY} {_NEAR_MISSES}" if explain.drafts(trial) else _NOT_GREEDY)
        figures["symptom"] = "not best"
        exchanges = tuple(dict.fromkeys(token["exchange"] for token in tokens))
        return Finding(check, arm, Status.FAIL, summary, figures, exchanges, expected, cause)
    if problem := next((entry for entry in read if isinstance(entry, str)), None if read else "no replies"):
        return Finding(
            check, arm, Status.INCONCLUSIVE, problem, figures, (), expected, "Read the server's log."
        )
    if trial.noise > MAX_NOISE:
        summary = f"noise widens the gap to {found.gap:.1f} nats, which would excuse a wrong token"
        return Finding(check, arm, Status.INCONCLUSIVE, summary, figures, (), expected, _NOISY)
    lone = ", bar one that a longer look did not confirm" if found.beyond else ""
    summary = (
        f"{len(places)} greedy tokens lie within {found.gap:.2f} nats of the best by {_scorer(trial)}{lone}"
    )
    return Finding(check, arm, Status.PASS, summary, figures)
