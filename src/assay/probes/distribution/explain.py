"""Words for what the winning bet says about the server, and the tokens that show it."""

import math
from typing import Any, NamedTuple

from assay.probes.distribution.stored import Scored
from assay.probes.distribution.trial import Trial
from assay.probes.framework.causes import guess
from assay.records import excerpt, share_text
from assay.stats.bets import Lean
from assay.stats.proportions import Effect


class Reading(NamedTuple):
    symptom: str  # a stable token; bets that one fault wins by turns share it
    what: str
    cause: str


_CONTEXT_TOKENS = 8
_TEMPERATURE = "Check that temperature is applied once, to the target's logits, on every path."
_ADDED = "Look for a penalty or a logit bias that the server adds."
_RANDOM = "Requests share random numbers, or the server adds a penalty or a logit bias."
_READINGS = {
    Lean.HOT: Reading("hot", "sampling is too hot", _TEMPERATURE),
    Lean.COLD: Reading(
        "cold", "sampling is too cold, or a filter is too tight", f"{_TEMPERATURE} Look for a default min-p."
    ),
    Lean.TOP: Reading(
        "top", "sampling leans to the best token", "The sampler often ignores the temperature."
    ),
    Lean.OFF_TOP: Reading(
        "off top",
        "the best token comes too seldom",
        "An approximate top-k loses it, or a penalty is applied.",
    ),
    Lean.STRAY: Reading(
        "stray",
        "tokens come that the filters should have removed",
        "The sampler or a top-k kernel sometimes picks a wrong token.",
    ),
    Lean.NGRAM: Reading("leans", "sampling leans to repeating earlier text", _ADDED),
    Lean.SIBLING: Reading("leans", "sampling leans to the sibling's choices", _ADDED),
    Lean.OFF_SIBLING: Reading("off sibling", "sampling leans away from the sibling's choices", _ADDED),
    Lean.REPEATED: Reading("leans", "a repeated choice has the wrong odds", _RANDOM),
    Lean.LEARNT: Reading("habits", "sampling has habits that the model lacks", _ADDED),
}
_VERIFIER = (
    "The verifier accepts drafts too readily, or redraws from the target instead of the residual. "
    "Check any acceptance threshold, and repeat with speculation off."
)
# Other words for a server that is known to speculate.
_UNDER_SPECULATION = {
    Lean.TOP: (
        _READINGS[Lean.TOP].what,
        "The verifier keeps the argmax whatever the temperature, or is lenient with a drafter that proposes "
        "its best token. Repeat with speculation off.",
    ),
    Lean.STRAY: (_READINGS[Lean.STRAY].what, f"{_READINGS[Lean.STRAY].cause} Or drafts skip the filters."),
    Lean.NGRAM: ("sampling leans to the n-gram drafter", _VERIFIER),
    Lean.SIBLING: ("sampling leans to the drafter", _VERIFIER),
    Lean.OFF_SIBLING: (
        "sampling leans away from the drafter",
        "The draft and the redraw share random numbers, or the drafter's probabilities are stale.",
    ),
    Lean.REPEATED: ("a repeated choice has the wrong odds, as if it leaned to a drafter", _VERIFIER),
    Lean.LEARNT: (
        "sampling has habits that the model lacks, as if it leaned to a drafter",
        f"{_VERIFIER} If it remains, look for a penalty or a logit bias that the server adds.",
    ),
}
OTHER_MODEL = Reading(
    "other model",
    "the tokens are another model's",
    guess("The weights or kernels differ by more than rounding. If that is intended, add --expect close."),
)


def drafts(trial: Trial) -> bool:
    """Only then may a cause name a drafter or a verifier."""
    return trial.subject.speculates or bool(trial.subject.drafted)


def reading(trial: Trial) -> Reading:
    """What is wrong, and a guess at the cause."""
    lean = trial.leading_lean()
    if lean in (Lean.FILTER, Lean.STRAY, Lean.HOT):
        for name, barred in trial.barred.items():
            if barred.is_ignored:
                omitter = "sampler or verifier" if drafts(trial) else "sampler"
                cause = guess(f"The server accepts {name}, and its {omitter} omits it.")
                return Reading(name, f"{name} is ignored", cause)
    if lean is Lean.FILTER:  # A nucleus that is only a little too wide is what heat gives.
        lean = Lean.HOT if trial.barred["top-p"].seen and not trial.barred["top-k"].seen else Lean.STRAY
    symptom, what, cause = _READINGS[lean]
    if drafts(trial):
        what, cause = _UNDER_SPECULATION.get(lean, (what, cause))
    return Reading(symptom, what, guess(cause))


def interval(effect: Effect) -> str:
    return f"95% interval {share_text(effect.low)} to {share_text(effect.high)}"


def how_often(effect: Effect) -> str:
    observed, expected = share_text(effect.observed), share_text(effect.expected)
    return f"{effect.what} came {observed} of the time ({interval(effect)}), where {expected} was expected"


def shown(scored: Scored, at: int, token: int | None = None) -> dict[str, Any]:
    """One token in its context, with the reference's untempered probabilities."""
    position, tokens = scored.positions[at], scored.text.tokens
    token = tokens[at] if token is None else token
    logprob, (best, best_logprob) = dict(position.listed).get(token, position.logprob), position.listed[0]

    def spelling(place: int, token: int) -> str:
        return scored.positions[place].spellings.get(token, f"<{token}>")

    return {
        "exchange": scored.text.reply.id,
        "position": at,
        "context": "".join(spelling(i, tokens[i]) for i in range(max(0, at - _CONTEXT_TOKENS), at)),
        "token": spelling(at, token),
        "probability": None if logprob is None else math.exp(min(logprob, 0)),
        "best": spelling(at, best),
        "best_probability": math.exp(min(best_logprob, 0)),
    }


def telling_tokens(trial: Trial, count: int) -> list[dict[str, Any]]:
    if trial.leading_lean() is not Lean.REPEATED:
        return [shown(trial.settled[reply], at) for reply, at in trial.telling_places(count)]
    return [
        shown(trial.settled[reply], at, token) | {"came": came, "draws": draws, "due": due}
        for (reply, at), (token, came, draws, due) in trial.telling_choices(count).items()
    ]


def quoted(token: dict[str, Any]) -> str:
    chance = "not in the top 20" if token["probability"] is None else f"p = {token['probability']:.2g}"
    if token["best"] != token["token"]:
        chance += f"; best {excerpt(token['best'], 24)}, p = {token['best_probability']:.2g}"
    place = f"after {excerpt(token['context'][-32:])}" if token["context"] else "first"
    if "draws" in token:
        times = f"{token['came']} times in {token['draws']}, where {token['due']:.0f} were due"
        return f"{place} came {excerpt(token['token'], 24)} {times}"
    return f"{place} came {excerpt(token['token'], 24)} ({chance})"
