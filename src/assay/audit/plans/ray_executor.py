"""Runs cells on an existing Ray cluster. Files travel through Ray, so no shared file system is needed."""

import contextlib
import html
import json
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from assay.audit.plans.cells import Cell, digest
from assay.audit.plans.ray_node import CHUNK_BYTES, Bench, Listing, listing, node_name
from assay.audit.plans.workers import Job, Needs, Worker, WorkerLost
from assay.client.cluster import import_ray, join_cluster
from assay.errors import AssayError, InputError

_FETCH_EVERY_S = 15.0
_MAX_WORKERS = 64
_ESCAPES: dict[str, Callable[[str], str]] = {
    ".json": lambda text: json.dumps(text)[1:-1],
    ".html": html.escape,
}


class RayExecutor:
    parallel = _MAX_WORKERS

    def __init__(self, address: str | None) -> None:
        self.ray: Any = import_ray()
        self.actors: set[Any] = set()
        self.closed = False
        self._connected_here = join_cluster(self.ray, address)

    def nodes(self) -> list[dict[str, Any]]:
        return [node for node in self.ray.nodes() if node["Alive"]]

    def admit(self, cells: list[Cell], needs: Needs) -> None:
        sizes = {(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in self.nodes()}
        if not any(cpus >= needs.cpus and gpus >= needs.gpus for cpus, gpus in sizes):
            have = "; ".join(f"{cpus:g} CPUs and {gpus:g} GPUs" for cpus, gpus in sorted(sizes))
            raise InputError(
                f"{cells[0].id} needs a node with {needs.cpus:g} CPUs and {needs.gpus:g} GPUs, and the "
                f"cluster's have {have}. Lower `cpus` or `gpus`, or add a node."
            )

    @contextlib.contextmanager
    def worker(self, root: Path, needs: Needs, node: str | None) -> Iterator[Worker]:
        worker = _RayWorker(self, root, needs, node)
        try:
            yield worker
        finally:
            worker.release()

    def stop(self) -> None:
        self.closed = True
        for actor in list(self.actors):
            self.ray.kill(actor)

    def close(self) -> None:
        self.stop()
        if self._connected_here:
            self.ray.shutdown()


class _RayWorker:
    """Holds one actor, and with it the resources. After a loss, the next job gets one on that node."""

    def __init__(self, executor: RayExecutor, root: Path, needs: Needs, node: str | None) -> None:
        self._executor, self._ray = executor, executor.ray
        self._root, self._needs, self._node = root, needs, node
        self._actor: Any = None
        self._scratch = ""
        self._sent: set[str] = set()

    def do(self, job: Job) -> None:
        try:
            if self._actor is None:
                self._start()
            files = {path: f"inputs/{digest(path)[:12]}/{Path(path).name}" for path in job.files}
            for path, name in files.items():
                self._send(Path(path), name)
            for folder in (*job.reads, job.folder):
                for name in listing(self._root, folder):
                    self._send(self._root / name, name)
            self._follow(job, self._actor.perform.remote(job, files))
        except self._ray.exceptions.RayError as error:
            self.release()
            where = f" on {self._node}" if self._node else ""
            if isinstance(error, self._ray.exceptions.RayTaskError):
                raise WorkerLost(f"The Ray worker{where} failed: {error.cause!r}") from error
            hint = "" if self._node else f". Is Assay installed on every node? {str(error)[-300:]}"
            raise WorkerLost(f"The Ray worker{where} died{hint}") from error

    def _start(self) -> None:
        if self._executor.closed:
            raise WorkerLost("The run was stopped")
        options = {"num_cpus": self._needs.cpus, "num_gpus": self._needs.gpus, "max_concurrency": 2}
        if self._node:
            affinity = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
            options["scheduling_strategy"] = affinity(self._node_id(self._node), soft=False)
        self._actor = self._ray.remote(Bench).options(**options).remote()
        self._executor.actors.add(self._actor)
        if self._executor.closed:
            self._ray.kill(self._actor)
        self._node, theirs, self._scratch = self._ray.get(self._actor.describe.remote())
        if theirs != version("llm-assay"):
            self.release()
            raise WorkerLost(f"{self._node} has Assay {theirs}, not {version('llm-assay')}. Install the same")

    def _node_id(self, name: str) -> str:
        """A restart of Ray gives the same machine a new id, so the host's name is the second choice."""
        living = {
            node_name(n["NodeManagerHostname"], n["NodeID"]): n["NodeID"] for n in self._executor.nodes()
        }
        same_host = (
            node_id for other, node_id in living.items() if other.split("/")[0] == name.split("/")[0]
        )
        if node_id := living.get(name) or next(same_host, None):
            return str(node_id)
        raise WorkerLost(
            f"The node {name} is gone, and speeds from two machines cannot be compared. "
            "Bring it back and add --resume, or start again with another --out"
        )

    def _send(self, path: Path, name: str) -> None:
        if name in self._sent:
            return
        with path.open("rb") as file:
            self._ray.get(self._actor.write.remote(name, file.read(CHUNK_BYTES), True))
            while data := file.read(CHUNK_BYTES):
                self._ray.get(self._actor.write.remote(name, data, False))
        self._sent.add(name)

    def _follow(self, job: Job, outcome: Any) -> None:
        """Fetches evidence as it grows, so that a lost node costs only its last few seconds."""
        fetched: Listing = {}
        done = False
        while not done:
            done = bool(self._ray.wait([outcome], timeout=_FETCH_EVERY_S)[0])
            remote: Listing = self._ray.get(self._actor.list.remote(job.folder))
            # A folder's own record comes last: it vouches for the rest.
            for name in sorted(remote, key=lambda name: (-name.count("/"), name.endswith(".json"))):
                if fetched.get(name) != remote[name]:
                    self._fetch(name, job.folder)
            fetched = remote
        for name in listing(self._root, job.folder).keys() - fetched.keys():
            (self._root / name).unlink()
        self._ray.get(self._actor.remove.remote(job.folder))
        self._sent = {name for name in self._sent if not name.startswith(f"{job.folder}/")}
        if message := self._ray.get(outcome):
            raise AssayError(message)

    def _fetch(self, name: str, folder: str) -> None:
        target = self._root / name
        if not target.resolve().is_relative_to((self._root / folder).resolve()):
            raise WorkerLost(f"{self._node} offered {name!r}, which is outside its cell's folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(target.name + ".fetching")
        with partial.open("wb") as file:
            while file.write(self._ray.get(self._actor.read.remote(name, file.tell()))) == CHUNK_BYTES:
                pass
        if target.suffix in _ESCAPES:
            # Commands that reproduce a finding name its run, which now lives here.
            here = _ESCAPES[target.suffix](str(self._root))
            partial.write_bytes(partial.read_bytes().replace(self._scratch.encode(), here.encode()))
        partial.replace(target)

    def release(self) -> None:
        actor, self._actor, self._sent = self._actor, None, set()
        if actor is not None and not self._executor.closed:
            with contextlib.suppress(self._ray.exceptions.RayError):
                self._ray.get(actor.remove.remote(""), timeout=60)
            self._ray.kill(actor)
            self._executor.actors.discard(actor)
