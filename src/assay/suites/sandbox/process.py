"""Assay's end of one confined process. Whatever it sends is hostile: bytes to compare, never to decode."""

import contextlib
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import NoReturn, Self

import psutil

from assay.suites.sandbox.inside import wire
from assay.suites.sandbox.inside.confine import OUTPUT_BYTES
from assay.suites.tasks import Grade, Outcome

MAX_THREADS = 64
IDLE_S = 4.0
_POLL_S = 0.05
_TOO_MUCH_OUTPUT = f"over the output limit of {OUTPUT_BYTES // 2**20} MiB"


class Ended(Exception):
    """The process failed, or broke a limit."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.grade = Grade(outcome, reason)


class Process:
    """Time is CPU time, plus time spent asleep. Waiting for a busy machine's cores costs nothing."""

    def __init__(self, pid: int, channel: socket.socket, reap: Callable[[int], int]) -> None:
        self._pid, self._channel, self._reap = pid, channel, reap
        self._status: int | None = None
        self._buffer = bytearray()
        self._waited_s = self._idle_s = self._cpu_s = 0.0
        self.partner: Process | None = None  # Its work counts as this one's.
        channel.settimeout(_POLL_S)

    def send(self, tag: bytes, payload: bytes = b"") -> None:
        data = memoryview(wire.HEADER.pack(tag, len(payload)) + payload)
        while data:
            try:
                data = data[self._channel.send(data) :]
            except TimeoutError:
                self._watch(_POLL_S, lambda: False)
            except ConnectionError:
                return  # The next `receive` says why.

    def receive(self) -> tuple[bytes, bytes]:
        """The next frame. Raises `Ended` if it reports a failure, or if none will come."""
        self._fill(wire.HEADER.size)
        tag, size = wire.HEADER.unpack_from(self._buffer)
        if size > OUTPUT_BYTES:
            raise Ended(Outcome.ERROR, _TOO_MUCH_OUTPUT)
        self._fill(end := wire.HEADER.size + size)
        payload = bytes(self._buffer[wire.HEADER.size : end])
        del self._buffer[:end]
        if tag in (wire.WRONG, wire.ERROR):
            outcome = Outcome.WRONG if tag == wire.WRONG else Outcome.ERROR
            raise Ended(outcome, payload[:400].decode(errors="replace"))
        return tag, payload

    def _fill(self, size: int) -> None:
        def answered() -> bool:
            pending = select.poll()
            pending.register(self._channel, select.POLLIN)
            return len(self._buffer) >= size or bool(pending.poll(0))

        while len(self._buffer) < size:
            started = time.monotonic()
            try:
                data = self._channel.recv(2**18)
            except TimeoutError:
                pass
            except ConnectionError:
                self._explain_exit()
            else:
                if not data:
                    self._explain_exit()
                self._buffer += data
            self._watch(time.monotonic() - started, answered)

    def _watch(self, waited_s: float, answered: Callable[[], bool]) -> None:
        """A process that has answered sleeps until its next order. That wait is Assay's, not its own."""
        self._waited_s += waited_s
        if self._waited_s < _POLL_S:
            return
        cpu_s, asleep = 0.0, True
        for pid in (self._pid, *([self.partner._pid] if self.partner else [])):
            with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                if process.num_threads() > MAX_THREADS:
                    raise Ended(Outcome.ERROR, f"over the limit of {MAX_THREADS} threads")
                cpu_s += sum(process.cpu_times()[:2])
                asleep &= process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        if asleep and cpu_s == self._cpu_s and not answered():
            self._idle_s += min(self._waited_s, 2 * _POLL_S)
        self._waited_s, self._cpu_s = 0.0, cpu_s
        if self._idle_s > IDLE_S:
            raise Ended(Outcome.TIMEOUT, f"slept or blocked for {IDLE_S:g} s")

    def _explain_exit(self) -> NoReturn:
        status = self.close()
        if status in (-signal.SIGPROF, -signal.SIGXCPU):
            raise Ended(Outcome.TIMEOUT, "over the CPU time limit")
        if status == -signal.SIGXFSZ:
            raise Ended(Outcome.ERROR, _TOO_MUCH_OUTPUT)
        how = f"with status {status}" if status >= 0 else f"on signal {-status}"
        raise Ended(Outcome.ERROR, f"exited early, {how}")

    def close(self) -> int:
        if self._status is None:
            with self._channel:
                self._status = self._reap(self._pid)
        return self._status

    def abandon(self) -> None:
        """For when the whole sandbox has already ended."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
