"""`fuzz`: the fuzz probe alone, for longer."""

from pathlib import Path
from typing import Any

from assay.audit.runner import check, compare
from assay.audit.target import Source
from assay.probes.framework.registry import build_settings
from assay.probes.framework.session import Progress
from assay.probes.fuzz.collecting import MOST_CASES
from assay.records import Result
from assay.settings import Settings

DEFAULT_MINUTES = 5.0
_SILENT = Progress()


def fuzz(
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
    """Sends generated requests to `target`, or to it as the baseline and to `candidate`.

    `values` are settings by name. It ends after `minutes` or `fuzz_cases`, or else after five minutes.
    """
    given = build_settings(values, settings)
    endless: dict[str, Any] = {"fuzz_cases": MOST_CASES, "minutes": given.minutes or DEFAULT_MINUTES}
    own = {"probes": ("fuzz", *given.probes)} | ({} if given.options.get("fuzz_cases") else endless)
    chosen = build_settings(own, given)
    if candidate is None:
        return check(target, chosen, out=out, resume=resume, progress=progress, page=page)
    return compare(target, candidate, chosen, out=out, resume=resume, progress=progress, page=page)
