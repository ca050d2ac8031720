"""Chooses where cells run: in this process, or on Ray."""

import contextlib
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from assay.audit.plans.cells import Cell
from assay.audit.plans.serving import require_program
from assay.audit.plans.workers import Executor, Job, Needs, Site, Worker, WorkerLost
from assay.errors import InputError
from assay.probes.framework.session import Progress

__all__ = ["Executor", "Job", "LocalExecutor", "Needs", "Site", "Worker", "WorkerLost", "open_executor"]


class LocalExecutor:
    """This process, one cell at a time."""

    parallel = 1

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress or Progress()

    def admit(self, cells: list[Cell], needs: Needs) -> None:
        for cell in cells:
            require_program(cell)

    @contextlib.contextmanager
    def worker(self, root: Path, needs: Needs, node: str | None) -> Iterator[Worker]:
        yield _LocalWorker(Site(root, platform.node(), {}, self._progress))

    def stop(self) -> None:
        """Jobs run in the caller's own thread, so none outlasts it."""


@dataclass(frozen=True, slots=True)
class _LocalWorker:
    site: Site

    def do(self, job: Job) -> None:
        job.perform(self.site)


@contextlib.contextmanager
def open_executor(
    name: str, ray_address: str | None = None, progress: Progress | None = None
) -> Iterator[Executor]:
    if name == "ray":
        from assay.audit.plans.ray_executor import RayExecutor

        # Ray prints its own notices, and standard output is for the result alone.
        with contextlib.redirect_stdout(sys.stderr), contextlib.closing(RayExecutor(ray_address)) as executor:
            yield executor
    elif ray_address:
        raise InputError("--ray-address has no effect on local cells. Add --executor ray, or leave it out.")
    else:
        yield LocalExecutor(progress)
