"""`shrink`: find a scenario that shows a run's failure, reduce it, measure it, and write it up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from assay.audit.folders import output_folder
from assay.audit.launch import command_words
from assay.audit.loop import wait_for
from assay.audit.relaunching import Relauncher
from assay.audit.shrinking import ingredients
from assay.audit.shrinking.charges import Freedom, cited_by
from assay.audit.shrinking.failures import failure_of
from assay.audit.shrinking.history import api_of
from assay.audit.shrinking.reducing import Reduction
from assay.audit.shrinking.result import SERVER_LOG, Shrunk
from assay.audit.shrinking.search import Search
from assay.audit.shrinking.starts import Start, starts
from assay.audit.shrinking.writing import Findings, write_command, write_scenario_files
from assay.audit.target import Target
from assay.audit.tries import STOPS, HitRate, Tester, connect
from assay.client.secrets import with_own_key
from assay.client.transfer import CannotConnect
from assay.errors import InputError, ServerError
from assay.evidence.manifest import ArmRecord
from assay.evidence.run import Run, refuse_unless_empty
from assay.probes.framework.registry import build_settings
from assay.probes.framework.session import Progress, Unresponsive
from assay.records import BASELINE, CANDIDATE, Finding
from assay.settings import Settings

DEFAULT_MINUTES = 5.0
_SILENT = Progress()
# Shares of the time by which each stage ends. The last leaves some for writing.
_FIND_BY, _REDUCE_BY, _MEASURE_BY = 0.6, 0.8, 0.97
_SWEEPS = (range(4), range(4, 32))  # Every start gets a few tries before any gets many.
_LAUNCH_IT = "If the failure ends or hangs the server, or it is gone, add -- and the command that starts it."
_LESS_OFTEN = "A smaller scenario failed too, but much less often."
_MEASURED_TRIES = 20
_LEAST_KEPT_RATE = 0.5  # of the first scenario's, or a smaller one is too unreliable to be worth having


def shrink(
    run: str | Path,
    check: str,
    *,
    out: str | Path | None = None,
    url: str | None = None,
    command: str | Sequence[str] = (),
    baseline: str | None = None,
    progress: Progress = _SILENT,
    **values: Any,
) -> Shrunk:
    """Reduces the failure of `check` in a saved run, on the run's server or at `url`.

    `check` may also be the id of an exchange. A `command` starts the server, and again whenever a try ends
    or hangs it. `baseline` is the URL of a server without the fault, which must pass whatever is kept.
    `values` are settings by name, such as `minutes`. The run is only read.
    """
    if command and url:
        raise InputError("Give the server in one way: by --url, or by a command after --.")
    words = command_words(command, "The command after --") if command else []
    folder = output_folder(out, resume=False, kind="shrunk")
    refuse_unless_empty(folder)
    with Run.open(Path(run).expanduser()) as saved:
        finding = failure_of(saved, check)
        if cited := cited_by(saved, finding):
            values.setdefault("api", api_of(cited[0]))
        settings = build_settings(values, settings_to_repeat(saved.manifest.arms[finding.arm], url))
        job = _Job(saved, finding, settings, folder, progress)
        if not words:
            return wait_for(
                job.run(Target(url or saved.manifest.arms[CANDIDATE].server.url), bool(url), baseline)
            )
        with Relauncher(words, folder / SERVER_LOG, job.seconds) as job.relauncher:
            return wait_for(job.run(job.relauncher.start(), True, baseline))


def settings_to_repeat(arm: ArmRecord, url: str | None) -> Settings:
    """A run must not choose which key is sent, and its asks already hold its sampling."""
    stored = arm.settings
    kept = ("timeout", "stall_timeout", "prompt_opens_reasoning", "max_in_flight", "model", "dialect")
    settings = Settings(**{name: getattr(stored, name) for name in kept})
    return settings if url else replace(settings, model=arm.server.model)


@dataclass
class _Job:
    saved: Run
    finding: Finding
    settings: Settings
    folder: Path
    progress: Progress
    began: float = field(default_factory=time.monotonic)
    stopped: str = ""  # why a stage ended early
    relauncher: Relauncher | None = None

    @property
    def seconds(self) -> float:
        return 60 * (self.settings.minutes or DEFAULT_MINUTES)

    async def run(self, target: Target, typed: bool, baseline_url: str | None) -> Shrunk:
        if not self.finding.exchanges:
            return write_command(self.saved, self.finding, self.folder, target.url, None)
        async with contextlib.AsyncExitStack() as stack:
            enter, baseline = stack.enter_async_context, None
            async with self._until(_FIND_BY):
                tester = await enter(
                    connect(target, self.settings, self.progress, typed=typed, relauncher=self.relauncher)
                )
                if baseline_url:
                    baseline = await enter(connect(Target(baseline_url), self._of_baseline, self.progress))
                found = await starts(self.saved, self.finding, tester)
            if self.stopped:
                raise ServerError(f"Nothing was shrunk. {self.stopped}")
            if not found:
                return write_command(self.saved, self.finding, self.folder, target.url, None)
            async with self._until(_FIND_BY):
                begun = await self._first_to_fail(found, tester, baseline)
            if self.stopped or begun is None:
                why = None if all(start.is_guess for start in found) else self.stopped
                return write_command(self.saved, self.finding, self.folder, target.url, why)
            findings = await self._reduce(*begun)
            return write_scenario_files(self.saved, self.finding, self.folder, findings, tester.arm)

    @property
    def _of_baseline(self) -> Settings:
        return with_own_key(self.settings, BASELINE, self.settings)

    @contextlib.asynccontextmanager
    async def _until(self, share: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.began + self.seconds * share - time.monotonic()):
                yield
        except TimeoutError:
            self.stopped = self.stopped or "The time ran out. Allow more with --minutes."
        except (CannotConnect, Unresponsive) as error:
            self.stopped = self.stopped or f"{str(error).rstrip('.')}. {_LAUNCH_IT}"
        except STOPS as error:
            self.stopped = self.stopped or f"The tries ended early: {str(error).rstrip('.')}."

    async def _first_to_fail(
        self, found: list[Start], tester: Tester, baseline: Tester | None
    ) -> tuple[Search, Reduction] | None:
        self.progress.probe("repeating", 1, 3)
        for seed_shifts in _SWEEPS:
            for scenario, freedom, is_guess in found:
                if is_guess and seed_shifts is not _SWEEPS[0]:
                    continue
                search = await Search.begin(tester, baseline, scenario, seed_shifts)
                if search is None:
                    continue
                if not await search.passes_on_baseline(scenario):
                    raise InputError("The baseline does not pass the failing request. Leave --baseline out.")
                return search, Reduction(search, freedom, has_baseline=baseline is not None)
        return None

    async def _reduce(self, search: Search, reduction: Reduction) -> Findings:
        self.progress.probe("reducing", 2, 3)
        first_share, further_needs = 0.0, []
        async with self._until(_REDUCE_BY):
            await search.measure()
            first_share = search.rate.share
            await reduction.run()
            if reduction.freedom > Freedom.STEPS:
                further_needs = await ingredients.unasked_needs(search)
        stopped_reducing = self.stopped
        self.progress.probe("measuring", 3, 3)
        rate = HitRate()
        async with self._until(_MEASURE_BY):
            await _measure(search, rate)
            every_size, smallest_rate = list(search.accepted), rate
            while rate.share < _LEAST_KEPT_RATE * first_share and len(search.accepted) > 1:
                del search.accepted[(len(search.accepted) + 1) // 2 :]
                rate, self.stopped = HitRate(), _LESS_OFTEN
                await _measure(search, rate)
            # The first rate rests on few tries, so it may only have been lucky.
            if smallest_rate.hits and smallest_rate.share >= _LEAST_KEPT_RATE * rate.share:
                search.accepted, rate, self.stopped = every_size, smallest_rate, stopped_reducing
        is_smallest = not stopped_reducing and self.stopped != _LESS_OFTEN
        return Findings(search, rate, reduction.freedom, further_needs, is_smallest, self.stopped)


async def _measure(search: Search, rate: HitRate) -> None:
    while rate.tries < _MEASURED_TRIES:
        await search.count(search.best, rate)
