"""From a run folder to a verdict, with no network."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from assay.audit import coverage
from assay.audit.collection import LOG
from assay.audit.endpoint_findings import endpoint_findings
from assay.evidence.run import Run
from assay.probes.framework import NoOptions, Probe, View
from assay.probes.framework.refusals import untested
from assay.probes.framework.registry import all_probes, alpha_of
from assay.probes.framework.sweep import Sweep
from assay.probes.load.replica_cause import blame_replicas
from assay.promptfiles.notes import prompt_findings
from assay.quoting import shell_command
from assay.records import BASELINE, CANDIDATE, Finding, Result, Status, Verdict, excerpt

if TYPE_CHECKING:
    from assay.evidence.serverlog import LogScan

PINNED = "acceptance.pinned"
_NOT_QUALITY = ("speed.", "acceptance.", "run.", "log.", "completion.finished")


def judge_run(run: Run, probes: Sequence[Probe[Any]] | None = None) -> Result:
    manifest = run.manifest
    known = all_probes() | {probe.name: probe for probe in probes or ()}
    sweep, findings = Sweep(run), [*_run_findings(run), *coverage.cut_findings(run)]
    by_probe: dict[str, list[Finding]] = {}
    if CANDIDATE in manifest.arms:
        for name in manifest.probes:
            by_probe[name] = list(_probe_findings(run, name, known.get(name), sweep))
            findings += by_probe[name]
        findings = sweep.add_to(findings, View(run, "", NoOptions(), alpha_of(None, manifest.probes)))
        findings += _log_findings(run)
    findings = blame_replicas(_refuse_pinned(run, findings))
    findings += _unmet_requirements(run, findings)
    findings = [_with_reproduce(run, _waived(run, finding)) for finding in findings]
    not_covered = coverage.not_covered(run, by_probe)
    asked_for = set(manifest.settings.probes) - {*manifest.settings.skip, *manifest.settings.waivers}
    verdict, reason = verdict_of(findings, [name for name in not_covered if name in asked_for])
    skipped = sum(finding.status is Status.SKIPPED for finding in findings)
    return Result(
        verdict=verdict,
        findings=tuple(findings),
        reason=reason,
        skipped=skipped,
        run=str(run.folder),
        not_covered=not_covered,
    )


def _probe_findings(run: Run, name: str, probe: Probe[Any] | None, sweep: Sweep) -> Iterator[Finding]:
    if probe is None:
        summary = f"the {name} probe is not installed, so its evidence was not judged"
        yield Finding(f"{name}.judged", CANDIDATE, Status.INCONCLUSIVE, summary)
    elif any(arm.formats.get(name, 1) > probe.format for arm in run.manifest.arms.values()):
        summary = f"a newer {name} probe stored this evidence; upgrade to judge it"
        yield Finding(f"{name}.judged", CANDIDATE, Status.INCONCLUSIVE, summary)
    elif absence := coverage.absence(probe, run):
        yield Finding(f"{name}.judged", CANDIDATE, Status.SKIPPED, absence)
    elif coverage.lacks_sense(probe, run):
        yield coverage.senseless_finding(probe, run)
    elif name not in run.manifest.unfinished_probes:
        options, cut = probe.read_options(run.manifest.settings), coverage.cuts(run).get(name)
        try:
            view = View(run, name, options, alpha_of(name, run.manifest.probes), sweep.see)
            found = [*untested(view, probe.expected_statuses), *probe.judge(view)]
            yield from coverage.as_cut_short(found, cut) if cut else found
        except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
            # A note that still is JSON, but not of its probe's shape, was damaged too.
            if not (cut or run.damage() or isinstance(error, msgspec.ValidationError)):
                raise
            summary = f"its evidence is too {'incomplete' if cut else 'damaged'} to judge"
            yield Finding(f"{name}.judged", CANDIDATE, Status.INCONCLUSIVE, summary)


def _run_findings(run: Run) -> Iterator[Finding]:
    manifest = run.manifest
    if damage := run.damage():
        cause = "The folder was cut short or edited. What is readable was judged; restore it from a copy."
        yield Finding("run.intact", CANDIDATE, Status.INCONCLUSIVE, "; ".join(damage), cause=cause)
    if missing := manifest.unfinished_probes:
        summary = f"stopped before the end of {', '.join(missing)}: {manifest.stopped or 'interrupted'}"
        cause = "Repeat the command with --resume and the same --out."
        yield Finding("run.complete", CANDIDATE, Status.INCONCLUSIVE, summary, cause=cause)
    yield from coverage.canary_findings(run)
    yield from prompt_findings(manifest)
    if manifest.dropped_prompts:
        shared, dropped = len(manifest.prompts), manifest.dropped_prompts
        summary = f"paired on {shared} shared prompts; {dropped} dropped"
        yield Finding("run.pairing", CANDIDATE, Status.INFO, summary, {"shared": shared, "dropped": dropped})
    yield from endpoint_findings(run)


def _log_scan(run: Run, arm: str) -> "LogScan | None":
    if (note := run.notes.get(LOG, arm, "scan")) is None:
        return None
    from assay.evidence.serverlog import LogScan

    return msgspec.convert(note.value, LogScan)


def _log_findings(run: Run) -> Iterator[Finding]:
    scan = _log_scan(run, CANDIDATE)
    if scan is None:
        if path := run.manifest.settings.server_log:
            summary = f"the server's log, {path}, was not scanned"
            cause = "Repeat the command with --resume, the same --out and --server-log."
            yield Finding("log.errors", CANDIDATE, Status.INCONCLUSIVE, summary, cause=cause)
        return
    baseline = _log_scan(run, BASELINE)
    shared = {event.kind for event in baseline.events} if baseline else set()
    for event in scan.events:
        gates = event in scan.faults and event.kind not in shared
        yield Finding(
            f"log.{event.kind}",
            CANDIDATE,
            Status.FAIL if gates else Status.INFO,
            f"{'pre-existing: ' * (event.kind in shared)}{event.kind.replace('_', ' ')} in the server's log, "
            f"{event.count} times from line {event.first_line}: {excerpt(''.join(event.examples[:1]), 160)}",
            {"count": event.count, "first_line": event.first_line, "examples": event.examples},
            expected="the server logs no error",
            cause="The server met an error, even if it answered 200. Read its log from that line.",
        )
    if not scan.faults:
        status = Status.PASS if scan.lines else Status.SKIPPED
        yield Finding("log.errors", CANDIDATE, status, f"no error in {scan.lines} lines of the server's log")


def _pinned_in_log(run: Run, arm: str) -> str | None:
    """llama.cpp shows its synthetic acceptance nowhere else."""
    events = scan.events if (scan := _log_scan(run, arm)) else ()
    return next((f"line {e.first_line} of its log" for e in events if e.kind == "draft_pinned"), None)


def _refuse_pinned(run: Run, findings: list[Finding]) -> list[Finding]:
    """Synthetic acceptance keeps drafts whatever the model thinks of them, so its text means nothing."""
    pinned = {f.arm: f for f in findings if f.check == PINNED and f.status is Status.INCONCLUSIVE}
    for name in (BASELINE, CANDIDATE):
        arm = run.manifest.arms.get(name)
        setting = arm and (arm.server.speculation.pinned or _pinned_in_log(run, name))
        if setting and name not in pinned:
            summary = f"acceptance is pinned ({setting}), so quality was not judged"
            cause = "Pinned acceptance is for speed benchmarks only. Restart without it to audit quality."
            pinned[name] = Finding(PINNED, name, Status.INCONCLUSIVE, summary, cause=cause)
    if not pinned:
        return findings
    reason = f"not judged: the {next(iter(pinned))}'s acceptance is pinned"
    kept = [
        f if f.check.startswith(_NOT_QUALITY) else Finding(f.check, f.arm, Status.SKIPPED, reason)
        for f in findings
        if f.check != PINNED
    ]
    return [*pinned.values(), *kept]


def _unmet_requirements(run: Run, findings: list[Finding]) -> list[Finding]:
    judged = {f.check for f in findings if f.status is not Status.SKIPPED}
    summary = "required, but this run did not judge it; check its spelling, and that its probe ran"
    required = run.manifest.settings.require
    return [
        Finding(check, CANDIDATE, Status.INCONCLUSIVE, summary) for check in required if check not in judged
    ]


def _waived(run: Run, finding: Finding) -> Finding:
    waivers = run.manifest.settings.waivers
    reason = waivers.get(finding.check) or waivers.get(finding.check.partition(".")[0])
    # A run that is cut short, damaged or pinned has not shown that anything is right.
    waivable = not finding.check.startswith("run.") and finding.check != PINNED
    if reason and waivable and finding.status in (Status.FAIL, Status.INCONCLUSIVE):
        figures = finding.figures | {"waived_status": finding.status.value}
        return replace(finding, status=Status.INFO, waived=reason, figures=figures)
    return finding


def _with_reproduce(run: Run, finding: Finding) -> Finding:
    if finding.reproduce or not (finding.waived or finding.status in (Status.FAIL, Status.INCONCLUSIVE)):
        return finding
    cited = [exchange for name in finding.exchanges[:2] if (exchange := run.exchanges.by_id(name))]
    cited = [exchange for exchange in cited if exchange.arm in run.manifest.arms]
    if not cited:
        return replace(finding, reproduce=shell_command(["assay", "judge", str(run.folder)]))
    # One command has one --url, so it replays one arm: the finding's own, if that is cited.
    name = finding.arm if any(exchange.arm == finding.arm for exchange in cited) else cited[0].arm
    arm, ids = run.manifest.arms[name], [exchange.id for exchange in cited if exchange.arm == name]
    words = ["assay", "replay", str(run.folder), *ids, "--url", arm.server.url]
    if arm.settings.api_key_env:  # Else the default key would go to a server that has its own.
        words += ["--api-key-env", arm.settings.api_key_env]
    return replace(finding, reproduce=shell_command(words))


def verdict_of(findings: list[Finding], idle: list[str]) -> tuple[Verdict, str]:
    def named(status: Status) -> list[str]:
        return list(dict.fromkeys(f.check for f in findings if f.status is status))

    if failed := named(Status.FAIL):
        return Verdict.FAIL, f"{', '.join(failed)} failed"
    if undecided := named(Status.INCONCLUSIVE):
        return Verdict.INCONCLUSIVE, f"{', '.join(undecided)} could not be decided"
    if idle:
        return Verdict.INCONCLUSIVE, f"{', '.join(idle)} was asked for, and wholly skipped"
    if not (passed := named(Status.PASS)):
        return Verdict.INCONCLUSIVE, "no check passed"
    waived = {finding.check for finding in findings if finding.waived}
    return Verdict.PASS, f"{len(passed)} checks passed" + f", {len(waived)} waived" * bool(waived)
