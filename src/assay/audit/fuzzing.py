"""`fuzz`: the fuzz probe alone, for longer, and then each failure shrunk."""

import time
from pathlib import Path
from typing import Any

from assay.audit.runner import check, compare
from assay.audit.shrinking.shrink import shrink
from assay.audit.target import Source, Target, resolve
from assay.errors import AssayError
from assay.probes.framework.registry import build_settings
from assay.probes.framework.session import Progress
from assay.probes.fuzz.collecting import MOST_CASES
from assay.quoting import shell_command
from assay.records import Result, Status
from assay.settings import Settings

DEFAULT_MINUTES = 5.0
SHRUNK = "shrunk"  # in the run's folder, with one folder for each check that failed
_LEAST_SHRINKING_S = 3
_SILENT = Progress()


class _Countdown(Progress):
    """Cases that never run out end by the clock, whatever the pace so far foretells."""

    def __init__(self, shown: Progress, ends_at: float) -> None:
        self._shown, self._ends_at = shown, ends_at

    def probe(self, name: str, number: int, total: int) -> None:
        self._shown.probe(name, number, total)

    def exchange(self) -> None:
        self._shown.exchange()

    def time_left(self, seconds: float) -> None:
        self._shown.time_left(max(self._ends_at - time.monotonic(), 0))

    def say(self, message: str) -> None:
        self._shown.say(message)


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
    ends_at = time.monotonic() + 60 * (chosen.minutes or DEFAULT_MINUTES)
    if chosen.options["fuzz_cases"] == MOST_CASES and not chosen.token_budget:
        progress = _Countdown(progress, ends_at)
    how: dict[str, Any] = {"out": out, "resume": resume, "progress": progress, "page": page}
    result = check(target, chosen, **how) if candidate is None else compare(target, candidate, chosen, **how)
    if isinstance(live := resolve(candidate or target), Target):
        _shrink_failures(result, live.url, chosen, ends_at, progress)
    return result


def _shrink_failures(
    result: Result, url: str, settings: Settings, ends_at: float, progress: Progress
) -> None:
    """Each gets an equal share of the time that is left. None may overrun the user's caps."""
    failed = list(dict.fromkeys(f.check for f in result.findings if f.status is Status.FAIL))
    reach = {name: getattr(settings, name) for name in ("api_key_env", "header", "proxy", "max_in_flight")}
    for place, name in enumerate(failed):
        folder, seconds = Path(result.run, SHRUNK, name), (ends_at - time.monotonic()) / (len(failed) - place)
        if folder.exists():
            continue
        if settings.token_budget or seconds < _LEAST_SHRINKING_S:
            command = shell_command(["assay", "shrink", result.run, name, "--out", str(folder)])
            progress.say(f"The budget leaves no room to shrink {name}. To do so: {command}")
            continue
        try:
            shrunk = shrink(result.run, name, out=folder, url=url, minutes=seconds / 60, **reach)
        except AssayError as error:
            progress.say(f"{name} was not shrunk. {error}")
        else:
            size = f"shrinks to {shrunk.size}" if shrunk.scenario else "was not shrunk"
            progress.say(f"{name} {size}. {shrunk.cause or shrunk.note} See {folder}")
