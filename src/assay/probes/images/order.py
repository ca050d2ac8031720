"""Two pictures in one request, and a question about each.

A weak model gives one colour for both, or guesses, and so is no likelier to have them reversed than right.
That makes a right pair the control of a reversed one.
"""

import random
from enum import Enum, auto
from itertools import count

from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import Trial
from assay.probes.framework import ArmView
from assay.probes.framework.control import confirm, decision, outcome_of
from assay.probes.images.answers import why_too_few_colours
from assay.probes.images.asking import Asker
from assay.records import Reply
from assay.traffic.pictures import colour_named

ORDER = Check(
    "images.order",
    "the pictures of one request keep their order",
    "The server gathers pictures as they are decoded, or sorts them by size or hash, and fills the prompt's "
    "places in that order.",
)
KEY = "order"
_TURNED_ROUND = -1  # the number of the first pair in the other order, which a lucky guess would not survive
_PLACES = ("first", "second")


class Told(Enum):
    IN_ORDER = auto()
    REVERSED = auto()
    NOT_APART = auto()


async def send(asker: Asker, colours: list[str]) -> None:
    arm = asker.arm

    def drawn(number: int) -> list[str]:
        return random.Random(asker.session.seed(KEY, number)).sample(colours, 2)

    async def send_pair(number: int, pair: list[str]) -> None:
        for place in _PLACES:
            question = f"What colour is the {place} picture? Answer with one word."
            ask = asker.ask(f"{KEY}{number}", pair, question)
            await arm.ask(f"{KEY}/{number}/{place}", ask, tags={"colours": pair})

    await send_pair(0, drawn(0))
    if _told(arm.view) is Told.IN_ORDER:
        await send_pair(_TURNED_ROUND, drawn(0)[::-1])
    if _told(arm.view) is Told.REVERSED:
        await confirm(arm, KEY, lambda number: send_pair(number, drawn(number)), lambda: _trials(arm.view))


def _replies(arm: ArmView, number: int) -> list[Reply]:
    return [reply for place in _PLACES if (reply := arm.reply(f"{KEY}/{number}/{place}"))]


def _told(arm: ArmView, number: int = 0) -> Told | None:
    """None unless both questions were sent."""
    replies = _replies(arm, number)
    if len(replies) < len(_PLACES):
        return None
    named, pair = [colour_named(reply.answer) for reply in replies], list(replies[0].tags["colours"])
    if named == pair:
        return Told.IN_ORDER
    return Told.REVERSED if named == pair[::-1] else Told.NOT_APART


def _trials(arm: ArmView) -> list[Trial]:
    trials = []
    for number in count():
        how = _told(arm, number)
        if how is None:
            break
        trials.append(Trial(how is Told.REVERSED, how is Told.IN_ORDER))
    return trials


def outcome(arm: ArmView) -> Outcome:
    replies, how = _replies(arm, 0), _told(arm)
    if failure := next((reply.failure for reply in replies if reply.failure), None):
        return Skipped(failure)
    if how is None:
        return why_too_few_colours(arm) or Skipped("not sent")
    if how is Told.IN_ORDER and _told(arm, _TURNED_ROUND) is Told.IN_ORDER:
        return RIGHT
    if how is not Told.REVERSED:
        return Skipped("beyond the model: it does not tell the first picture from the second")
    first, second = replies[0].tags["colours"]
    problem = Wrong(
        f"of a {first} picture and then a {second} one, it called the first {second} and the second {first}"
    )
    trials = _trials(arm)
    return outcome_of(decision(arm, KEY, trials), problem, trials)


def observation(arm: ArmView) -> Observation:
    return observation_of(KEY, tuple(reply.id for reply in _replies(arm, 0)), outcome(arm))
