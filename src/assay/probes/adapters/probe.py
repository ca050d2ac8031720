"""Finds the adapters that have a clear effect, since only their mixing could be seen, and then mixes them."""

from collections.abc import Iterator

from assay.probes.adapters import effect, sharing
from assay.probes.adapters.asking import Asker
from assay.probes.framework import Arm, NoOptions, Session, View
from assay.probes.framework.rerun import with_rerun
from assay.records import Finding, Server
from assay.settings import Settings


def absent(server: Server, settings: Settings) -> str | None:
    return None if server.adapters else "the server lists no LoRA adapter"


async def collect(session: Session[NoOptions]) -> None:
    async def run(arm: Arm) -> None:
        if arm.server.adapters:
            asker = await Asker.of(session, arm)
            await effect.send(asker)
            await sharing.send(asker)

    await session.each_arm(run)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    """A replayed prompt is no longer cold, so each failure's command sends fresh ones."""
    findings = (effect.judge(view), *sharing.judge(view))
    return (finding if view.candidate.saved else with_rerun(finding, view) for finding in findings)
