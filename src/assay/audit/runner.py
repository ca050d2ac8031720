"""`check`, `compare` and `judge`: validate, collect, judge, report."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from assay.audit import collection, pairing
from assay.audit.budget import seconds_to_collect, with_caps_of
from assay.audit.crash import ServerLost, server_lost
from assay.audit.folders import output_folder
from assay.audit.gates import save_obstacle, with_gates
from assay.audit.judging import judge_run
from assay.audit.loop import wait_for
from assay.audit.open_files import allow_connections
from assay.audit.references import helper_arms
from assay.audit.samples import compare_samples, is_samples
from assay.audit.target import Source, Target, known_keys, resolve
from assay.client.secrets import request_headers, with_own_key
from assay.client.transfer import CannotConnect
from assay.client.transport import Transport, root_url
from assay.errors import AssayError, InputError, RunError, ServerError, explained
from assay.evidence.manifest import ArmRecord, Manifest
from assay.evidence.run import Run, is_run, refuse_occupied
from assay.probes.framework import Probe
from assay.probes.framework.registry import all_probes, build_settings, refuse_idle_gates
from assay.probes.framework.session import Progress, Unresponsive
from assay.quoting import shell_command
from assay.records import BASELINE, CANDIDATE, Result
from assay.settings import Settings

_SILENT = Progress()


class NotJudged(RunError):
    """Collection ended, but judging or reporting broke. The evidence need not be collected again."""


def check(
    target: Source,
    settings: Settings | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: Progress = _SILENT,
    page: bool = True,
    custom: Sequence[Probe[Any]] = (),
    **values: Any,
) -> Result:
    """Audits one live server. `values` are settings by name; `custom` probes replace the usual ones."""
    live = resolve(target)
    if isinstance(live, Path):
        raise InputError(f"{live} is a saved run, and `check` needs a URL. Use: assay judge {live}")
    job = _prepare({CANDIDATE: live}, build_settings(values, settings), (), False, custom)
    return _execute(job, out, resume, progress, page)


def compare(
    baseline: Source,
    candidate: Source,
    settings: Settings | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    vary: Iterable[str] = (),
    shared_prompts: bool = False,
    progress: Progress = _SILENT,
    page: bool = True,
    **values: Any,
) -> Result:
    """Asks whether `candidate` is worse than `baseline`. Each is a URL, a saved run or a `Target`.

    Or both are sample files, or output folders, of lm-eval or sgl-eval.
    """
    if is_samples(baseline) or is_samples(candidate):
        return compare_samples(baseline, candidate, build_settings(values, settings), out, shared_prompts)
    sources = {BASELINE: resolve(baseline), CANDIDATE: resolve(candidate)}
    job = _prepare(sources, build_settings(values, settings), pairing.read_vary(vary), shared_prompts, ())
    return _execute(job, out, resume, progress, page)


def judge(folder: str | Path, *, save: bool = False, **values: Any) -> Result:
    """Judges a saved run again. `values` may set gates, such as `min_speedup`; only `save` keeps them."""
    with Run.open(Path(folder).expanduser(), writable=save) as run:
        run.manifest.settings = with_gates(run.manifest, values)
        if not save:
            return judge_run(run)
        _refuse_damaged(run)  # Saving a truncated run again would hide that evidence is missing.
        if obstacle := save_obstacle(run.folder, run.manifest):
            raise RunError(f"Cannot keep new gates in {run.folder}: {obstacle}.")
        run.save()
        return _conclude(run, (), page=True)


@dataclass(frozen=True)
class _Job:
    manifest: Manifest
    settings: Settings  # with its secrets, unlike the manifest's
    probes: list[Probe[Any]]
    live: dict[str, Target]
    saved: dict[str, Path]

    def settings_of(self, target: Target) -> Settings:
        return target.settings or self.settings

    @property
    def logs(self) -> dict[str, Path]:
        logs = {name: target.log for name, target in self.live.items() if target.log}
        if self.settings.server_log:
            logs[CANDIDATE] = Path(self.settings.server_log)
        if self.settings.baseline_log:
            logs[BASELINE] = Path(self.settings.baseline_log)
        return logs


def _prepare(
    sources: dict[str, Target | Path],
    settings: Settings,
    varied: tuple[str, ...],
    shared_prompts: bool,
    custom: Sequence[Probe[Any]],
) -> _Job:
    """Refuses whatever can be refused before the first request."""
    live = {name: source for name, source in sources.items() if isinstance(source, Target)}
    saved = {name: source for name, source in sources.items() if isinstance(source, Path)}
    manifests = {folder: _whole_manifest(folder) for folder in saved.values()}
    prompt_sets = [manifest.prompts for manifest in manifests.values()]
    if settings.prompts or settings.only or settings.unfinished or not saved:
        prompt_sets.insert(0, pairing.own_prompts(settings, next(iter(prompt_sets), None)))
    prompts, dropped = pairing.pair_prompts(prompt_sets, shared_prompts or bool(settings.only))
    names = tuple(probe.name for probe in custom) or pairing.pair_probes(
        settings, manifests, BASELINE in live
    )

    refuse_idle_gates(settings, names)
    if BASELINE in settings.labels and BASELINE not in sources:
        raise InputError("--baseline-label names a baseline, and a check has none. Use --label.")
    inputs = pairing.input_digests(settings)
    if manifests:
        last = list(manifests.values())[-1]
        settings = pairing.inherit(settings, last, varied if live else ())
        inputs = pairing.input_digests(settings) if live else inputs  # An inherited file may have changed.
        inputs = {name: digest for name, digest in last.inputs.items() if name not in varied} | inputs
    arms = [(manifest.arms[CANDIDATE].settings, manifest.inputs) for manifest in manifests.values()]
    arms += [(target.settings or settings, inputs) for target in live.values()] or [(settings, inputs)]
    pairing.refuse_unpaired(arms, varied)

    probes = list(custom) or [all_probes()[name] for name in names if name in all_probes()]
    live = _with_baseline_key(live, settings)
    for target in live.values():
        root_url(target.url)
        request_headers(target.settings or settings)
        allow_connections((target.settings or settings).parallel)
    for probe in probes if live else ():
        probe.preflight(settings, probe.read_options(settings))
    _check_logs(settings, live)
    manifest = pairing.new_manifest(
        settings, names, prompts, inputs=inputs, varied=varied, dropped_prompts=dropped
    )
    return _Job(manifest, settings, probes, live, saved)


def _check_logs(settings: Settings, live: dict[str, Target]) -> None:
    if settings.baseline_log and BASELINE not in live:
        raise InputError("--baseline-log is for a baseline that is a URL, and there is none. Leave it out.")
    for name, path in (("--server-log", settings.server_log), ("--baseline-log", settings.baseline_log)):
        if path and not Path(path).is_file():
            raise InputError(f"The server log {path} is not a file. Check {name}.")


def _with_baseline_key(live: dict[str, Target], settings: Settings) -> dict[str, Target]:
    if not settings.baseline_api_key_env:
        return live
    if BASELINE not in live:
        raise InputError(
            "--baseline-api-key-env is for a baseline that is a URL, and there is none. "
            "Leave it out; in a plan, give each arm its own api_key_env."
        )
    own = with_own_key(live[BASELINE].settings or settings, BASELINE, settings)
    return live | {BASELINE: replace(live[BASELINE], settings=own)}


def _refuse_damaged(run: Run) -> None:
    if damage := run.damage():
        raise RunError(
            f"{run.folder} is damaged: {'; '.join(damage)}. Restore it, or check the server again."
        )


def _whole_manifest(folder: Path) -> Manifest:
    with Run.open(folder) as run:
        _refuse_damaged(run)
        if missing := run.manifest.unfinished_probes:
            raise RunError(f"{folder} stopped before the end of {missing[0]}. Finish it with --resume first.")
        return run.manifest


def _execute(job: _Job, out: str | Path | None, resume: bool, progress: Progress, page: bool) -> Result:
    folder, started = output_folder(out, resume), time.monotonic()
    with contextlib.ExitStack() as stack:
        run = None
        if resume and is_run(folder):
            run = stack.enter_context(Run.open(folder, writable=True))
            job = _with_probes_of(run.manifest, job)
            _refuse_unresumable(run, job)
        else:
            refuse_occupied(folder)
        helpers = stack.enter_context(helper_arms(job.settings, job.manifest.probes, progress.say))
        run = wait_for(_collect(job, job.live | helpers, folder, run, stack, progress, started))
        return _conclude(run, job.probes, page)


def _with_probes_of(stored: Manifest, job: _Job) -> _Job:
    """A default run keeps the probes that were the default when it began."""
    was, now = stored.settings, job.settings
    if was.probes or now.probes or was.skip != now.skip or not set(stored.probes) < set(job.manifest.probes):
        return job
    by_name = {probe.name: probe for probe in job.probes}
    probes = [by_name[name] for name in stored.probes if name in by_name]
    return replace(job, probes=probes, manifest=msgspec.structs.replace(job.manifest, probes=stored.probes))


def _refuse_unresumable(run: Run, job: _Job) -> None:
    _refuse_damaged(run)  # Saving a truncated run again would hide that evidence is missing.
    pairing.refuse_other_settings(run.folder, run.manifest, job.manifest)
    if (BASELINE in run.manifest.arms) != (BASELINE in job.live | job.saved):
        raise RunError(f"Cannot resume {run.folder}: one of the two is a check and the other a comparison.")


def _conclude(run: Run, probes: Sequence[Probe[Any]], page: bool) -> Result:
    try:
        result = judge_run(run, probes)
        run.save_result(result)
        if page:
            from assay.audit.pages import write_run_page  # Late, so that the first request leaves sooner.

            write_run_page(run, result)
    except (AssayError, OSError) as error:
        raise NotJudged(explained(error)) from error
    except Exception as error:
        again = shell_command(["assay", "report", str(run.folder), "--format", "html"])
        raise NotJudged(
            f"Assay itself failed while judging ({type(error).__name__}: {error}). The replies are kept. "
            f"For the traceback, run: ASSAY_DEBUG=1 {again}"
        ) from error
    return result


async def _collect(
    job: _Job,
    live: dict[str, Target],
    folder: Path,
    run: Run | None,
    stack: contextlib.ExitStack,
    progress: Progress,
    started: float,
) -> Run:
    keys, began = known_keys(job.settings, live.values()), time.time()
    async with contextlib.AsyncExitStack() as connections:
        transports, records = {}, {}
        for name, target in live.items():
            settings = job.settings_of(target)
            transports[name] = Transport(
                target.url, settings, direct=bool(target.command), hide=keys.distinctive
            )
            transports[name].throttle.say = progress.say
            connections.push_async_callback(transports[name].close)
            records[name] = await _identify_in_time(target, settings, transports[name], started)
        # Created only now, so that a wrong URL or key leaves no folder behind.
        run = run or stack.enter_context(Run.create(folder, job.manifest))
        for name, record in records.items():
            collection.admit(run, name, record)
        for name, source in job.saved.items():
            collection.copy_saved(run, name, source)
        for name, label in job.settings.labels.items():
            run.manifest.arms[name].label = label
        run.manifest.stopped = None
        run.manifest.settings = with_caps_of(job.settings, run.manifest.settings)
        try:
            await collection.collect(run, job.probes, transports, progress, started)
        except Unresponsive as error:
            run.manifest.stopped = str(error)
        except CannotConnect as error:
            arm = next(name for name in reversed(transports) if transports[name].url == error.url)
            lost = server_lost(run, arm, error, began, job.logs.get(arm), keys)
            _abandon(run, lost, progress)
            raise lost from error
        except BaseException as error:
            _abandon(run, error, progress)
            raise
        collection.scan_logs(run, job.logs, keys)
        run.save()
        return run


async def _identify_in_time(
    target: Target, settings: Settings, transport: Transport, started: float
) -> ArmRecord:
    try:
        async with asyncio.timeout(seconds_to_collect(settings, started)):
            return await collection.identify(target, settings, transport)
    except TimeoutError as error:
        message = f"--minutes ran out before {transport.url} said what it serves. Allow more."
        raise ServerError(message) from error


def _abandon(run: Run, error: BaseException, progress: Progress) -> None:
    """Keeps the evidence. A run that never got past its pilot has none, and must not block a second try."""
    manifest = run.manifest
    if isinstance(error, AssayError) and not all(arm.ready for arm in manifest.arms.values()):
        run.discard()
        return
    if isinstance(error, ServerLost):
        manifest.stopped = error.summary
    else:
        manifest.stopped = explained(error) if isinstance(error, AssayError | OSError) else "interrupted"
    with contextlib.suppress(OSError):  # On a full disk, the run.json that is there resumes as well.
        run.save()
    progress.say(f"The replies so far are kept. Carry on with: --resume --out {run.folder}")
