"""Rescoring, for the cases that no known answer has cleared."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome
from assay.oracles.departure import SLIP_CHANCE
from assay.probes.framework import rescoring
from assay.probes.fuzz.answers import known_answer
from assay.probes.fuzz.playing import Oracle, Playing, Sender, Unsent

RESCORED = Check(
    "fuzz.rescored",
    "a reply has tokens that a cold reference finds likely",
    "One of the values that the failure needs spoils the state, or changes how tokens are drawn.",
)
_NOTE = "rescored/"


def fits_the_reference(playing: Playing) -> Outcome:
    view, arm, reply, key = playing.view, playing.arm, playing.reply, _NOTE + playing.key

    async def send(sender: Sender) -> None:
        await rescoring.rescore(sender.session, sender.arm, reply)
        sender.arm.note(key, True)

    if known_answer(playing, reply) is RIGHT or rescoring.why_unscorable(view, arm, reply):
        return NOT_APPLICABLE
    if not arm.note(key):
        raise Unsent(send)
    return rescoring.outcome(view, arm, reply)


ORACLE = Oracle(RESCORED, fits_the_reference, slip_chance=SLIP_CHANCE, needs_idle_server=True)
