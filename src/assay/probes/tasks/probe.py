"""The tasks probe. Each half is imported on use, because every command loads every probe."""

from collections.abc import Iterable

from assay.probes.framework import Probe, Session, View
from assay.probes.tasks.options import Options
from assay.records import Finding
from assay.settings import Settings


def _preflight(settings: Settings, options: Options) -> None:
    from assay.probes.tasks.collecting import load_workload

    load_workload(options)


async def _collect(session: Session[Options]) -> None:
    from assay.probes.tasks.collecting import collect

    await collect(session)


def _judge(view: View[Options]) -> Iterable[Finding]:
    from assay.probes.tasks.judging import judge

    return judge(view)


PROBE = Probe(
    name="tasks",
    collect=_collect,
    judge=_judge,
    options=Options,
    by_default=lambda settings, options: bool(options.suite) or options.margin is not None,
    preflight=_preflight,
    order=80,
    weight=4.0,
)
