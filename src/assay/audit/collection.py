"""Fills a run folder: identifies the live arms, copies the saved ones, and lets each probe collect."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from assay.audit.target import Target, pinned_by_launch
from assay.client.discovery import discover
from assay.client.masking import KnownKeys, public_command
from assay.client.secrets import public_settings
from assay.client.transport import Transport
from assay.errors import RunError
from assay.evidence.manifest import ArmRecord
from assay.evidence.run import Note, Run
from assay.probes.framework import Arm, Probe, Session, View
from assay.probes.framework.pilot import PILOT, pilot
from assay.probes.framework.registry import alpha_of
from assay.probes.framework.session import Progress
from assay.records import BASELINE, CANDIDATE, Server
from assay.settings import Settings

LOG = "log"


async def identify(target: Target, settings: Settings, transport: Transport) -> ArmRecord:
    server = await discover(transport, settings.model)
    if pinned := pinned_by_launch(target):
        speculation = msgspec.structs.replace(server.speculation, enabled=True, pinned=pinned)
        server = msgspec.structs.replace(server, speculation=speculation)
    return ArmRecord(
        server=server,
        settings=public_settings(settings),
        label=target.label,
        command=public_command(target.command),
    )


def admit(run: Run, name: str, found: ArmRecord) -> None:
    """Adds a live arm, or on resuming makes sure that it is still the same server."""
    stored = run.manifest.arms.setdefault(name, found)

    def identity(server: Server) -> dict[str, Any]:
        drafting = server.speculation
        return {
            "model": server.model,
            "kind": server.dialect,
            "version": server.version,
            "speculation": (drafting.enabled, drafting.draft_tokens, drafting.pinned, drafting.lossy),
        } | ({"URL": server.url} if name in (BASELINE, CANDIDATE) and not found.command else {})

    before, now = identity(stored.server), identity(found.server)
    changed = [f"its {key} was {before[key]} and is now {now[key]}" for key in now if before[key] != now[key]]
    if stored.saved_from:
        changed = [f"it was the saved run {stored.saved_from}"]
    if changed:
        raise RunError(
            f"Cannot resume {run.folder} on another {name}: {'; '.join(changed)}. "
            "Give the first server again, or choose another --out."
        )
    stored.server = msgspec.structs.replace(stored.server, url=found.server.url)


def copy_saved(run: Run, name: str, folder: Path) -> None:
    """Copies a saved run's candidate in, with the arms that scored it, so that the new run stands alone."""
    if (stored := run.manifest.arms.get(name)) and stored.saved_from != str(folder):
        raise RunError(f"Cannot resume {run.folder}: its {name} is not {folder}. Choose another --out.")
    if stored and stored.ready:
        return
    with Run.open(folder) as saved:
        renamed = {CANDIDATE: name}
        for helper in ("reference", "sibling"):
            renamed |= {
                old: f"{name}-{helper}"
                for old in (f"{CANDIDATE}-{helper}", helper)
                if old in saved.manifest.arms
            }
        for probe, arm in saved.exchanges.groups():
            if arm in renamed and probe in (PILOT, *run.manifest.probes):
                for key in saved.exchanges.keys(probe, arm):
                    exchange = saved.exchanges.get(probe, arm, key)
                    if exchange and run.exchanges.get(probe, renamed[arm], key) is None:
                        run.exchanges.append(
                            msgspec.structs.replace(exchange, id=run.next_id(probe), arm=renamed[arm])
                        )
        for probe, arm in saved.notes.groups():
            for key in saved.notes.keys(probe, arm) if arm in renamed else ():
                if note := saved.notes.get(probe, arm, key):
                    run.notes.append(msgspec.structs.replace(note, arm=renamed[arm]))
        for old, new in renamed.items():
            record = saved.manifest.arms[old]
            run.manifest.arms[new] = msgspec.structs.replace(record, saved_from=str(folder), ready=True)
    run.save()


async def collect(
    run: Run, probes: Sequence[Probe[Any]], transports: Mapping[str, Transport], progress: Progress
) -> None:
    manifest = run.manifest
    for name, transport in transports.items():
        record = manifest.arms[name]
        if name in (BASELINE, CANDIDATE) and not record.ready:
            record.server = await pilot(Arm(run, PILOT, name, transport, progress))
            _warn_of_thinking(record.server, name, progress)
        record.ready = True
        run.save()
    for number, probe in enumerate(probes, 1):
        if probe.name not in manifest.collected:
            progress.probe(probe.name, number, len(probes))
            options = probe.read_options(manifest.settings)
            view = View(run, probe.name, options, alpha_of(probe.name, manifest.probes))
            await probe.collect(Session(run, view, dict(transports), progress))
            manifest.collected.append(probe.name)
            run.save()


def _warn_of_thinking(server: Server, name: str, progress: Progress) -> None:
    if server.thinking_tokens > 200:
        # A default audit has about 60 natural replies, four at a time, and harder than the pilot.
        minutes = 2 + 60 * server.thinking_tokens / 100 / 60
        progress.say(
            f"The {name} thought for {server.thinking_tokens:,} tokens on the pilot. At 100 tokens/s "
            f"a default audit may take about {minutes:.0f} minutes; a lower --reasoning-effort shortens it."
        )


def scan_logs(run: Run, logs: Mapping[str, Path], keys: KnownKeys) -> None:
    for name, path in logs.items():
        from assay.evidence.serverlog import scan_log

        if name in run.manifest.arms:
            record, scan = run.manifest.arms[name], scan_log(path, hide=keys.hide)
            run.notes.append(Note(probe=LOG, arm=name, key="scan", value=msgspec.to_builtins(scan)))
            if scan.kv_capacity_tokens and not record.server.kv_capacity_tokens:
                record.server = msgspec.structs.replace(
                    record.server, kv_capacity_tokens=scan.kv_capacity_tokens
                )
