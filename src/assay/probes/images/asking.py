"""Writes the asks that hold pictures, and reads a colour out of a reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from assay.client.requests import Requests
from assay.oracles.checks import RIGHT, Wrong
from assay.probes.framework import Arm, Session
from assay.probes.framework.thinking import Mode
from assay.records import Ask, Content, Reply, Request, Turn, excerpt
from assay.scenarios import heading
from assay.traffic.pictures import ANSWER_TOKENS, QUESTION, colour_named, picture

_COLOUR = "colour"  # a tag: the right answer


@dataclass(frozen=True)
class Asker:
    session: Session[Any]
    arm: Arm
    mode: Mode

    def ask(self, case: str, colours: Sequence[str], question: str = QUESTION) -> Ask:
        """The asks of one `case` share their text and their shades, and no other ask has those."""
        fresh = self.session.fresh(self.arm.name, case)
        pieces = [Content(heading(fresh))]
        for number, colour in enumerate(colours, 1):
            pieces += [Content(f"Picture {number}:"), picture(colour, fresh)]
        ask = Ask.chat([Turn("user", (*pieces, Content(question)))], temperature=0)
        return self.mode.fit(self.arm, ask, ANSWER_TOKENS)

    def of_one(
        self, case: str, colour: str, question: str = QUESTION, requests: Requests | None = None
    ) -> Request:
        """One picture, for `misnamed`."""
        return (requests or self.arm).request(self.ask(case, [colour], question), tags={_COLOUR: colour})


def misnamed(reply: Reply) -> Wrong | None:
    colour = reply.tags[_COLOUR]
    if colour_named(reply.answer) == colour:
        return RIGHT
    return Wrong(f"asked for the colour of a {colour} picture, it said {excerpt(reply.answer.strip(), 40)}")
