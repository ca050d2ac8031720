"""Reads many long streams together on a timer, since being woken for a chunk costs more than handling it.

A stream joins only when a tick is a negligible part of every time that is still to be measured on it.
So its first token is always stamped as it comes, and so is all of a short reply or of a light load.
"""

import asyncio
import os
import select
from collections.abc import Callable
from typing import NamedTuple

TICK_S = 0.002
DECODED_FOR_S = 1.0  # After this, a stamp that is a whole tick late moves the time per token by 0.2%.
OPENING_EVENTS = 8  # No API sends so many before its first token.
_FEWEST_STREAMS = 64  # Fewer would wake the client less often than the timer does.
_READ_BYTES = 2**16


class Listener(NamedTuple):
    received: Callable[[bytes], None]
    closed: Callable[[OSError | None], None]


class Batcher:
    """For the connections to one server. It needs Linux's epoll, and holds none elsewhere."""

    def __init__(self) -> None:
        self.open_connections = 0
        self._held: dict[int, Listener] = {}
        self._poller: select.epoll | None = None

    @property
    def is_worthwhile(self) -> bool:
        return self.open_connections >= _FEWEST_STREAMS and hasattr(select, "epoll")

    def hold(self, descriptor: int, listener: Listener) -> None:
        """Nothing else may read the socket, or close it, until `release`. Raises OSError."""
        if self._poller is None:
            self._poller = select.epoll()
            asyncio.get_running_loop().call_later(TICK_S, self._tick, self._poller)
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
        asyncio.get_running_loop().call_later(TICK_S, self._tick, poller)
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
