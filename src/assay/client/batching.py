"""Reads many long streams together on a timer, since being woken for a chunk costs more than handling it.

A stream joins only when a tick is a negligible part of every time that is still to be measured on it.
So its first token is always stamped as it comes, and so is all of a short reply or of a light load.
"""

import asyncio
import os
import select
from collections.abc import Callable
from typing import NamedTuple

OPENING_EVENTS = 8  # No API sends so many before its first token.
TICKS_S = (0.002, 0.01)
_MOST_ERROR = 0.002  # A stamp that is a whole tick late moves the time per token by at most this share.
_USUAL_GAP_S = 0.05  # between a stream's chunks. A tick pays once it finds more than one chunk waiting.
_READ_BYTES = 2**16


class Listener(NamedTuple):
    received: Callable[[bytes], None]
    closed: Callable[[OSError | None], None]


class Batcher:
    """Reads the sockets that it holds at every tick. It needs Linux's epoll."""

    def __init__(self, tick_s: float) -> None:
        self._tick_s = tick_s
        self.least_decoding_s = tick_s / _MOST_ERROR
        self._held: dict[int, Listener] = {}
        self._poller: select.epoll | None = None

    def pays_for(self, streams: int) -> bool:
        return streams * self._tick_s > _USUAL_GAP_S and hasattr(select, "epoll")

    def hold(self, descriptor: int, listener: Listener) -> None:
        """Nothing else may read the socket, or close it, until `release`. Raises OSError."""
        if self._poller is None:
            self._poller = select.epoll()
            asyncio.get_running_loop().call_later(self._tick_s, self._tick, self._poller)
        self._poller.register(descriptor, select.EPOLLIN)
        self._held[descriptor] = listener

    def release(self, descriptor: int) -> None:
        if self._held.pop(descriptor, None) and self._poller:
            self._poller.unregister(descriptor)

    def _tick(self, poller: "select.epoll") -> None:
        if not self._held:
            poller.close()
            self._poller = None
            return
        asyncio.get_running_loop().call_later(self._tick_s, self._tick, poller)
        for descriptor, _ in poller.poll(0):
            received, closed = self._held[descriptor]
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                closed(error)
                continue
            if data:
                received(data)
            else:
                closed(None)


class Streams:
    """The open connections to one server, and the batchers that they share."""

    def __init__(self) -> None:
        self.count = 0
        self._batchers = [Batcher(tick_s) for tick_s in TICKS_S]

    def batcher_for(self, decoding_s: float) -> Batcher | None:
        """The slowest that a stream may join, after decoding for so long."""
        allowed = [one for one in self._batchers if decoding_s >= one.least_decoding_s]
        return allowed[-1] if allowed and allowed[-1].pays_for(self.count) else None
