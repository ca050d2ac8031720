"""The contract between a plan and where it runs. An executor lends workers; each does one job at a time."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from assay.audit.plans.cells import Cell
from assay.errors import AssayError
from assay.probes.framework.session import Progress


class WorkerLost(AssayError):
    """The process or the node that was doing a job is gone."""


@dataclass(frozen=True, slots=True)
class Needs:
    cpus: float = 1.0
    gpus: float = 0.0


@dataclass(frozen=True, slots=True)
class Site:
    """What a job knows of the place where it runs."""

    root: Path  # the matrix folder, or a worker's copy of the parts that the job uses
    node: str
    files: Mapping[str, str]  # where the user's input files are, by their path on the user's machine
    progress: Progress


class Job(Protocol):
    @property
    def folder(self) -> str:
        """Relative to the root. The job writes nowhere else."""

    @property
    def reads(self) -> tuple[str, ...]:
        """Other jobs' folders."""

    @property
    def files(self) -> tuple[str, ...]:
        """The user's input files."""

    def perform(self, site: Site) -> None: ...


class Worker(Protocol):
    def do(self, job: Job) -> None:
        """Afterwards the job's folder is complete under the root. Raises `WorkerLost`."""


class Executor(Protocol):
    parallel: int  # workers that may be busy at once

    def admit(self, cells: list[Cell], needs: Needs) -> None:
        """Raises an error if these cells could never start."""

    def worker(self, root: Path, needs: Needs, node: str | None) -> contextlib.AbstractContextManager[Worker]:
        """Its jobs all run on one machine: `node`, if that is given."""

    def stop(self) -> None:
        """Ends every job that is still running."""
