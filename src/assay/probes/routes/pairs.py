"""A reply through another API, beside its control: the same ask through the run's own."""

import json
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from assay.oracles.confirmation import Trial
from assay.oracles.equivalence import quote_difference, trimmed, whole_text
from assay.probes.framework import ArmView
from assay.probes.routes.cases import BARE, CASES, Case
from assay.records import Api, Breakdown, Reply, excerpt

OWN, AGAIN = "own", "again"  # in a key, in place of an API
ALONE = "alone/"  # before the key of a request that was sent again, outside any batch
_NOT_IMPLEMENTED = 501


class Pair(NamedTuple):
    api: Api
    case: Case
    turn: int  # --thorough sends each case several times
    reply: Reply
    control: Reply

    @property
    def served(self) -> bool:
        return self.reply.ok and self.control.ok


def key_of(through: str, case: str, turn: int, fresh_try: int = 0) -> str:
    return f"{through}/{case}/{turn}" + (f"~{fresh_try}" if fresh_try else "")


def other_apis(arm: ArmView) -> list[Api]:
    return [api for api in Api if api is not arm.server.api]


def not_offered(arm: ArmView, api: Api) -> str | None:
    """Some servers answer any path that they do not know with a web page."""
    first = arm.reply(key_of(api, BARE, 0))
    if first is None:
        return "not sent"
    absent = first.refused or first.http_status == _NOT_IMPLEMENTED or first.breakdown is Breakdown.MALFORMED
    return first.failure if absent else None


def pairs(arm: ArmView) -> Iterator[Pair]:
    offered = [api for api in other_apis(arm) if not not_offered(arm, api)]
    for turn in count():
        if arm.reply(key_of(OWN, BARE, turn)) is None:
            return
        for case in CASES:
            for api in offered:
                keys = [key_of(through, case.name, turn) for through in (api, OWN)]
                prefix = ALONE if arm.reply(ALONE + keys[0]) else ""
                reply, control = (arm.reply(prefix + key) for key in keys)
                if reply and control:
                    yield Pair(api, case, turn, reply, control)


def said(reply: Reply) -> str:
    """The answer and the calls. An API may summarise reasoning, or hide it."""
    return trimmed(whole_text(reply).removeprefix(reply.reasoning))


def text_is_comparable(pair: Pair) -> bool:
    """Only one prompt has one greedy text, and APIs may rightly word tools and schemas differently."""
    ask, counted = pair.control.ask, pair.control.usage.prompt_tokens
    same_prompt = not (ask.tools or ask.format) and counted == pair.reply.usage.prompt_tokens
    return pair.served and ask.is_greedy and same_prompt


def other_text(reply: Reply, control: Reply) -> str | None:
    got, wanted = said(reply), said(control)
    return f"the answer is {quote_difference(got, wanted)}" if reply.ok and got != wanted else None


def text_differs(pair: Pair) -> bool:
    return text_is_comparable(pair) and other_text(pair.reply, pair.control) is not None


def text_trials(arm: ArmView, pair: Pair) -> list[Trial]:
    """Does this API differ from the run's own more often than that differs from itself?"""
    trials = [Trial(wrong=True)]
    for number in count(1):
        keys = (key_of(through, pair.case.name, pair.turn, number) for through in (OWN, pair.api, AGAIN))
        first, other, again = map(arm.reply, keys)
        if not (first and other and again):
            break
        unsteady = not (first.ok and again.ok) or bool(other_text(again, first))
        trials.append(Trial(bool(other_text(other, first)), unsteady))
    return trials


def other_call(reply: Reply) -> str | None:
    """Why the reply does not hold just the calls that were dictated."""
    wanted = json.dumps(reply.tags.get("calls"), ensure_ascii=False)
    try:
        calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    except (ValueError, RecursionError):
        calls = []
    if json.dumps(calls, ensure_ascii=False) == wanted:
        return None
    return f"the dictated calls {wanted} came as {excerpt(said(reply), 120)}"
