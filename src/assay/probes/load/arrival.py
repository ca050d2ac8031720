"""Judges each reply as it arrives: by every rule, by its known answer, and for another session's marker."""

import hashlib
from http import HTTPStatus

import msgspec

from assay.oracles.checks import Wrong
from assay.oracles.equivalence import trimmed, whole_text
from assay.oracles.known_answers import searched_text, unformatted
from assay.oracles.rulebook import all_rules
from assay.probes.load.ledger import Fate
from assay.records import Ask, Breakdown, Ending, Reply
from assay.traffic.pictures import COLOURS, colour_named
from assay.traffic.trace_replay import RUNS_TO_ITS_LIMIT

CODES = "codes"  # a tag: the texts that the answer must hold
OVERLOADED = (HTTPStatus.SERVICE_UNAVAILABLE, 529)  # The second is Anthropic's.


def has_its_answer(reply: Reply) -> bool:
    written = searched_text(reply)
    codes = [unformatted(code) for code in reply.tags.get(CODES, ())]
    if codes and reply.ask.images and codes[0] in COLOURS:
        return colour_named(reply.answer) == codes[0]
    if codes and written and reply.tags.get(RUNS_TO_ITS_LIMIT) and reply.ending is Ending.LIMIT:
        return codes[0].startswith(written) or codes[0] in written
    return bool(codes) and all(code in written for code in codes)


def fate_of(reply: Reply) -> Fate:
    """A request that was cut off counts as hung, which its sender may put down to a queue."""
    if reply.ok:
        if has_its_answer(reply):
            return Fate.RIGHT
        return Fate.SUSPECT if reply.ask.is_greedy or reply.tags.get(CODES) else Fate.SAMPLED
    if reply.breakdown is Breakdown.THROTTLED or reply.http_status in OVERLOADED:
        return Fate.OVERLOADED
    if reply.refused:
        return Fate.REFUSED
    if reply.breakdown is Breakdown.CANCELLED:
        return Fate.CANCELLED
    return Fate.HUNG if reply.breakdown is Breakdown.CUT_OFF else Fate.BROKEN


def breaches_of(reply: Reply) -> tuple[str, ...]:
    return tuple(rule.check.id for rule in all_rules() if isinstance(rule(reply), Wrong))


def digest_of(ask: Ask, reply: Reply | None = None) -> str:
    written = [trimmed(whole_text(choice)) for choice in reply.each_choice] if reply else []
    return hashlib.blake2b(msgspec.json.encode(ask) + ascii(written).encode(), digest_size=8).hexdigest()
