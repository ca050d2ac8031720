"""What logprobs and a ban promise of any reply."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Wrong, rule
from assay.oracles.logprobs import impossible_entry, misspelt, plain_logprobs_fault, plain_text
from assay.oracles.near_ties import token_bytes
from assay.records import Ending, Reply

BAN = -100  # the API's lowest logit_bias
LOGPROBS = Check(
    "sampling.logprobs",
    "logprobs are real at every position and line up with the text",
    "Scores are taken from the wrong row, or entries are not trimmed with the text. Anything that reads "
    "logprobs (evaluation, RL, confidence scores) is misled.",
    speculation_cause="Speculated tokens may get no real scores: retry with speculation off.",
)
HELD_BACK = Check(
    "sampling.logprobs_held_back",
    "text that is held back for a stop string keeps one logprob a token",
    "The server merges or drops the entries of tokens that might begin a stop string. "
    "Do not combine `stop` with logprobs that you add up.",
    Blame.EXTENSION,
)
OFFERED = Check(
    "sampling.logprobs_offered",
    "a request for logprobs is honoured or refused",
    "The server accepts `logprobs` and returns none.",
    Blame.EXTENSION,
)
BIAS = Check(
    "sampling.logit_bias",
    "logit_bias forces and bans a token at every position",
    "The bias is accepted and never applied.",
    speculation_cause="Or it is skipped for speculated tokens: retry with speculation off.",
)


def _all_sampled(reply: Reply) -> bool:
    """No token can have come from the prompt, a grammar or a reasoning budget."""
    ask = reply.ask
    forced = ask.is_constrained or ask.tools or ask.thinking_budget is not None
    return not (forced or ask.echo or ask.has_unknown_fields)


def _is_plain(reply: Reply) -> bool:
    """Its text holds every token, and no penalty or ban on ending moved them."""
    ask, entries = reply.ask, reply.logprobs or ()
    pieces = map(token_bytes, entries[:-1] if reply.ending is Ending.STOP else entries)
    # A special token, or part of a character, has an entry and may have no text.
    may_lack_text = any(not piece.isascii() or piece.startswith((b"<", b"[")) for piece in pieces)
    steered = ask.adds_to_answer or ask.repetition_penalty not in (None, 1)
    return ask.is_chat and bool(plain_text(reply)) and not (may_lack_text or steered)


@rule(LOGPROBS)
def logprobs_real(reply: Reply) -> Outcome:
    if reply.ask.logprobs is None or not reply.logprobs or not _all_sampled(reply):
        return NOT_APPLICABLE
    return plain_logprobs_fault(reply) if _is_plain(reply) else impossible_entry(reply)


@rule(HELD_BACK)
def held_back_text_scored(reply: Reply) -> Outcome:
    if not (reply.ask.stop and reply.logprobs and _all_sampled(reply) and _is_plain(reply)):
        return NOT_APPLICABLE
    return misspelt(reply)


@rule(OFFERED)
def logprobs_given(reply: Reply) -> Outcome:
    if reply.ask.logprobs is None or not reply.answer:
        return NOT_APPLICABLE
    return RIGHT if reply.logprobs else Wrong("logprobs is accepted and ignored")


@rule(BIAS)
def no_banned_token(reply: Reply) -> Outcome:
    banned = {token for token, bias in reply.ask.logit_bias.items() if bias <= BAN}
    # A server may close reasoning by force, and add the end-of-text token to the ids by itself.
    if not banned or not reply.token_ids or reply.reasoning or not _all_sampled(reply):
        return NOT_APPLICABLE
    drawn = reply.token_ids if reply.ending is Ending.LIMIT else reply.token_ids[:-1]
    used = [token for token in drawn if token in banned]
    return (
        Wrong(f"token {used[0]} was banned with logit_bias, and came", "banning a token/") if used else RIGHT
    )
