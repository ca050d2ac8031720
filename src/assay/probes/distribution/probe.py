"""Both halves need NumPy, which must not slow every start of the command, so they are imported late."""

from collections.abc import Iterable

from assay.probes.distribution.options import Options, typical_tokens
from assay.probes.framework import Probe, Session, View
from assay.records import Finding


async def _collect(session: Session[Options]) -> None:
    from assay.probes.distribution.collect import collect

    await collect(session)


def _judge(view: View[Options]) -> Iterable[Finding]:
    from assay.probes.distribution.judge import judge

    return judge(view)


PROBE = Probe(
    name="distribution",
    collect=_collect,
    judge=_judge,
    options=Options,
    order=40,
    weight=8,
    typical_tokens=typical_tokens,
)
