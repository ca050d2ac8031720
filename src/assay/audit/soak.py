"""`soak`: the load probe alone, for longer."""

from pathlib import Path
from typing import Any

from assay.audit.runner import check, compare
from assay.audit.target import Source, Target, resolve
from assay.errors import InputError
from assay.evidence.run import Run, is_run
from assay.probes.framework.registry import all_probes, build_settings
from assay.probes.framework.session import Progress
from assay.probes.load.stages import USUAL_REQUESTS
from assay.records import Result
from assay.settings import Settings

_SILENT = Progress()
_LENGTHS = ("requests", "load_minutes")
_LOAD_SHARE = 0.75  # of --minutes; the rest is for the requests still in flight, and for the suspects


def soak(
    target: Source,
    candidate: Source | None = None,
    settings: Settings | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: Progress = _SILENT,
    page: bool = True,
    **values: Any,
) -> Result:
    """Puts a server under load, and judges every reply. With a `candidate`, `target` is the baseline.

    `values` are settings by name, such as `requests`, `minutes`, `concurrency`, `rate`, `trace` or `goodput`.
    """
    given = build_settings(values, settings)
    if set(given.skip) - {"images", "adapters"} or given.probes not in ((), ("load",)):
        raise InputError("A soak runs the load probe alone. Leave out --probes and --skip, or use `check`.")
    sources = [resolve(source) for source in (target, candidate) if source is not None]
    live = sum(isinstance(source, Target) for source in sources)
    options, length = all_probes()["load"].read_options(given), dict[str, Any]()
    if resume and out and is_run(folder := Path(out).expanduser()):
        with Run.open(folder) as run:  # Another --minutes caps this part, and does not change the load.
            stored = run.manifest.settings.options
        length = {name: stored[name] for name in _LENGTHS if name in stored.keys() - given.options.keys()}
    elif live == len(sources) and not options.load_minutes:
        if given.minutes:
            length["load_minutes"] = _LOAD_SHARE * given.minutes / live
        elif not (options.trace or options.requests):
            length["requests"] = USUAL_REQUESTS
    given = build_settings(length | {"probes": "load"}, given)
    how: dict[str, Any] = {"out": out, "resume": resume, "progress": progress, "page": page}
    return check(target, given, **how) if candidate is None else compare(target, candidate, given, **how)
