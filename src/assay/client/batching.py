"""Reads a very fast stream in batches, since being woken for a chunk costs more than handling it.

The kernel is asked to hold back the wake-up, not the data. A closing connection still wakes the reader at
once, so the end of a reply is stamped on time.
"""

import asyncio
import contextlib
import socket

_FEWEST_EVENTS = 64  # more than one step of speculation brings
_FAST_EVENTS_PER_S = 5000
_BATCH_BYTES = 64 * 1024
_LONGEST_HOLD_S = 0.005


class Batcher:
    def __init__(self, connection: asyncio.BaseTransport) -> None:
        self._connection = connection
        self._release: asyncio.TimerHandle | None = None
        self._first_read: float | None = None

    def note_read(self, now: float, events: int) -> None:
        """`events` counts the whole stream so far, so that a burst after a wait does not look fast."""
        if self._first_read is None:
            self._first_read = now
        elif (
            events > max(_FEWEST_EVENTS, _FAST_EVENTS_PER_S * (now - self._first_read)) and not self._release
        ):
            self._wake_at(_BATCH_BYTES)
            self._release = asyncio.get_running_loop().call_later(_LONGEST_HOLD_S, self._end_hold)

    def _end_hold(self) -> None:
        self._release = None
        self._wake_at(1)

    def _wake_at(self, waiting_bytes: int) -> None:
        # A closed socket's number may already belong to another request.
        if not self._connection.is_closing():
            with contextlib.suppress(OSError, AttributeError):  # Windows has no such option.
                sock = self._connection.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, waiting_bytes)
