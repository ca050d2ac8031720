"""Plain HTTP with no proxy, which is how speed is measured.

aiohttp runs several Python calls for each chunk of a stream. Here the parser runs none, and bytes are
stamped in the call that reads them.
"""

import asyncio
import contextlib
import math
import socket
import time
import zlib
from typing import cast
from urllib.parse import quote, urlsplit

import aiohappyeyeballs
import httptools

from assay.client import batching
from assay.client.transfer import (
    CONNECT_TIMEOUT_S,
    RETRY_HEADERS,
    Transfer,
    Unreachable,
    raise_if_out_of_files,
)

_URL_MARKS = "%/?&=:@!$'()*+,;"
_ADDRESS_LIFE_S = 10
_NEXT_ADDRESS_S = 0.25
_MAX_HEAD_BYTES = 2**20
_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


class PlainRoute:
    """One connection a request: reuse races with the server closing it, which would look like its fault."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        parts = urlsplit(url)
        self._host, self._port, self._prefix = parts.hostname or "", parts.port or 80, parts.path
        self._headers = {"host": parts.netloc, "connection": "close"} | headers
        self._addresses: list[aiohappyeyeballs.AddrInfoType] = []
        self._addresses_expire = 0.0
        self._looking_up = asyncio.Lock()
        self._batcher = batching.Batcher()

    async def close(self) -> None:
        pass

    async def fetch(self, path: str, body: bytes | None, transfer: Transfer) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                connection, reader = await self._connect(transfer)
        except OSError as error:
            raise_if_out_of_files(error)
            raise Unreachable(error) from error
        except ValueError as error:
            raise Unreachable("not a valid URL") from error
        self._batcher.open_connections += 1
        try:
            if not connection.is_closing():
                connection.write(self._head(path, body) + (body or b""))
            await reader.ended.wait()
        finally:
            self._batcher.open_connections -= 1
            reader.end()
            connection.abort()

    async def _connect(self, transfer: Transfer) -> tuple[asyncio.Transport, "_Reader"]:
        loop = asyncio.get_running_loop()
        async with self._looking_up:  # A look-up for each request would count as its latency.
            if loop.time() >= self._addresses_expire:
                self._addresses = [*await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)]
                self._addresses_expire = loop.time() + _ADDRESS_LIFE_S
        sock = await aiohappyeyeballs.start_connection(self._addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S)
        return await loop.create_connection(lambda: _Reader(transfer, self._batcher, sock), sock=sock)

    def _head(self, path: str, body: bytes | None) -> bytes:
        method, length = ("GET", {}) if body is None else ("POST", {"content-length": str(len(body))})
        fields = "".join(f"{name}: {value}\r\n" for name, value in (self._headers | length).items())
        head = f"{method} {quote(self._prefix + path, _URL_MARKS)} HTTP/1.1\r\n{fields}\r\n"
        return head.encode(errors="surrogateescape")


class _Reader(asyncio.Protocol):
    """The parser finds the `on_` callbacks by name."""

    def __init__(self, transfer: Transfer, batcher: batching.Batcher, sock: socket.socket) -> None:
        self.ended = asyncio.Event()
        self._transfer, self._batcher, self._socket = transfer, batcher, sock
        self._may_be_held = transfer.cancel_after_events is None and not transfer.urgent
        self._decoding_since = math.inf
        self._held_descriptor: int | None = None
        self._is_in_plain_body = False  # past the head, before the end, and not compressed
        self._headers: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._complete = False
        self._own_pieces: int | None = None  # The last read may hold more than this reply.
        self._inflater: zlib._Decompress | None = None
        self._fresh: list[bytes] = []
        self.on_body = self._fresh.append
        self._parser = httptools.HttpResponseParser(self)
        # What other clients forgive in a reply is no fault of the model's server.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._connection = cast(asyncio.Transport, transport)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.strip().lower()

    def on_headers_complete(self) -> None:
        if self._complete or (status := self._parser.get_status_code()) < 200:
            return
        self._transfer.status = status
        for name in RETRY_HEADERS:
            if value := self._headers.get(name.encode()):
                self._transfer.retry_after[name] = value.decode("latin-1")
        if self._headers.get(b"content-encoding") in (b"gzip", b"deflate"):  # Some gateways compress unasked.
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._is_in_plain_body = self._inflater is None

    def on_message_complete(self) -> None:
        if self._transfer.status is not None and not self._complete:
            self._complete, self._own_pieces, self._is_in_plain_body = True, len(self._fresh), False

    def data_received(self, data: bytes, came_at: float | None = None) -> None:
        """It runs for every chunk, so the usual case makes as few calls as it can."""
        now, transfer, fresh = came_at or time.perf_counter(), self._transfer, self._fresh
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._take_any_read(data, now, str(error))
        else:
            if self._is_in_plain_body and len(fresh) == 1:
                transfer.add(fresh.pop(), now)
            else:
                self._take_any_read(data, now, None)
        if self._complete or transfer.error:
            self.end()
        elif self._may_be_held:
            self._hold_if_due(now)

    def _take_any_read(self, data: bytes, now: float, malformed: str | None) -> None:
        transfer, piece = self._transfer, b"".join(self._fresh[: self._own_pieces])
        self._fresh.clear()
        try:
            if piece := self._inflated(piece):
                transfer.add(piece, now)
        except zlib.error:
            transfer.broke("the compressed reply is damaged")
        if transfer.status is None:
            self._head_bytes += len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            malformed = malformed or "its headers do not end"
        if malformed and not self._complete:
            transfer.broke(f"the reply is not valid HTTP: {malformed}")

    def _inflated(self, piece: bytes) -> bytes:
        if self._inflater is None:
            return piece
        members = [self._inflater.decompress(piece)]
        while rest := self._inflater.unused_data:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            members.append(self._inflater.decompress(rest))
        return b"".join(members)

    def _hold_if_due(self, now: float) -> None:
        if self._decoding_since > now and self._transfer.events > batching.OPENING_EVENTS:
            self._decoding_since = now
        if now - self._decoding_since < batching.DECODED_FOR_S or not self._batcher.is_worthwhile:
            return
        self._may_be_held = False
        if self._connection.get_write_buffer_size():
            return  # A write that fails would close the socket under the batcher.
        with contextlib.suppress(OSError):  # Out of files, it is read as before.
            self._batcher.hold(batching.Listener(self._socket, self.data_received, self._closed))
            self._held_descriptor = self._socket.fileno()
            self._connection.pause_reading()

    def end(self) -> None:
        """Nothing more is read."""
        if self._held_descriptor is not None:
            self._batcher.release(self._held_descriptor)
            self._held_descriptor = None
        self._connection.pause_reading()
        self.ended.set()

    def _closed(self, error: Exception | None) -> None:
        framed = b"content-length" in self._headers or b"chunked" in self._headers.get(
            b"transfer-encoding", b""
        )
        if not self.ended.is_set() and (error or framed or self._transfer.status is None):
            self._transfer.broke(type(error).__name__ if error else "closed before the reply ended")
        self.end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed(exc)
        del self._parser  # It refers back here, which would keep the whole reply in memory.
