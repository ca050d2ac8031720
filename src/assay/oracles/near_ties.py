"""Where two replies that should agree diverge, and whether at a near tie, which correct kernels flip."""

import math
from typing import NamedTuple

from assay.oracles.checks import RIGHT, Wrong
from assay.oracles.equivalence import quote_difference, shared_length, trimmed, whole_text
from assay.records import Ending, Logprob, Reply

_LONGEST_WORD = 12  # characters; how far before the first differing one the tokens may have diverged
_CLEAR_LEAD_NATS = 1.5  # odds of 4.5 to 1; wide, because quantised kernels round coarsely


class Divergence(NamedTuple):
    at: int  # characters that the replies share
    lead: float | None  # the probability of the reference's best token less the other's; None if not given
    odds: float | None  # the same lead, in nats
    quoted: str


def probability(logprob: float) -> float:
    return math.exp(min(logprob, 0.0))


def token_bytes(entry: Logprob) -> bytes:
    return entry.token.encode(errors="replace") if entry.utf8 is None else entry.utf8


def divergence(reference: Reply, other: Reply) -> Divergence | None:
    """None if they agree as far as both were allowed to go."""
    first, second = reference.text.strip(), other.text.strip()
    at = shared_length(first, second)
    shorter = reference if len(first) < len(second) else other
    if first == second or (at == min(len(first), len(second)) and shorter.ending is Ending.LIMIT):
        return None
    quoted = quote_difference(second, first)
    rest = second.encode(errors="replace")
    margins = [_margin(entry, rest, place) for entry, place in _entries_at(reference, first, at)]
    known = [margin for margin in margins if margin]
    if not known or len(known) < len(margins):
        return Divergence(at, None, None, quoted)
    lead = min(probability(best) - probability(taken) for best, taken in known)
    return Divergence(at, lead, min(best - taken for best, taken in known), quoted)


def difference(reply: Reply, control: Reply) -> Wrong | None:
    """Only a suspicion: `diverges_clearly` says whether rounding explains it."""
    got, wanted = trimmed(whole_text(reply)), trimmed(whole_text(control))
    one_is_cut_sooner = reply.ask.token_limit != control.ask.token_limit and not divergence(control, reply)
    if got == wanted or (one_is_cut_sooner and not reply.tool_calls and not control.tool_calls):
        return RIGHT
    return Wrong(f"the reply is {quote_difference(got, wanted)}")


def diverges_clearly(reference: Reply, other: Reply, *, dictated: bool) -> bool:
    """At no near tie. Where the reference has no logprobs to show that, only dictated text is certain."""
    diverged = divergence(reference, other)
    if diverged is None:
        return False
    return dictated if diverged.odds is None else diverged.odds > _CLEAR_LEAD_NATS


def _margin(entry: Logprob, other: bytes, place: int) -> tuple[float, float] | None:
    """The logprobs of the best token, and of the likeliest one that `other` may have taken at `place`."""
    ranked = sorted(entry.top, key=lambda pair: -pair[1])
    if len(ranked) < 2:
        return None
    ahead = other[max(place, 0) :]

    def fits(token: str) -> bool:
        piece = (token.lstrip() if place <= 0 else token).encode(errors="replace")
        unreadable = not ahead.strip() or not (piece.isascii() or ahead[:2].isascii())
        return unreadable or ahead.startswith(piece) or piece.startswith(ahead)

    return ranked[0][1], next((value for token, value in ranked[1:] if fits(token)), ranked[-1][1])


def _entries_at(reference: Reply, text: str, at: int) -> list[tuple[Logprob, int]]:
    """Where tokens may have diverged, by offset: " the" and " there" differ only after the first."""
    entries = reference.logprobs or ()
    head = text[:at]
    offset = b"".join(map(token_bytes, entries)).find(text[: at + 1].encode(errors="replace"))
    if offset < 0:
        return []
    word = max(head.rfind(" "), head.rfind("\n"), len(head) - _LONGEST_WORD, 0)
    low, high = (len(part.encode(errors="replace")) for part in (head[:word], head))
    found, start = [], -offset
    for entry in entries:
        end = start + len(token_bytes(entry))
        if start <= high and (end > low or start == end == high):
            found.append((entry, start))
        start = end
    return found if start > high or (found and not token_bytes(found[-1][0])) else []


def probability_gap(first: Reply, second: Reply) -> float | None:
    """The most that any token's probability differs, while both replies have the same tokens behind them."""
    gaps = []
    for one, other in zip(first.logprobs or (), second.logprobs or (), strict=False):
        if one.top and other.top:
            gaps += [_excess(one, other), _excess(other, one)]
        if token_bytes(one) != token_bytes(other):
            break
    return max(gaps, default=None)


def _excess(one: Logprob, other: Logprob) -> float:
    """A token that `other` does not list is at most as likely as the last that it does."""
    listed, floor = dict(reversed(other.top)), min(value for _, value in other.top)
    return max(probability(value) - probability(listed.get(token, floor)) for token, value in one.top)
