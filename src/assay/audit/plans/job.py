"""One cell's work: start its server, audit it, compare it with its baselines, and record the row."""

import contextlib
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from assay.audit import runner
from assay.audit.judging import judge_run
from assay.audit.launch import ServerCrashed, log_tail
from assay.audit.pages import write_run_page
from assay.audit.plans import rows, store
from assay.audit.plans.cells import Cell, digest, folder_name
from assay.audit.plans.serving import public_command, served
from assay.audit.plans.settings import input_files, probes_of, varied, with_files, with_role
from assay.audit.plans.store import CellRecord
from assay.audit.plans.workers import Site
from assay.audit.target import Target
from assay.errors import AssayError, explained
from assay.evidence.manifest import Manifest
from assay.evidence.matrix import Comparison, Outcome, Row
from assay.evidence.run import MANIFEST, Run, is_run, read_manifest, write_json
from assay.probes.framework.registry import build_settings
from assay.records import BASELINE, Result, Verdict
from assay.settings import Role, Settings


@dataclass(frozen=True)
class Baseline:
    cell: Cell
    evidence: str | None  # None if it crashed


@dataclass(frozen=True)
class CellJob:
    cell: Cell
    definition: dict[str, str]
    baselines: tuple[Baseline, ...] = ()
    together: bool = False

    @property
    def folder(self) -> str:
        return store.cell_folder(self.cell.id)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.run_of(base.cell) for base in self.baselines if base.evidence)

    @property
    def files(self) -> tuple[str, ...]:
        cells = (self.cell, *(base.cell for base in self.baselines))
        return tuple(path for cell in cells for path in input_files(cell.settings))

    @property
    def judged(self) -> str:
        gates = with_role(self.cell.settings, Role.JUDGES)
        return digest([gates, [(base.cell.id, base.evidence) for base in self.baselines]])

    @property
    def paired_with(self) -> str | None:
        return self.baselines[0].evidence if self.baselines else None

    def perform(self, site: Site) -> None:
        folder = site.root / self.folder
        record = store.read_record(folder) or CellRecord(definition=self.definition)
        try:
            result = None
            if record.evidence is None:
                record = CellRecord(definition=self.definition, node=site.node, paired_with=self.paired_with)
                store.write_record(folder, record)
                try:
                    result = self.collect(site)
                except runner.NotJudged:
                    record = self._keep_if_finished(site, record)
                    raise
                record = self._keep_if_finished(site, record)
            row = self.row(site, result, record)
        except Exception as error:
            if not isinstance(error, AssayError | OSError) and os.environ.get("ASSAY_DEBUG"):
                raise
            row = self.crashed(site.root, error, site.node)
        store.write_record(folder, structs.replace(record, judged=self.judged, row=row, worker_lost=False))

    def collect(self, site: Site) -> Result:
        folder, settings = site.root / self.folder, self.settings(self.cell, site)
        first = next((base for base in self.baselines[:1] if base.evidence), None)
        resume = self._prepare_resume(site, first)
        how: dict[str, Any] = {"out": folder / store.RUN, "resume": resume, "progress": site.progress}
        with contextlib.ExitStack() as stack:
            target = stack.enter_context(served(self.cell, folder / store.LOG, append=resume))
            if first is None:
                return runner.check(target, settings, **how)
            base: Path | Target = site.root / self.run_of(first.cell)
            if self.together:
                live = stack.enter_context(served(first.cell, folder / "baseline.log", append=resume))
                base = replace(live, settings=self.settings(first.cell, site))
            return runner.compare(base, target, settings, vary=varied(first.cell, self.cell), **how)

    def settings(self, cell: Cell, site: Site) -> Settings:
        values = with_files(cell.settings, site.files)
        # A comparison would otherwise take the baseline's probes.
        if self.baselines and probes_of(cell) != probes_of(self.baselines[0].cell) and "probes" not in values:
            values["skip"] = [
                name for name in probes_of(self.baselines[0].cell) if name not in probes_of(cell)
            ]
        return build_settings(values)

    def row(self, site: Site, result: Result | None, record: CellRecord) -> Row:
        run = site.root / self.run_of(self.cell)
        result = result or self._judge_again(run)
        comparisons = tuple(self._comparison(site, base, result, record) for base in self.baselines)
        outcome, reason = rows.own_outcome(result, self.cell.is_baseline)
        row = self.bare_row(site.root, record.node, outcome, reason)
        return rows.completed(structs.replace(row, run=self.run_of(self.cell)), result, run, comparisons)

    def crashed(self, root: Path, error: Exception, node: str) -> Row:
        store.withdraw_verdict(root / self.run_of(self.cell))
        if isinstance(error, ServerCrashed):
            whose = "" if error.log.name == store.LOG else " (the baseline's)"
            reason, tail = error.reason + whose, error.tail
        else:
            known = isinstance(error, AssayError | OSError)
            reason = explained(error) if known else f"Assay itself failed ({type(error).__name__}: {error})"
            tail = log_tail(root / self.folder / store.LOG)
        return structs.replace(self.bare_row(root, node, Outcome.CRASHED, reason), log_tail=tail)

    def bare_row(self, root: Path, node: str, outcome: Outcome, reason: str) -> Row:
        cell, log = self.cell, f"{self.folder}/{store.LOG}"
        return Row(
            id=cell.id,
            arm=cell.arm,
            axes=cell.axes,
            outcome=outcome,
            reason=reason,
            log=log if (root / log).exists() else None,
            command=public_command(cell.launch.command) if cell.launch else (),
            node=node,
        )

    def run_of(self, cell: Cell) -> str:
        return f"{store.cell_folder(cell.id)}/{store.RUN}"

    def _keep_if_finished(self, site: Site, record: CellRecord) -> CellRecord:
        manifest = read_manifest(site.root / self.run_of(self.cell))
        if not manifest.unfinished_probes:
            record = structs.replace(record, evidence=manifest.nonce)
            store.write_record(site.root / self.folder, record)
        return record

    def _prepare_resume(self, site: Site, first: Baseline | None) -> bool:
        """An interrupted run carries on, even if its baseline's folder has moved or the gates changed."""
        folder = site.root / self.run_of(self.cell)
        if not is_run(folder):
            shutil.rmtree(folder, ignore_errors=True)
            return False
        manifest = read_manifest(folder)
        if first and (saved := manifest.arms.get(BASELINE)) and saved.saved_from:
            saved.saved_from = str(site.root / self.run_of(first.cell))
        self._save_with_gates(folder, manifest)
        return True

    def _save_with_gates(self, folder: Path, manifest: Manifest) -> None:
        """Not `Run.save`, whose fresh counts would record a truncated journal as whole."""
        manifest.settings = build_settings(with_role(self.cell.settings, Role.JUDGES), manifest.settings)
        write_json(folder / MANIFEST, manifest)

    def _judge_again(self, folder: Path) -> Result:
        with Run.open(folder, writable=True) as run:
            self._save_with_gates(folder, run.manifest)
            result = judge_run(run)
            run.save_result(result)
            write_run_page(run, result)
        return result

    def _comparison(self, site: Site, base: Baseline, own: Result, record: CellRecord) -> Comparison:
        name, run = base.cell.id, self.run_of(self.cell)
        if base.evidence is None:
            reason = f"not compared: {name} did not finish; alone, the verdict is {own.verdict}"
            return Comparison(baseline=name, verdict=Verdict.INCONCLUSIVE, reason=reason)
        if record.evidence is None or record.paired_with == base.evidence:
            return rows.comparison(name, own, run)
        out = f"{self.folder}/against/{folder_name(name)}"
        shutil.rmtree(site.root / out, ignore_errors=True)  # It holds only copies.
        settings, vary = self.settings(self.cell, site), varied(base.cell, self.cell)
        saved = site.root / self.run_of(base.cell), site.root / run
        return rows.comparison(name, runner.compare(*saved, settings, vary=vary, out=site.root / out), out)
