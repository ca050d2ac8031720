"""The half of the Ray executor that lives on a node: a scratch folder, and the jobs done in it."""

import os
import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from assay.audit.plans.workers import Job, Site
from assay.errors import AssayError
from assay.probes.framework.session import Progress

CHUNK_BYTES = 8 * 2**20
Listing = dict[str, tuple[int, int]]  # size and time of change, by path


def listing(root: Path, folder: str) -> Listing:
    found = {}
    for parent, _, names in os.walk(root / folder):
        for path in (Path(parent, name) for name in names):
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            found[path.relative_to(root).as_posix()] = (status.st_size, status.st_mtime_ns)
    return found


def node_name(host: str, node_id: str) -> str:
    return f"{host}/{node_id[:8]}"


class Bench:
    """A Ray actor with two threads, so that evidence can be fetched while a job runs."""

    def __init__(self) -> None:
        import ray

        # Inside Ray's own session folder, so that what a killed worker leaves goes when that is cleared.
        session = getattr(ray.get_runtime_context().worker.node, "get_session_dir_path", lambda: None)()
        self._root = Path(tempfile.mkdtemp(prefix="assay-", dir=session))

    def describe(self) -> tuple[str, str, str]:
        """The node's name, its version of Assay, and the scratch folder."""
        import ray

        name = node_name(platform.node(), ray.get_runtime_context().get_node_id())
        return name, version("llm-assay"), str(self._root)

    def perform(self, job: Job, files: dict[str, str]) -> str | None:
        """Returns the message of an error that the user can act on."""
        placed = {original: str(self._root / name) for original, name in files.items()}
        try:
            job.perform(Site(self._root, self.describe()[0], placed, Progress()))
        except AssayError as error:
            return str(error)
        return None

    def list(self, folder: str) -> Listing:
        return listing(self._root, folder)

    def read(self, name: str, offset: int) -> bytes:
        try:
            with (self._root / name).open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except FileNotFoundError:
            return b""

    def write(self, name: str, data: bytes, first: bool) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._root / name).open("wb" if first else "ab") as file:
            file.write(data)

    def remove(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, ignore_errors=True)
