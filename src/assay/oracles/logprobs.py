"""Whether a reply's logprobs are real, and line up with its text."""

import math
from itertools import accumulate

from assay.oracles.checks import RIGHT, Wrong
from assay.oracles.near_ties import probability, token_bytes
from assay.records import Ending, Logprob, Reply, excerpt

_ROUNDING = 0.02  # Some servers send logprobs in half precision.
_NEAR_TIE_NATS = 0.25  # The scores that are shown may be rounded otherwise than those that were ranked.
_MASKED = -9000  # servers write -9999 for a token that a filter removed
# The ways of failing. The last comes last, as one default setting causes it and it must hide no other.
PLACEHOLDER, IMPOSSIBLE, MISALIGNED, NOT_BEST = "placeholder", "impossible", "misaligned", "not best"


def plain_logprobs_fault(reply: Reply) -> Wrong | None:
    """For a reply whose tokens nothing forced, and whose text is all that the model wrote."""
    ask = reply.ask
    steered = ask.frequency_penalty or ask.presence_penalty or ask.logit_bias
    fault = impossible_entry(reply) or _mixed_with_placeholders(reply) or _surplus(reply)
    if not fault and not ask.stop:
        fault = misspelt(reply)
    if not fault and ask.is_greedy and not steered:
        fault = _first_of(reply, [_not_best(entry) for entry in reply.logprobs or ()], NOT_BEST)
    return fault


def impossible_entry(reply: Reply) -> Wrong | None:
    """What no sampler can give, whatever steered it."""
    entries, wanted = reply.logprobs or (), max(reply.ask.logprobs or 0, 0)
    unlisted = [_unlisted(entry, wanted) for entry in entries]
    # The completions route lists tokens by their text, so one may hide another.
    impossible = [_impossible(entry, wanted, lists_all=reply.ask.is_chat) for entry in entries]
    return _first_of(reply, unlisted, PLACEHOLDER) or _first_of(reply, impossible, IMPOSSIBLE)


def _first_of(reply: Reply, problems: list[str | None], symptom: str) -> Wrong | None:
    for place, (entry, problem) in enumerate(zip(reply.logprobs or (), problems, strict=True), 1):
        if problem:
            share = f"{sum(map(bool, problems))} of {len(problems)} entries are wrong"
            return Wrong(f"token {place} ({entry.token!r}) {problem}; {share}", symptom)
    return RIGHT


def _unlisted(entry: Logprob, wanted: int) -> str | None:
    placeholder = "a placeholder logprob of 0 and " if entry.logprob == 0 else ""
    return f"has {placeholder}none of the {wanted} top_logprobs asked" if wanted and not entry.top else None


def _impossible(entry: Logprob, wanted: int, lists_all: bool) -> str | None:
    value, top = entry.logprob, [value for _, value in entry.top]
    if value is None or math.isnan(value) or value > _ROUNDING:
        return f"has the logprob {value}"
    if wanted and len(top) > wanted + 1:
        return f"has {len(top)} top_logprobs, for {wanted} asked"
    if (mass := sum(map(probability, top))) > 1 + _ROUNDING:
        return f"has top_logprobs whose probabilities add up to {mass:.2f}"
    is_listed = any(abs(other - value) <= _ROUNDING for other in top)
    if lists_all and top and value > min(top) and not is_listed:
        return f"has the logprob {value:.3f}, which its top_logprobs should list and do not"
    return None


def _not_best(entry: Logprob) -> str | None:
    best = max((value for _, value in entry.top), default=_MASKED)
    if _MASKED < (entry.logprob or 0) < best - _NEAR_TIE_NATS:
        return f"was taken at temperature 0 with the logprob {entry.logprob:.2f}, beside one of {best:.2f}"
    return None


def certain_entries(reply: Reply, least_share: float = 0) -> Wrong | None:
    """Tokens that are certain and list only themselves, as is right only for scores taken after a filter."""
    entries = reply.logprobs or ()
    alone = sum(entry.logprob == 0 and len(entry.top) == 1 for entry in entries)
    if alone < max(2, least_share * len(entries)) or (reply.ask.logprobs or 0) < 2 or reply.ask.logit_bias:
        return RIGHT
    problem = f"{alone} of {len(entries)} entries have a placeholder logprob of 0, and list no other token"
    return Wrong(problem, PLACEHOLDER)


def _mixed_with_placeholders(reply: Reply) -> Wrong | None:
    unfiltered = any(sum(value > _MASKED for _, value in entry.top) > 1 for entry in reply.logprobs or ())
    return certain_entries(reply) if unfiltered and reply.ask.is_greedy and not reply.ask.filters else RIGHT


def plain_text(reply: Reply) -> bytes:
    """Without white space. Empty where servers differ on what gets an entry: markup, parts of a character."""
    plain = not reply.reasoning and not reply.tool_calls and reply.content.isascii()
    return "".join(reply.content.split()).encode() if plain else b""


def raw_text(reply: Reply) -> str | None:
    """What the model wrote in a chat, before any parser. None unless every token has its entry."""
    entries, ask = reply.logprobs, reply.ask
    if not (entries and ask.turns) or ask.has_unknown_fields or len(entries) != reply.usage.completion_tokens:
        return None
    return b"".join(map(token_bytes, entries)).decode(errors="replace")


def _pieces(reply: Reply) -> list[bytes]:
    """Without white space, which servers trim from the text and write in several ways."""
    pieces = [token_bytes(entry) for entry in reply.logprobs or ()]
    for space in "ĠĊ▁":
        pieces = [piece.replace(space.encode(), b"") for piece in pieces]
    return [b"".join(piece.split()) for piece in pieces]


def misspelt(reply: Reply) -> Wrong | None:
    entries, text = reply.logprobs or (), plain_text(reply)
    if text not in b"".join(_pieces(reply)):
        scored = excerpt(b"".join(map(token_bytes, entries)).decode(errors="replace"))
        return Wrong(f"the logprobs spell {scored}, and the text is {excerpt(reply.content)}", MISALIGNED)
    for place, entry in enumerate(entries if text else (), 1):
        same = [token for token, value in entry.top if value == entry.logprob]
        # A token that ties with the last one listed may itself be left off the list.
        if len(same) != 1 or entry.logprob == min(value for _, value in entry.top):
            continue
        if same[0] not in ("", entry.token) and (entry.token + same[0]).isascii():
            return Wrong(f"token {place} is named {entry.token!r}, with {same[0]!r}'s logprob", MISALIGNED)
    return RIGHT


def _surplus(reply: Reply) -> Wrong | None:
    """The stop string's own tokens and an end-of-text token may have entries. Nothing after them may."""
    pieces, counted, text = _pieces(reply), reply.usage.completion_tokens, plain_text(reply)
    if counted is not None and len(pieces) > counted:
        return Wrong(f"{len(pieces)} logprobs for {counted} tokens", MISALIGNED)
    start = b"".join(pieces).find(text)
    if not text or start < 0:
        return RIGHT
    end = start + len(text) + max(map(len, reply.ask.stop), default=0)
    starts = accumulate(map(len, pieces), initial=0)
    extra = sum(bool(piece) for piece, at in zip(pieces, starts, strict=False) if at >= end)
    if extra > (1 if reply.ending is Ending.STOP else 0):
        return Wrong(f"{extra} logprobs remain for tokens past the end of the text", MISALIGNED)
    return RIGHT
