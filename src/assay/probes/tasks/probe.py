"""The tasks probe. Each half is imported on use, because every command loads every probe."""

from collections.abc import Iterable

from assay.probes.framework import Probe, Session, View
from assay.probes.tasks.options import Options
from assay.records import Finding
from assay.settings import DEFAULT_SEEDS, Settings

# Only for the estimate of the time left, which must not load a suite.
_STARTER_PROBLEMS, _TYPICAL_PROBLEMS = 40, 500
_TYPICAL_PROMPT_TOKENS, _TYPICAL_REPLY_TOKENS = 250, 200
_GREEDY_SUITES = {"gsm8k-lm-eval", "gsm8k-lm-eval-chat", "bfcl"}


def _preflight(settings: Settings, options: Options) -> None:
    from assay.probes.tasks.collecting import load_workload

    load_workload(options)


async def _collect(session: Session[Options]) -> None:
    from assay.probes.tasks.collecting import collect

    await collect(session)


def _judge(view: View[Options]) -> Iterable[Finding]:
    from assay.probes.tasks.judging import judge

    return judge(view)


def _typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    greedy = options.suite and set(options.suite) <= _GREEDY_SUITES and not settings.temperature
    runs = max(len(options.suite), 1) * len(settings.seeds or DEFAULT_SEEDS[: 1 if greedy else None])
    problems = options.limit or (_TYPICAL_PROBLEMS if options.suite else _STARTER_PROBLEMS)
    requests = runs * problems * max(len(settings.concurrency), 1)
    return requests * _TYPICAL_PROMPT_TOKENS, requests * _TYPICAL_REPLY_TOKENS


PROBE = Probe(
    name="tasks",
    collect=_collect,
    judge=_judge,
    options=Options,
    by_default=lambda settings, options: bool(options.suite) or options.margin is not None,
    preflight=_preflight,
    order=80,
    needs_sense=True,
    weight=4.0,
    format=2,
    typical_tokens=_typical_tokens,
)
