"""Both ways of reaching a server, held to one behaviour on replies written byte by byte."""

import asyncio
import gzip
import select
import socket
import struct
import time
from itertools import chain

import pytest
from hypothesis import given, strategies

from assay.client import batching
from assay.client.plain_route import PlainRoute
from assay.client.protocols import sse
from assay.client.session_route import SessionRoute
from assay.client.transfer import CANCELLED, Transfer, Unreachable

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
EVENT = b"9\r\ndata: x\n\n\r\n"
END = b"0\r\n\r\n"
RESET = object()  # a step after which the connection is reset, and not closed
SSE_PIECES = (b"x\n\ndata: y", b"x", b"x", b"\n\ndata: ", b"\n", b"\r", b" ", b"\t", b": ping", b"data:")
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
                if step is RESET:
                    linger = struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                elif isinstance(step, bytes):
                    writer.write(step)
                else:
                    await step(transfer)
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


@pytest.fixture
def batching_at_once(monkeypatch):
    """Any stream is held as soon as it is past its opening. Gives the batchers that held it."""
    held, hold = [], batching.Batcher.hold
    monkeypatch.setattr(batching.Batcher, "hold", lambda *given: (held.append(given[0]), hold(*given)))
    monkeypatch.setattr(batching, "DECODED_FOR_S", 0)
    monkeypatch.setattr(batching, "_FEWEST_STREAMS", 1)
    monkeypatch.setattr(batching, "TICK_S", 0.002)
    return held


def one_by_one(count):
    return chain.from_iterable((EVENT, until_events(number + 1)) for number in range(count))


needs_epoll = pytest.mark.skipif(not hasattr(select, "epoll"), reason="only Linux reads in batches")


@needs_epoll
@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ([END, never_close], None),
        ([], "the connection broke (closed before the reply ended)"),
        ([RESET], "the connection broke (ConnectionResetError)"),
    ],
    ids=["whole", "cut-short", "reset"],
)
def test_a_held_stream_loses_no_event_and_ends_as_any_other(batching_at_once, ending, error):
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(20), *ending)
    assert (len(batching_at_once), transfer.events, transfer.error) == (1, 20, error)


@needs_epoll
@pytest.mark.parametrize(("name", "value"), [("DECODED_FOR_S", 3600), ("_FEWEST_STREAMS", 2)])
def test_a_young_stream_or_a_light_load_is_stamped_as_it_comes(batching_at_once, monkeypatch, name, value):
    monkeypatch.setattr(batching, name, value)
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(20), END)
    assert (batching_at_once, len(transfer.times)) == ([], 20)


@needs_epoll
def test_a_held_stream_keeps_the_time_at_which_its_last_bytes_came(batching_at_once, monkeypatch):
    moments = []

    async def note(_):
        moments.append(time.perf_counter())

    async def pause(_):
        await asyncio.sleep(0.02)

    monkeypatch.setattr(batching, "TICK_S", 0.4)
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(9), pause, note, EVENT + END, note, never_close)
    assert batching_at_once and moments[0] < transfer.times[-1] < moments[1] + 0.001


@needs_epoll
def test_a_held_stream_is_read_as_soon_as_its_server_hangs_up(batching_at_once, monkeypatch):
    monkeypatch.setattr(batching, "TICK_S", 3600)
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(9), EVENT, END)
    assert (len(batching_at_once), transfer.events, transfer.error) == (1, 10, None)


@needs_epoll
def test_the_opening_of_a_stream_is_never_held(batching_at_once):
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(batching.OPENING_EVENTS), END)
    assert (batching_at_once, transfer.error) == ([], None)


@needs_epoll
def test_a_stream_that_is_to_be_cancelled_is_not_held(batching_at_once):
    transfer, _ = exchange(PlainRoute, CHUNKED, *one_by_one(20), never_close, cancel_after=20)
    assert (batching_at_once, transfer.error) == ([], CANCELLED)


@given(strategies.lists(strategies.sampled_from(SSE_PIECES)).map(b"".join))
def test_the_quick_split_of_a_plain_stream_equals_the_full_scan(middle):
    raw = b"data: " + middle + b"\n\n"
    assert list(sse.events(raw)) == [(end, data) for end, _, data in sse.named_events(raw)]


def test_a_second_reply_is_not_joined_to_the_first():
    reply = OK + b"Content-Length: 5\r\n\r\nhello"
    assert exchange(PlainRoute, reply * 2)[0].pieces == [b"hello"]
