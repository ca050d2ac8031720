"""Asks for logprobs where they go wrong. One breach is a fault, since the rules hold for any model."""

from collections.abc import Iterator

from assay.oracles.checks import Skipped, observed
from assay.oracles.logprobs import NOT_BEST, certain_entries, misspelt, plain_logprobs_fault, plain_text
from assay.oracles.rules.sampling import LOGPROBS, logprobs_given
from assay.probes.framework import ArmView, Observation
from assay.probes.framework.causes import guess, speculates
from assay.probes.sampling.experiment import OFFERED_KEY, Sender, story
from assay.probes.sampling.stray import dictation

_TOKENS = 24
_WORDS_BEFORE_A_STOP = 6  # so that a drafter has taken up the copy
_TOO_CERTAIN_SHARE = 0.9  # No model is that sure of a hot story, whenever its scores are taken.
_UNASKED_PENALTY = (
    "The sampler applies something that was not asked for, such as a repetition penalty, and the logprobs "
    "are those from before it."
)
_LENIENT_VERIFIER = "Or the verifier accepts near misses: retry with speculation off."


async def send(sender: Sender) -> None:
    """Copied text is what drafters predict best, so it puts stops and limits inside accepted drafts."""
    first = await sender.scored(OFFERED_KEY, story(0), _TOKENS, 3, temperature=1.0, top_p=0.9, stream=False)
    if not first.logprobs:
        return
    for number in range(8 if sender.session.settings.thorough else 2):
        key, stream = f"logprobs/{number}", bool(number % 2)
        prompt, _ = dictation(sender.session.seed("logprobs", number), 3)
        words = (await sender.scored(key, prompt, _TOKENS, 3, stream=stream)).answer.split()
        places = range(_WORDS_BEFORE_A_STOP, len(words))
        stops = [words[place] for place in places if words[place] not in " ".join(words[:place])]
        for stop in stops[:2]:
            await sender.scored(f"{key}/{stop}", prompt, 2 * _TOKENS, 3, stop=(stop,), stream=stream)


def _why_not_best(arm: ArmView) -> str:
    causes = [_UNASKED_PENALTY, arm.dialect.default_penalty_advice]
    if speculates(arm):
        causes.append(_LENIENT_VERIFIER)
    return guess(" ".join(filter(None, causes)))


def claim(arm: ArmView) -> str:
    """Entries are held against the text only where it is plain."""
    if any(reply.ok and reply.logprobs and plain_text(reply) for reply in arm.replies()):
        return LOGPROBS.expected
    return "logprobs are real at every position"


def observe(arm: ArmView) -> Iterator[Observation]:
    """Every reply of this probe that asked for logprobs, the copies first. All its asks are plain."""
    first = arm.reply(OFFERED_KEY)
    for reply in sorted(arm.replies(), key=lambda reply: not reply.key.startswith("logprobs/")):
        if reply.ask.logprobs is None:
            continue
        if not reply.ok or not (reply.logprobs or (first and first.logprobs)):
            yield observed(reply, Skipped(reply.failure or "the server returns no logprobs"))
        elif reply.logprobs or not reply.reasoning:
            fault = plain_logprobs_fault(reply)
            if reply.key.startswith("hot/"):
                fault = certain_entries(reply, _TOO_CERTAIN_SHARE) or fault
            if fault and fault.symptom == NOT_BEST:
                fault.cause = _why_not_best(arm)
            yield observed(reply, fault)


def around_stops(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("logprobs/"):
        if reply.ok and reply.ask.stop and plain_text(reply):
            yield observed(reply, misspelt(reply))


def offered(arm: ArmView) -> Iterator[Observation]:
    return (observed(reply, logprobs_given(reply)) for reply in arm.replies(OFFERED_KEY))
