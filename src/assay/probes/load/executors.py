"""Runs a worker's job in a process of this machine, or on a Ray cluster."""

import asyncio
import contextlib
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from assay.client.cluster import import_ray, join_cluster
from assay.errors import AssayError, InputError
from assay.probes.load.options import Options
from assay.probes.load.worker import Job, RayWorker

Executor = Callable[[Job, Callable[[bytes], None]], Awaitable[None]]  # It hands over each line that comes.
_LONGEST_LINE_BYTES = 2**31 - 1
_ENTRY = "from assay.probes.load.worker import main; main()"


class WorkerDied(AssayError):
    pass


@contextlib.contextmanager
def open_executor(options: Options) -> Iterator[Executor]:
    if options.executor == "local":
        yield _in_a_process
        return
    ray = import_ray()
    joined_here = join_cluster(ray, options.ray_address)
    try:
        if (cpus := ray.cluster_resources().get("CPU", 0)) < options.workers:
            raise InputError(
                f"The Ray cluster has {cpus:g} CPUs, and each worker takes one. Lower --workers."
            )
        yield partial(_on_ray, ray)
    finally:
        if joined_here:
            ray.shutdown()


async def _in_a_process(job: Job, take: Callable[[bytes], None]) -> None:
    # -P keeps the current folder's files from standing in for modules.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", _ENTRY, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=_LONGEST_LINE_BYTES
    )
    assert process.stdin and process.stdout and process.stderr
    complaints = asyncio.ensure_future(process.stderr.read())
    try:
        process.stdin.write(pickle.dumps(job))
        process.stdin.close()
        async for line in process.stdout:
            if line.endswith(b"\n"):  # A kill can cut the last one short.
                take(line)
        if status := await process.wait():
            last_words = (await complaints).decode(errors="replace").strip().rpartition("\n")[2]
            raise WorkerDied(last_words or f"it ended with status {status}")
    finally:
        complaints.cancel()
        if process.returncode is None:
            process.kill()
            await process.wait()


async def _on_ray(ray: Any, job: Job, take: Callable[[bytes], None]) -> None:
    actor = ray.remote(RayWorker).options(num_cpus=1, scheduling_strategy="SPREAD").remote()
    try:
        async for batch in actor.lines.remote(job):
            for line in await batch:
                take(line)
    except ray.exceptions.RayError as error:
        raise WorkerDied(str(getattr(error, "cause", error)).partition("\n")[0]) from error
    finally:
        ray.kill(actor)
