"""Runs a plan, and keeps matrix.json up to date after every cell."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from assay.audit.plans.cells import Cell, Plan
from assay.audit.plans.executors import LocalExecutor
from assay.audit.plans.job import CellJob
from assay.audit.plans.rows import matrix_of
from assay.audit.plans.schedule import Listener, Schedule, claimed
from assay.audit.plans.settings import fetch_data, probes_of
from assay.audit.plans.workers import Executor, Needs
from assay.evidence.matrix import MATRIX, Matrix, Row
from assay.evidence.run import PAGE, write_json


def run_plan(
    plan: Plan,
    out: str | Path,
    *,
    only: Sequence[str] = (),
    resume: bool = False,
    executor: Executor | None = None,
    listener: Listener | None = None,
) -> Matrix:
    root, cells, executor = Path(out).expanduser(), plan.select(list(only)), executor or LocalExecutor()
    needs, groups = partial(_needs, plan), _groups(cells)
    for group in groups:
        executor.admit(group, needs(group))
    fetch_data(cells)
    with claimed(root, MATRIX, resume):
        schedule = Schedule(root, plan.cells, partial(CellJob, together=plan.together))
        (root / PAGE).unlink(missing_ok=True)  # It would show old results if this command is cut off.
        recorder = _Recorder(root, plan, cells, schedule.rows(), listener or Listener())
        try:
            schedule.run(groups, needs, executor, recorder)
        finally:
            recorder.done = schedule.rows()
            recorder.save()
        return matrix_of(plan, cells, recorder.done)


class _Recorder(Listener):
    def __init__(self, root: Path, plan: Plan, cells: list[Cell], done: dict[str, Row], to: Listener) -> None:
        self.done, self._root, self._plan, self._cells, self._to = done, root, plan, cells, to
        self.save()

    def save(self) -> None:
        write_json(self._root / MATRIX, matrix_of(self._plan, self._cells, self.done))

    def started(self, cell: Cell, number: int, total: int) -> None:
        if self.done.pop(cell.id, None):
            self.save()
        self._to.started(cell, number, total)

    def finished(self, row: Row, number: int, total: int, reused: bool) -> None:
        if not reused:
            self.done[row.id] = row
            self.save()
        self._to.finished(row, number, total, reused)


def _groups(cells: list[Cell]) -> list[list[Cell]]:
    """Cells that must share a node and take turns: those whose speeds are compared, or that share a URL."""
    leader = {cell.id: cell.id for cell in cells}

    def find(name: str) -> str:
        while leader[name] != name:
            name = leader[name]
        return name

    urls: dict[str, str] = {}
    for cell in cells:
        linked = [urls.setdefault(cell.url, cell.id)] if cell.url else []
        for other in (*linked, *(cell.baselines if "speed" in probes_of(cell) else ())):
            leader[find(cell.id)] = find(other)
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(find(cell.id), []).append(cell)
    # A group holds its resources while it waits, so none may wait for a cell of another.
    if any(
        len(g) > 1 and any(find(name) != find(c.id) for c in g for name in c.baselines)
        for g in groups.values()
    ):
        return [cells]
    return list(groups.values())


def _needs(plan: Plan, group: list[Cell]) -> Needs:
    by_id = {cell.id: cell for cell in plan.cells} if plan.together else {}
    at_once = [[cell, *(by_id[name] for name in cell.baselines[:1] if by_id)] for cell in group]
    return Needs(
        cpus=max(sum(cell.cpus for cell in cells) for cells in at_once),
        gpus=max(sum(cell.gpus for cell in cells) for cells in at_once),
    )
