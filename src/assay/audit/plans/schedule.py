"""Takes cells through an executor: in order, each once, and on one node where speeds are compared."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import structs

from assay.audit.plans import store
from assay.audit.plans.cells import Cell, digest
from assay.audit.plans.job import Baseline, CellJob
from assay.audit.plans.settings import input_files, with_files, with_role
from assay.audit.plans.store import CellRecord
from assay.audit.plans.workers import Executor, Needs, Worker
from assay.errors import AssayError, RunError
from assay.evidence.matrix import Row
from assay.evidence.run import lock_folder, refuse_unless_empty
from assay.settings import Role
from assay.userfiles import file_sha256

MakeJob = Callable[[Cell, dict[str, str], tuple[Baseline, ...]], CellJob]


class Listener:
    """Hears how the cells are going, from any thread. This one stays silent."""

    def started(self, cell: Cell, number: int, total: int) -> None: ...
    def finished(self, row: Row, number: int, total: int, reused: bool) -> None: ...


@contextlib.contextmanager
def claimed(root: Path, marker: str, resume: bool) -> Iterator[None]:
    """Holds an output folder that is new, or that `marker` shows to be ours and `resume` allows."""
    ours = (root / marker).is_file()
    if ours and not resume:
        raise RunError(f"{root} already holds results. Add --resume to carry on, or choose another --out.")
    if not ours:
        refuse_unless_empty(root)
    root.mkdir(parents=True, exist_ok=True)
    lock = lock_folder(root)
    try:
        yield
    finally:
        if lock is not None:
            os.close(lock)


class Schedule:
    def __init__(self, root: Path, cells: Sequence[Cell], make_job: MakeJob) -> None:
        """Refuses a folder in which a finished cell was defined otherwise."""
        self._root, self._make_job = root, make_job
        self._cells = {cell.id: cell for cell in cells}
        self._digests: dict[str, str] = {}
        self._records: dict[str, CellRecord] = {}
        self._lock = threading.Lock()
        self._stopping = False
        for cell in cells:
            record, wanted = store.read_record(root / store.cell_folder(cell.id)), self._definition(cell)
            if record and record.definition == wanted:
                self._records[cell.id] = record
            elif record and record.evidence:
                changed = [k for k in wanted | record.definition if wanted.get(k) != record.definition.get(k)]
                raise RunError(
                    f"Cannot resume {root}: {cell.id} was run with another {', '.join(changed)}. Put that "
                    f"back, choose another --out, or remove {root / store.cell_folder(cell.id)} to rerun it."
                )

    def rows(self) -> dict[str, Row]:
        """Those that are up to date with the gates and with their baselines."""
        return {
            name: row for name, cell in self._cells.items() if (row := self._current_row(self._job(cell)))
        }

    def run(
        self,
        groups: list[list[Cell]],
        needs: Callable[[list[Cell]], Needs],
        executor: Executor,
        listener: Listener,
    ) -> None:
        wanted = {cell.id for group in groups for cell in group}
        order = [name for name in self._cells if name in wanted]
        numbers = {name: number for number, name in enumerate(order, 1)}
        settled = {name: threading.Event() for name in order}

        def run_group(group: list[Cell]) -> None:
            nodes = (record.node for cell in group if (record := self._records.get(cell.id)))
            node = next(filter(None, nodes), None) if len(group) > 1 else None
            try:
                with executor.worker(self._root, needs(group), node) as worker:
                    for cell in group:
                        for name in cell.baselines:
                            settled[name].wait()
                        self._settle(cell, worker, listener, numbers[cell.id], len(order))
                        settled[cell.id].set()
            finally:
                for cell in group:
                    settled[cell.id].set()

        if executor.parallel == 1:
            return run_group([self._cells[name] for name in order])
        with ThreadPoolExecutor(executor.parallel) as pool:
            try:
                list(pool.map(run_group, groups))
            except BaseException:
                self._stopping = True
                executor.stop()
                raise
        return None

    def _definition(self, cell: Cell) -> dict[str, str]:
        for path in set(input_files(cell.settings)) - self._digests.keys():
            self._digests[path] = file_sha256(Path(path))
        shaping = with_role(cell.settings, Role.SHAPES, Role.SETS_UP)
        parts = with_files({name: shaping[name] for name in cell.settings if name in shaping}, self._digests)
        parts |= (
            {"command": cell.launch.command, "env": cell.launch.env} if cell.launch else {"url": cell.url}
        )
        return {name: digest(value)[:16] for name, value in parts.items()}

    def _job(self, cell: Cell) -> CellJob:
        def evidence(name: str) -> str | None:
            return self._records[name].evidence if name in self._records else None

        baselines = tuple(Baseline(self._cells[name], evidence(name)) for name in cell.baselines)
        return self._make_job(cell, self._definition(cell), baselines)

    def _current_row(self, job: CellJob) -> Row | None:
        record = self._records.get(job.cell.id)
        return record.row if record and record.judged == job.judged else None

    def _settle(self, cell: Cell, worker: Worker, listener: Listener, number: int, total: int) -> None:
        job, record = self._job(cell), self._records.get(cell.id)
        folder = self._root / job.folder
        if record and record.evidence and (row := self._current_row(job)) and row.run:
            if store.is_whole(self._root / row.run):
                with self._lock:
                    return listener.finished(row, number, total, reused=True)
            record = None
        if self._stopping:
            return None
        if not record or not (record.evidence or (record.cut_off and record.paired_with == job.paired_with)):
            store.set_aside(folder)
        with self._lock:
            self._records.pop(cell.id, None)
            listener.started(cell, number, total)
        try:
            worker.do(job)
        except AssayError as error:
            if self._stopping:
                return None
            left = store.read_record(folder) or CellRecord(definition=job.definition)
            lost = job.crashed(self._root, error, left.node)
            store.write_record(folder, structs.replace(left, judged=job.judged, row=lost, worker_lost=True))
        record = store.read_record(folder)
        if record is None or record.row is None:
            raise RunError(f"{folder} was changed while its cell ran. Repeat the command with --resume.")
        with self._lock:
            self._records[cell.id] = record
            return listener.finished(record.row, number, total, reused=False)
