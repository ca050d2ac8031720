"""Plays one stage on one arm, in this process or shared among workers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from assay.errors import RunError
from assay.probes.framework import Arm, Session
from assay.probes.load.executors import Executor, WorkerDied
from assay.probes.load.ledger import Entry, Ledger
from assay.probes.load.options import Options
from assay.probes.load.share import Sender, Share
from assay.probes.load.stages import Stage
from assay.probes.load.worker import Job
from assay.traffic.load import Traffic, number_from
from assay.traffic.player import together
from assay.traffic.pressure import Pressure

MOST_SUSPECTS = 6000  # that are kept of one arm, so that neither memory nor the examination grows for ever
LOST_WORKER = "lost-worker/"  # begins the key of a note
_MOST_DEATHS = 3  # of one worker, in one stage
_ENTRIES = msgspec.json.Decoder(Entry)


@dataclass(frozen=True)
class Playing:
    session: Session[Options]
    arm: Arm
    ledger: Ledger
    traffic: Traffic
    stages: Sequence[Stage]
    executor: Executor | None

    async def play(self, place: int) -> None:
        stage = self.stages[place]
        seconds = stage.seconds and stage.seconds - self.ledger.seconds_played(place)
        if seconds is not None and seconds <= 0:
            return
        loads = [other.concurrency or other.rate or 1 for other in self.stages]
        share = Share(
            self.arm.server,
            self.arm.settings,
            self.traffic,
            list(self.stages),
            place,
            Pressure(stage.concurrency, stage.rate, self.session.options.burstiness, seconds),
            self.ledger.sent,
            clock_offset=time.time() - self.ledger.clock,
            most_suspects=math.ceil(MOST_SUSPECTS * loads[place] / sum(loads)),
        )
        limits = (self.session.options.workers, stage.concurrency, self.session.settings.max_in_flight)
        workers = min(filter(None, limits))
        try:
            if self.executor is None:
                await Sender(self._part(share, 0, 1), self.arm.send_unstored, self.ledger.add).play()
            else:
                parts = (self._part(share, worker, workers) for worker in range(workers))
                await together(self._on_a_worker(self.executor, part) for part in parts)
        finally:
            self.ledger.flush()

    def _part(self, share: Share, worker: int, workers: int) -> Share:
        whole = share.pressure
        pressure = replace(
            whole,
            concurrency=_part_of(whole.concurrency, worker, workers),
            rate=whole.rate and whole.rate / workers,
            seed=number_from(self.session.seed(), share.place, worker),
        )
        suspects = math.ceil(share.most_suspects / workers)
        return replace(share, pressure=pressure, most_suspects=suspects, worker=worker, workers=workers)

    async def _on_a_worker(self, executor: Executor, share: Share) -> None:
        """One that dies is replaced, and the requests that it had in flight are sent again."""
        began, seconds = time.monotonic(), share.pressure.seconds
        cap = _part_of(self.session.settings.max_in_flight, share.worker, share.workers)
        for _ in range(_MOST_DEATHS):
            try:
                job = Job(share, self.session.view.probe, self.arm.name, self.arm.transport.reopen, cap)
                return await executor(job, self._take)
            except WorkerDied as death:
                reason = str(death)
            self.arm.note(f"{LOST_WORKER}{len(self.arm.view.note_keys(LOST_WORKER))}", share.place)
            self.session.say(f"A worker died ({reason}). Another sends what it had in flight.")
            if seconds is not None:
                left_s = seconds - (time.monotonic() - began)
                if left_s <= 0:
                    return None
                share = replace(share, pressure=replace(share.pressure, seconds=left_s))
        raise RunError(
            f"A worker died {_MOST_DEATHS} times ({reason}). Check its memory, and that it has this Assay."
        )

    def _take(self, line: bytes) -> None:
        self.ledger.add(_ENTRIES.decode(line))
        self.session.progress.exchange()


def _part_of(whole: int | None, worker: int, workers: int) -> int | None:
    return whole and whole // workers + (worker < whole % workers)
