"""Reads many long streams together on a timer, since being woken for a chunk costs more than handling it.

The kernel says when the newest bytes came, so a stream's last token keeps its true time, and a server that
hangs up is read at once. A stream's opening, a short reply and a light load are never held.
"""

import asyncio
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

OPENING_EVENTS = 8  # No API sends so many before its first token.
TICK_S = 0.1
DECODED_FOR_S = 1.0  # What is only seen at a tick, such as the end of reasoning, is by then a small part.
_FEWEST_STREAMS = 32  # Fewer cost too little to be worth any blur.
_LONGEST_WAIT_S = 5.0
_READ_BYTES = 2**16
_SO_TIMESTAMPNS = 35  # Python has no name for it.
_TIMESPEC = struct.Struct("@ll")


class Listener(NamedTuple):
    connection: socket.socket
    received: Callable[[bytes, float], None]  # with the `time.perf_counter` at which the last byte came
    closed: Callable[[OSError | None], None]


class Batcher:
    """For the connections to one server. It needs Linux's epoll, and holds none elsewhere."""

    def __init__(self) -> None:
        self.open_connections = 0
        self._held: dict[int, Listener] = {}
        self._hang_ups: select.epoll | None = None

    @property
    def is_worthwhile(self) -> bool:
        return self.open_connections >= _FEWEST_STREAMS and hasattr(select, "epoll")

    def hold(self, listener: Listener) -> None:
        """Nothing else may read the socket, or close it, until `release`. Raises OSError."""
        listener.connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        if self._hang_ups is None:
            loop, self._hang_ups = asyncio.get_running_loop(), select.epoll()
            loop.add_reader(self._hang_ups.fileno(), self._read_hung_up, self._hang_ups)
            loop.call_later(TICK_S, self._tick, self._hang_ups)
        self._hang_ups.register(listener.connection, select.EPOLLRDHUP)
        self._held[listener.connection.fileno()] = listener

    def release(self, descriptor: int) -> None:
        if self._held.pop(descriptor, None) and self._hang_ups:
            self._hang_ups.unregister(descriptor)

    def _tick(self, hang_ups: "select.epoll") -> None:
        loop = asyncio.get_running_loop()
        if not self._held:
            loop.remove_reader(hang_ups.fileno())
            hang_ups.close()
            self._hang_ups = None
            return
        loop.call_later(TICK_S, self._tick, hang_ups)
        for listener in list(self._held.values()):
            _read(listener)

    def _read_hung_up(self, hang_ups: "select.epoll") -> None:
        for descriptor, _ in hang_ups.poll(0):
            _read(self._held[descriptor])


def _read(listener: Listener) -> None:
    try:
        data, stamps, _, _ = listener.connection.recvmsg(_READ_BYTES, socket.CMSG_SPACE(_TIMESPEC.size))
    except BlockingIOError:
        return
    except OSError as error:
        listener.closed(error)
        return
    if not data:
        listener.closed(None)
        return
    seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2]) if stamps else (0, 0)
    # With no stamp, or after a step of the wall clock, the time of reading is the best that is known.
    waited_s = time.time() - seconds - nanoseconds / 1e9
    listener.received(data, time.perf_counter() - (waited_s if 0 < waited_s < _LONGEST_WAIT_S else 0))
