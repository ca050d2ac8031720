"""One reply as it arrives: its bytes, when each piece came, and when to stop listening."""

import errno
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from assay.errors import AssayError, ServerError, explained
from assay.records import CANCELLED as CANCELLED
from assay.records import CUT_OFF as CUT_OFF

MAX_REPLY_BYTES = 256 * 2**20
CONNECT_TIMEOUT_S = 15
RETRY_HEADERS = ("retry-after-ms", "retry-after", "location")


class CannotConnect(ServerError):
    def __init__(self, message: str, url: str = "", reason: str = "") -> None:
        self.url, self.reason = url, reason
        super().__init__(message)


class OutOfFiles(AssayError):
    """Assay's own machine gave it no more connections, which says nothing of the server."""


def raise_if_out_of_files(error: object) -> None:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        raise OutOfFiles(explained(error)) from error


class Unreachable(Exception):
    """No connection was made, so the server never saw the request."""

    def __init__(self, cause: OSError | str, fix: str = "Check the URL and that the server is up.") -> None:
        self.fix = fix
        known = {ConnectionRefusedError: "connection refused", TimeoutError: "no answer"}
        super().__init__(next((text for kind, text in known.items() if isinstance(cause, kind)), str(cause)))


@dataclass(slots=True)
class Transfer:
    started: float
    last_event: float
    max_events: int
    cancel_after_events: int | None
    events: int = 0
    size: int = 0
    status: int | None = None
    error: str | None = None
    pieces: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    retry_after: dict[str, str] = field(default_factory=dict)  # its headers that say when or where to return
    look_at_events: float = math.inf  # `look` is called once this many events have come, and may move it
    look: Callable[[], None] = lambda: None
    urgent: bool = False  # something waits for its events, so reads must not be batched

    def add(self, piece: bytes, now: float) -> None:
        """Sets `error` once the reader should hang up."""
        self.size += len(piece)
        self.pieces.append(piece)
        self.times.append(now)
        # Keep-alive comments are not progress.
        if found := piece.count(b"\ndata:") + (piece[:5] == b"data:"):
            self.events += found
            self.last_event = now
        if self.cancel_after_events is not None and self.events >= self.cancel_after_events:
            self.error = CANCELLED
        elif self.events > self.max_events:
            self.error = f"{CUT_OFF}: an endless stream, over {self.max_events} events, far past max_tokens"
        elif self.size > MAX_REPLY_BYTES:
            self.error = f"{CUT_OFF}: an endless reply, over {MAX_REPLY_BYTES // 2**20} MiB"
        elif self.events >= self.look_at_events:
            self.look()

    def broke(self, how: str) -> None:
        self.error = self.error or f"the connection broke ({how})"


class Route(Protocol):
    """A way to reach one server."""

    async def fetch(self, path: str, body: bytes | None, transfer: Transfer) -> None:
        """POSTs the body, or GETs without one. Raises Unreachable; any later fault goes into `transfer`."""

    async def close(self) -> None: ...
