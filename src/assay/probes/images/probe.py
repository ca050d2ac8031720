"""Sends the plainest pictures first, since they show which colours the model can name."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Struct

from assay.probes.framework import Arm, Session, View, tally
from assay.probes.framework.rerun import with_rerun
from assay.probes.framework.thinking import quiet_mode
from assay.probes.images import answers, cached, order, seen
from assay.probes.images.asking import Asker
from assay.records import Finding, Server
from assay.settings import Settings, flag
from assay.traffic.media import takes_images


class Options(Struct, frozen=True):
    images: Annotated[bool, flag("Send pictures, though the server does not say that it takes them.")] = False


def absent(server: Server, settings: Settings) -> str | None:
    if takes_images(server, settings):
        return None
    return "the server does not say that its model takes images; if it does, add --images"


async def collect(session: Session[Options]) -> None:
    async def run(arm: Arm) -> None:
        asker = Asker(session, arm, await quiet_mode(arm))
        await answers.send(asker)
        if not any(reply.ok for reply in answers.first_replies(arm.view)):
            return
        colours = answers.known_colours(arm.view)
        if len(colours) > 1:
            await cached.send(asker, colours)
            await order.send(asker, colours)
        await seen.send(asker)

    await session.each_arm(run)


def judge(view: View[Options]) -> Iterator[Finding]:
    """A replayed picture is no longer cold, so each failure's command sends fresh ones."""
    findings = (
        tally(view, seen.SEEN, seen.observe),
        answers.judge(view),
        tally(view, order.ORDER, seen.observe_order),
        cached.judge(view),
    )
    return (finding if view.candidate.saved else with_rerun(finding, view) for finding in findings)
