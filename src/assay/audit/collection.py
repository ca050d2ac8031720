"""Fills a run folder: identifies the live arms, copies the saved ones, and lets each probe collect."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from assay.audit.budget import Budget, OutOfTokens, seconds_to_collect
from assay.audit.cost import tokens_ahead
from assay.audit.coverage import sends_nothing
from assay.audit.pilot import pilot
from assay.audit.target import Target, pinned_by_launch
from assay.client.discovery import discover
from assay.client.masking import KnownKeys, public_command
from assay.client.secrets import public_settings
from assay.client.spending import Tokens
from assay.client.transport import Transport
from assay.errors import RunError
from assay.evidence.manifest import ArmRecord, Cut
from assay.evidence.run import Note, Run
from assay.probes.framework import Arm, Probe, Session, View
from assay.probes.framework.pacing import Pacer
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.registry import alpha_of
from assay.probes.framework.session import Progress, Throttled, Unresponsive
from assay.records import BASELINE, CANDIDATE, Server
from assay.settings import Settings
from assay.traffic.player import each

LOG = "log"


async def identify(target: Target, settings: Settings, transport: Transport) -> ArmRecord:
    server = await discover(transport, settings.model, settings.dialect)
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
            "API": server.api,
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
    run: Run,
    probes: Sequence[Probe[Any]],
    transports: Mapping[str, Transport],
    progress: Progress,
    began: float | None = None,
) -> None:
    """`began` is when --minutes started to count, by `time.monotonic`."""
    await _Collection(run, probes, transports, progress, began or time.monotonic()).run()


class _Collection:
    def __init__(
        self,
        run: Run,
        probes: Sequence[Probe[Any]],
        transports: Mapping[str, Transport],
        progress: Progress,
        began: float,
    ) -> None:
        self._run, self._transports, self._progress, self._began = run, dict(transports), progress, began
        self._manifest, self._all_probes = run.manifest, list(probes)
        self._live = [run.manifest.arms[name] for name in transports]
        cut = {name for arm in self._live for name in arm.cut}
        run.manifest.collected = [name for name in run.manifest.collected if name not in cut]
        self._left = [probe for probe in probes if probe.name not in run.manifest.collected]
        urls = {name: transport.url for name, transport in transports.items()}
        typical = self._typical = {probe.name: self._typical_tokens(probe) for probe in self._left}
        self._budget = Budget(run.manifest.settings, began, urls, typical, progress)

    def _typical_tokens(self, probe: Probe[Any]) -> Tokens:
        settings = self._manifest.settings
        arms = len(self._transports.keys() & {BASELINE, CANDIDATE})
        prompt, output = probe.typical_tokens(settings, probe.read_options(settings))
        return Tokens(arms * prompt, arms * output)

    async def run(self) -> None:
        self._note_formats()
        limit = asyncio.timeout(seconds_to_collect(self._manifest.settings, self._began))
        try:
            async with limit:
                await self._pilot()
                self._announce_cost()
                await each(list(self._left), self._collect, len(self._left) if self._budget.limited else 1)
        except TimeoutError:
            if not limit.expired():
                raise
            if not all(arm.ready for arm in self._live):
                raise Unresponsive("--minutes ran out during the pilot") from None
            for probe in list(self._left):
                self._cut(probe, Cut.MINUTES, self._transports)

    def _announce_cost(self) -> None:
        judged = (probe for probe in self._left if not sends_nothing(probe, self._run))
        if message := tokens_ahead([self._typical[probe.name] for probe in judged], self._live):
            self._progress.say(message)

    def _note_formats(self) -> None:
        for name in self._transports:
            record = self._manifest.arms[name]
            record.cut = {}
            for probe in self._left:
                begun = bool(self._run.exchanges.keys(probe.name, name))
                record.formats.setdefault(probe.name, 1 if begun else probe.format)

    async def _pilot(self) -> None:
        for name, transport in self._transports.items():
            record = self._manifest.arms[name]
            if name in (BASELINE, CANDIDATE) and not record.ready:
                try:
                    with self._budget.pacer(PILOT) as pacer:
                        record.server = await pilot(
                            Arm(self._run, PILOT, name, transport, self._progress, pacer)
                        )
                except (Throttled, OutOfTokens) as error:
                    raise Unresponsive(f"{error}, in the pilot") from error
                _warn_of_thinking(record.server, name, self._progress)
            record.ready = True
            self._run.save()

    async def _collect(self, probe: Probe[Any]) -> None:
        if not self._budget.limited:
            self._progress.probe(probe.name, self._all_probes.index(probe) + 1, len(self._all_probes))
        with self._budget.pacer(probe.name) as pacer:
            try:
                await self._collect_from(probe, self._transports, pacer)
            except OutOfTokens:
                self._cut(probe, Cut.TOKEN_BUDGET, self._transports)
        if not any(probe.name in arm.cut for arm in self._live):
            self._manifest.collected.append(probe.name)
        self._left.remove(probe)
        self._run.save()

    async def _collect_from(self, probe: Probe[Any], transports: dict[str, Transport], pacer: Pacer) -> None:
        if sends_nothing(probe, self._run):
            return
        options = probe.read_options(self._manifest.settings)
        view = View(self._run, probe.name, options, alpha_of(probe.name, self._manifest.probes))
        session = Session(self._run, view, transports, self._progress, pacer)
        for arm in session.arms:
            arm.any_temperature = not probe.needs_greedy
        try:
            await probe.collect(session)
        except Throttled as throttled:
            self._cut(probe, Cut.THROTTLED, [throttled.arm])
            if throttled.arm == BASELINE and CANDIDATE in transports:  # The candidate may still show a fault.
                others = {name: transport for name, transport in transports.items() if name != BASELINE}
                await self._collect_from(probe, others, pacer)
            elif CANDIDATE in transports:
                self._cut(probe, Cut.THROTTLED, [CANDIDATE])

    def _cut(self, probe: Probe[Any], why: Cut, arms: Iterable[str]) -> None:
        for name in arms:
            self._manifest.arms[name].cut.setdefault(probe.name, why)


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
            record.server = msgspec.structs.replace(
                record.server,
                kv_capacity_tokens=record.server.kv_capacity_tokens or scan.kv_capacity_tokens,
                kv_cache_mib=scan.kv_cache_mib,
                kv_cache_type=scan.kv_cache_type,
            )
