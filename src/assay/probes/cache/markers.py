"""Many callers, each with a marker of its own: in series, after cancellations, and side by side."""

import random
from collections.abc import Iterator
from typing import Any

from assay.client.transfer import CANCELLED
from assay.probes.framework import Arm, ArmView, Observation, Session
from assay.probes.framework.documents import missed, notebook
from assay.probes.framework.parting import said
from assay.probes.framework.thinking import Mode
from assay.records import Kind, Reply, Request

CALLERS = "caller/"
_ABANDONED = "abandoned/"
_COLD = f"{CALLERS}0/"
_SENTENCES = 14  # more than one cache block on most servers
_ANSWER_TOKENS = 24
_SPOILT_SHARE, _SUSPECT_SHARE = 3 / 8, 2 / 8  # of the callers


async def send(session: Session[Any], arm: Arm, mode: Mode) -> None:
    callers, rounds = (16, 12) if session.settings.thorough else (8, 3)

    def text(caller: int) -> str:
        facts = {0.2: f"My ticket code is {session.marker('caller', caller)}."}
        return notebook(session.fresh(arm.name, "caller", caller), _SENTENCES, facts)

    def ask(caller: int) -> Request:
        tags = {"codes": [session.marker("caller", caller)[2:]]}
        question = "What is my ticket code? Reply with the code only."
        return mode.chat(arm, text(caller) + question, _ANSWER_TOKENS, temperature=0, tags=tags)

    def abandon(caller: int) -> Request:
        story = text(caller) + "Write a long story about my ticket code."
        return arm.chat(story, kind=Kind.CONTROL, max_tokens=64, cancel_after_events=2 + caller % 3)

    for number in range(rounds):
        order = random.Random(session.seed(number)).sample(range(callers), callers)
        requests = []
        for place, caller in enumerate(order):
            if number and place % 3 == 1:
                requests.append((f"{_ABANDONED}{number}/{caller}", abandon(order[place - 1])))
            requests.append((f"{CALLERS}{number}/{caller}", ask(caller)))
        await arm.send_all(requests, max(4, session.settings.parallel) if number % 3 == 2 else 1)


def observe(arm: ArmView) -> Iterator[Observation]:
    replies = [reply for reply in arm.replies(CALLERS) if reply.ok]
    owners = {reply.tags["codes"][0]: reply for reply in reversed(replies)}
    lost = _lost_when_warm(replies)
    for reply in replies:
        foreign = next(
            (code for code in owners if code in said(reply) and code not in reply.tags["codes"]), None
        )
        if foreign:
            problem = f"one caller was told another's ticket code, {foreign}"
            yield Observation(reply.key, (reply.id, owners[foreign].id), problem, symptom="leaked")
        else:
            unable = "beyond the model: it does not repeat its own marker" if missed(reply) else None
            yield lost.get(reply.key) or Observation(reply.key, (reply.id,), skipped=unable)


def claim(arm: ArmView) -> str:
    circumstances = ["in series"]
    if arm.server.slots != 1:
        circumstances.append("when sent together")
    if any(reply.failure == CANCELLED for reply in arm.replies(_ABANDONED)):
        circumstances.append("after cancellations")
    return f"each caller gets its own marker back ({', '.join(circumstances)})"


def later_rounds(arm: ArmView) -> list[Reply]:
    return [reply for reply in arm.replies(CALLERS) if not reply.key.startswith(_COLD)]


def _lost_when_warm(replies: list[Reply]) -> dict[str, Observation]:
    """The first round is cold, and the control. Rounding flips few callers, and flips them both ways."""
    replies = [reply for reply in replies if reply.reasoning_closed is not False]  # Greedy thought can loop.
    cold = {reply.tags["codes"][0]: reply for reply in replies if reply.key.startswith(_COLD)}
    pairs = [(cold[code], reply) for reply in replies if (code := reply.tags["codes"][0]) in cold]
    lost = [(first, later) for first, later in pairs if missed(later) and not missed(first)]
    if not lost or any(missed(first) and not missed(later) for first, later in pairs):
        return {}
    callers = len({first.key for first, _ in lost})
    what = f"{callers} of {len(cold)} callers got their marker when cold, and not when they asked again"
    if callers >= max(3, _SPOILT_SHARE * len(cold)):
        return {
            later.key: Observation(later.key, (later.id, first.id), what, symptom="lost")
            for first, later in lost
        }
    if callers >= max(2, _SUSPECT_SHARE * len(cold)) and not any(map(missed, cold.values())):
        first, later = lost[0]
        return {later.key: Observation(later.key, (later.id, first.id), undecided=f"{what}; add --thorough")}
    return {}
