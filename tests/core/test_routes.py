"""Both ways of reaching a server, held to one behaviour on replies written byte by byte."""

import asyncio
import gzip
import socket
from itertools import chain

import pytest

from assay.client import batching
from assay.client.plain_route import PlainRoute
from assay.client.session_route import SessionRoute
from assay.client.transfer import CANCELLED, Transfer, Unreachable

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
EVENT = b"9\r\ndata: x\n\n\r\n"
END = b"0\r\n\r\n"
ZIPPED = gzip.compress(b"he") + gzip.compress(b"llo")

either_route = pytest.mark.parametrize(
    "route", [PlainRoute, lambda url, headers: SessionRoute(url, headers, None)], ids=["plain", "session"]
)


async def fetch(route, url, transfer, headers=None):
    opened = route(url, headers or {})
    try:
        await asyncio.wait_for(opened.fetch("/v1/a?b=c d", b"{}", transfer), 20)
    finally:
        await opened.close()


def exchange(route, *steps, cancel_after=None, headers=None):
    """The transfer and the request. Bytes are written; a function is awaited, given the transfer."""
    transfer, requests = Transfer(0, 0, 10_000, cancel_after), []

    async def answer(reader, writer):
        try:
            requests.append(await reader.readuntil(b"{}"))
            for step in steps:
                writer.write(step) if isinstance(step, bytes) else await step(transfer)
        finally:
            writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            await fetch(route, f"http://localhost:{server.sockets[0].getsockname()[1]}/x", transfer, headers)

    asyncio.run(main())
    return transfer, requests[0]


def until_events(count):
    async def wait(transfer):
        while transfer.events < count:
            await asyncio.sleep(0)

    return wait


async def never_close(_):
    await asyncio.Event().wait()


@either_route
@pytest.mark.parametrize(
    "steps",
    [
        [OK + b"Content-Length: 5\r\n\r\nhello", never_close],
        [CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n" + END, never_close],
        [b"HTTP/1.0 200 OK\r\n\r\nhello"],
        [b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello"],
        [b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello"],
        [OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(ZIPPED) + ZIPPED],
    ],
    ids=["length", "chunked", "until-closed", "bare-line-feeds", "interim", "gzip"],
)
def test_every_framing_gives_the_body(route, steps):
    transfer, _ = exchange(route, *steps)
    assert (transfer.status, b"".join(transfer.pieces), transfer.error) == (200, b"hello", None)


@either_route
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK,
        OK + b"Content-Length: 9\r\n\r\nhello",
        CHUNKED + EVENT,
        CHUNKED + b"not a size\r\n",
        b"SSH-2.0\r\n",
        OK + b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\nhello",
        OK + b"Long: " + b"x" * 2**21,
    ],
    ids=[
        "nothing",
        "half-a-head",
        "short",
        "no-last-chunk",
        "bad-chunk",
        "not-http",
        "bad-gzip",
        "long-head",
    ],
)
def test_a_reply_that_is_not_whole_is_an_error(route, reply):
    assert exchange(route, reply)[0].error.startswith("the connection broke")


@either_route
def test_the_request_carries_its_path_headers_and_length(route):
    _, request = exchange(route, CHUNKED + END, headers={"x-tenant": "blue"})
    first, *fields = request.lower().split(b"\r\n")
    assert first in (b"post /x/v1/a?b=c%20d http/1.1", b"post /x/v1/a?b=c+d http/1.1")
    assert {b"x-tenant: blue", b"content-length: 2"} <= set(fields)
    assert any(field.startswith(b"host: localhost:") for field in fields)


@either_route
def test_cancelling_hangs_up_on_an_open_stream(route):
    transfer, _ = exchange(route, CHUNKED + EVENT, until_events(1), EVENT, never_close, cancel_after=2)
    assert (transfer.error, transfer.events) == (CANCELLED, 2)


@either_route
def test_a_closed_port_is_named_as_refused(route):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="connection refused"):
            asyncio.run(fetch(route, f"http://localhost:{held.getsockname()[1]}", Transfer(0, 0, 1, None)))


async def breathe(_):
    await asyncio.sleep(0.001)


def fast_stream(monkeypatch, *ending):
    """A hundred events that count as fast on any machine, and then twenty written apart."""
    monkeypatch.setattr(batching, "_FAST_EVENTS_PER_S", 0)
    opening = [CHUNKED + EVENT, until_events(1), EVENT * 99, until_events(100)]
    return exchange(PlainRoute, *opening, *[EVENT, breathe] * 20, *ending)[0]


def test_a_fast_stream_is_read_in_batches_and_its_close_ends_the_wait(monkeypatch):
    monkeypatch.setattr(batching, "_LONGEST_HOLD_S", 3600)
    transfer = fast_stream(monkeypatch, END)
    assert (transfer.events, len(transfer.times), transfer.error) == (120, 3, None)


def test_a_batch_is_read_even_if_the_server_goes_quiet(monkeypatch):
    transfer = fast_stream(monkeypatch, until_events(120), END, never_close)
    assert (transfer.events, transfer.error) == (120, None)


def test_the_bursts_of_speculation_are_stamped_as_they_come(monkeypatch):
    async def step(_):
        await asyncio.sleep(0.02)

    monkeypatch.setattr(batching, "_LONGEST_HOLD_S", 3600)
    burst = [[EVENT, until_events(count), *[step] * (count % 24 == 0)] for count in range(1, 121)]
    assert len(exchange(PlainRoute, CHUNKED, *chain(*burst), END)[0].times) == 120


def test_a_second_reply_is_not_joined_to_the_first():
    reply = OK + b"Content-Length: 5\r\n\r\nhello"
    assert exchange(PlainRoute, reply * 2)[0].pieces == [b"hello"]
