"""Oracles of whether all that a request holds gets to the model. They need no skill from it."""

from dataclasses import replace

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Skipped, Wrong
from assay.oracles.equivalence import whole_text
from assay.oracles.near_ties import probability
from assay.probes.fuzz.answers import known_answer
from assay.probes.fuzz.playing import Oracle, Playing
from assay.records import Ask, Kind, Reply
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.dimensions import COPY, RECALL

REACH = Check(
    "fuzz.reach",
    "whatever a request holds reaches the prompt, or is refused",
    "The server or its chat template leaves out this role, form of content or text, and says nothing.",
)
SEEN = Check(
    "fuzz.seen",
    "text that is in the prompt has an effect on the model",
    "An attention mask or a cache hides part of the prompt from the model.",
)
_RANKED, _SCORED_TOKENS = 5, 4
_LAST_WORDS = 2  # of a phrase, which follow its awkward text


def _shortened(ask: Ask, tokens: int) -> Ask:
    return ask.but(max_tokens=tokens, max_completion_tokens=None, min_tokens=None, choices=1, stream=False)


def _reaches(playing: Playing, text: str, where: str, symptom: str, *, at_the_end: bool = False) -> Outcome:
    reply = playing.reply
    if text in whole_text(reply) or text in (reply.prompt_text or ""):
        return RIGHT
    if reply.prompt_text:
        return Wrong(f"the text {where} is not in the prompt", symptom)
    tokens = reply.usage.prompt_tokens
    if not tokens:
        return Skipped("the server shows neither its prompt nor the length of it")

    def padded(draft: Draft) -> Ask:
        return _shortened(replace(draft, padded=not at_the_end, padded_end=at_the_end).ask, 1)

    longer = playing.other("padded-end" if at_the_end else "padded", padded, Kind.CONTROL)
    if not longer.ok:
        return Skipped(longer.failure)
    if longer.usage.prompt_tokens == tokens:
        return Wrong(f"more text {where} leaves the prompt at {tokens} tokens", symptom)
    return RIGHT


def reaches_prompt(playing: Playing) -> Outcome:
    case, tags = playing.case, playing.reply.tags
    outcome: Outcome = NOT_APPLICABLE
    if "string" in case and playing.task == COPY:
        last_words = " ".join(tags["answer"].split(" ")[-_LAST_WORDS:])
        where = f"after the string '{case['string']}'"
        outcome = _reaches(playing, last_words, where, "string", at_the_end=True)
    if isinstance(outcome, Wrong) or tags["code"] is None or not {"place", "form"} & case.keys():
        return outcome
    place = case.get("place", "user")
    return _reaches(playing, tags["code"], f"at the place '{place}'", place)


def _is_scored(reply: Reply) -> bool:
    """Scores that are taken after a filter list one token, whatever the prompt."""
    return any(sum(probability(value) > 0 for _, value in entry.top) > 1 for entry in reply.logprobs or ())


def _code_has_no_effect(playing: Playing, *, in_question: bool) -> bool | None:
    """Any change to what a model reads moves its logprobs, if only in their last digits. None: not known."""

    def scored(other_code: bool) -> Reply:
        def ask_of(draft: Draft) -> Ask:
            case = {name: value for name, value in draft.control.case.items() if name != "place"}
            moved = replace(draft, case=case) if in_question else draft.control
            return _shortened(replace(moved, other_code=other_code).ask, _SCORED_TOKENS).but(logprobs=_RANKED)

        return playing.other(f"scored{in_question:d}{other_code:d}", ask_of, Kind.CONTROL)

    own = scored(other_code=False)
    return own.logprobs == scored(other_code=True).logprobs if own.ok and _is_scored(own) else None


def is_seen(playing: Playing) -> Outcome:
    """Tells a model that cannot recall a code from one that is not shown it."""
    if playing.task != RECALL or "place" not in playing.case or not playing.is_greedy:
        return NOT_APPLICABLE
    outcome = known_answer(playing, playing.reply)
    if not isinstance(outcome, Wrong):
        return outcome
    if isinstance(reaches_prompt(playing), Wrong):
        return NOT_APPLICABLE
    no_effect = _code_has_no_effect(playing, in_question=False)
    if no_effect is None:
        return Skipped("the server gives no logprobs to tell by")
    problem = f"another code at the place '{playing.case['place']}' leaves every logprob as it was"
    return Wrong(problem) if no_effect else RIGHT


def _is_out_of_sight(playing: Playing) -> bool:
    """The control has the same text before the question, in its own turn: a model may see only so far."""
    return _code_has_no_effect(playing, in_question=True) is not False


ORACLES = (Oracle(REACH, reaches_prompt), Oracle(SEEN, is_seen, _is_out_of_sight))
