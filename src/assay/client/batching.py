"""Reads a very fast stream in batches, since being woken for a chunk costs more than handling it.

The kernel is asked to hold back the wake-up, not the data. A closing connection still wakes the reader at
once, so the end of a reply is stamped on time.
"""

import asyncio
import contextlib
import socket

_SAMPLE_EVENTS = 8
_FAST_EVENTS_PER_S = 5000
_BATCH_BYTES = 64 * 1024
_LONGEST_HOLD_S = 0.005


class Batcher:
    def __init__(self, connection: asyncio.BaseTransport) -> None:
        self._connection = connection
        self._release: asyncio.TimerHandle | None = None
        self._sample_started: float | None = None
        self._events_before = 0

    def note_read(self, now: float, events: int) -> None:
        """`events` counts the whole stream so far."""
        if self._sample_started is not None:
            fresh = events - self._events_before
            if fresh < _SAMPLE_EVENTS:
                return
            if fresh > _FAST_EVENTS_PER_S * (now - self._sample_started) and not self._release:
                self._wake_at(_BATCH_BYTES)
                self._release = asyncio.get_running_loop().call_later(_LONGEST_HOLD_S, self._end_hold)
        self._sample_started, self._events_before = now, events

    def _end_hold(self) -> None:
        self._release = None
        self._wake_at(1)

    def _wake_at(self, waiting_bytes: int) -> None:
        # A closed socket's number may already belong to another request.
        if not self._connection.is_closing():
            with contextlib.suppress(OSError, AttributeError):  # Windows has no such option.
                sock = self._connection.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, waiting_bytes)
