"""What runs in a worker, on this machine or on a node of a Ray cluster."""

import asyncio
import contextlib
import pickle
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import msgspec

from assay.client.transport import Transport
from assay.client.watching import Watch
from assay.probes.load.ledger import Entry
from assay.probes.load.share import Sender, Share
from assay.records import Exchange, Request


@dataclass(frozen=True)
class Job:
    share: Share
    probe: str
    arm: str
    connect: Callable[[], Transport]
    most_in_flight: int | None

    async def perform(self, emit: Callable[[bytes], None]) -> None:
        """Each entry leaves as a line at once, so that a kill loses only the requests in flight."""
        transport = self.connect()
        room = asyncio.Semaphore(self.most_in_flight) if self.most_in_flight else contextlib.nullcontext()

        async def transfer(key: str, request: Request, watch: Watch) -> Exchange:
            async with room:
                return await transport.send(request, probe=self.probe, arm=self.arm, key=key, watch=watch)

        def record(entry: Entry) -> None:
            emit(msgspec.json.encode(entry) + b"\n")

        try:
            await Sender(self.share, transfer, record).play()
        finally:
            await transport.close()


class RayWorker:
    async def lines(self, job: Job) -> AsyncIterator[list[bytes]]:
        waiting: list[bytes] = []
        changed = asyncio.Event()

        def emit(line: bytes) -> None:
            waiting.append(line)
            changed.set()

        work = asyncio.ensure_future(job.perform(emit))
        work.add_done_callback(lambda _: changed.set())
        while waiting or not work.done():
            await changed.wait()
            changed.clear()
            batch, waiting[:] = waiting[:], []
            yield batch
        work.result()


def main() -> None:
    """The job comes from the parent, on standard input, since its settings may hold a key."""

    def emit(line: bytes) -> None:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()

    job: Job = pickle.load(sys.stdin.buffer)
    asyncio.run(job.perform(emit))
