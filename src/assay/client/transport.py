"""Sends a request and stamps the bytes as they arrive. Parsing waits until the clock no longer matters."""

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import Collection
from functools import partial
from itertools import accumulate
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import msgspec
from msgspec.structs import replace

from assay.client.in_flight import InFlight
from assay.client.plain_route import PlainRoute
from assay.client.protocols.errors import is_only_a_rate_limit
from assay.client.protocols.registry import CHAT, PROTOCOLS, Protocol, protocol_at
from assay.client.secrets import Masker, is_loopback, public_url, request_headers
from assay.client.throttling import Throttle
from assay.client.transfer import CUT_OFF, MAX_REPLY_BYTES, CannotConnect, Route, Transfer, Unreachable
from assay.client.watching import Watch, Watcher
from assay.errors import InputError
from assay.records import CANCELLED, HUNG_UP, NOT_SENT, THROTTLED, Api, Exchange, Request, printable
from assay.settings import Settings

_HEADERS = {
    "accept": "*/*",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": "assay",
}
# An unstreamed reply is silent until it is whole, so its limit grows with its budget.
_SLOWEST_TOKEN_S = 1.0
# Prefill is silent too, so a longer request gets one more stall time-out for each of these.
_PREFILL_BYTES = 8192
_UNWATCHED = Watch()
_AFTER_THE_ROOT = re.compile(
    r"(/v1(/models|/completions)?|(/v1)?/(chat/completions|responses|messages))?/*$", re.I
)


def _nothing() -> None:
    pass


def root_url(url: str) -> str:
    """The server's root, from a URL with or without a scheme, `/v1` or a route after it."""
    url = url.strip()
    full = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(full)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in full
    except ValueError:
        valid = False
    if not valid or parts.query:
        shown = public_url(full).partition("?")[0]
        raise InputError(
            f"{shown!r} is not a server's URL. Give one like http://127.0.0.1:8000, with no query."
        )
    path = _AFTER_THE_ROOT.sub("", parts.path, count=1)
    return f"{parts.scheme}://{parts.netloc}{path}"


def chosen_api(url: str, settings: Settings) -> Api:
    """By the route that the URL ends in, or else by --api."""
    path = url.strip().rstrip("/").lower()
    named = next((protocol.api for protocol in PROTOCOLS.values() if path.endswith(protocol.route)), None)
    if named and settings.api and named != settings.api:
        raise InputError(
            f"The URL ends in {PROTOCOLS[named].route}, and --api is {settings.api}. Leave one of them out."
        )
    return named or Api(settings.api or Api.CHAT)


def encode_body(request: Request) -> bytes:
    return b"" if request.body is None else msgspec.json.encode(request.body)


def _route(url: str, headers: dict[str, str], proxy: str | None) -> Route:
    if url.startswith("http:") and url.isascii() and not proxy:
        return PlainRoute(url, headers)
    from assay.client.session_route import SessionRoute  # aiohttp is slow to import.

    return SessionRoute(url, headers, proxy)


def _with_its_headers(headers: dict[str, str], protocol: Protocol) -> dict[str, str]:
    """The user's own headers win."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    keyed = {protocol.key_header: key} if protocol.key_header and scheme == "Bearer" else {}
    return _HEADERS | dict(protocol.headers) | keyed | headers


def _max_events(request: Request) -> int:
    choices = n if isinstance(n := (request.body or {}).get("n"), int) and n > 1 else 1
    return 4 * limit * choices + 1000 if (limit := request.token_limit) else MAX_REPLY_BYTES


class Transport:
    def __init__(
        self,
        url: str,
        settings: Settings,
        *,
        direct: bool = False,
        typed: bool = True,
        hide: Collection[str] = (),
    ) -> None:
        """`direct` is for servers that Assay itself started: no proxy stands before them.

        An address that came from a stored file is not `typed`. `hide` are further keys to mask in replies.
        """
        root = root_url(url)
        self.url, self.api = public_url(root), chosen_api(url, settings)
        self._settings = settings
        # Gives another process its own way to the same server.
        self.reopen = partial(Transport, url, settings, direct=direct, typed=typed, hide=tuple(hide))
        headers = request_headers(settings, trusted=typed or is_loopback(root))
        parts = urlsplit(root)
        if parts.username:
            pair = unquote(f"{parts.username}:{parts.password or ''}").encode()
            headers["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._masker = Masker(headers, root, hide)
        inherited = None if proxy_bypass(urlsplit(self.url).netloc) else getproxies().get(parts.scheme)
        proxy = None if direct else settings.proxy or inherited
        self._proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        self._headers = headers
        self._routes: dict[Api, Route] = {}
        self.throttle = Throttle()
        self._in_flight = InFlight()

    async def close(self) -> None:
        for route in self._routes.values():
            await route.close()

    def _route_to(self, path: str) -> Route:
        """Each API has its own headers. Other paths, such as the list of models, get those of the run's."""
        protocol = protocol_at(path) or PROTOCOLS[self.api]
        if protocol.api not in self._routes:
            self._routes[protocol.api] = _route(
                self.url, _with_its_headers(self._headers, protocol), self._proxy
            )
        return self._routes[protocol.api]

    async def send(
        self,
        request: Request,
        *,
        id: str = "",
        probe: str = "",
        arm: str = "",
        key: str = "",
        watch: Watch = _UNWATCHED,
    ) -> Exchange:
        """Raises ServerError only if no connection could be made; any later fault is part of the exchange."""
        body = encode_body(request)
        blank = Exchange(
            id=id,
            probe=probe,
            arm=arm,
            key=key,
            request=request,
            body_sha256=hashlib.sha256(body).hexdigest(),
            started_at=0.0,
            elapsed_s=0.0,
            http_status=None,
        )
        if request.unsendable:
            return replace(blank, started_at=time.time(), error=f"{NOT_SENT}: {request.unsendable}")
        return await self.throttle.send(lambda: self._attempt(blank, body, watch))

    async def _attempt(self, blank: Exchange, body: bytes, watch: Watch) -> tuple[Exchange, dict[str, str]]:
        request, watcher = blank.request, Watcher(watch)
        blank, now = replace(blank, started_at=time.time()), time.perf_counter()
        transfer = Transfer(now, now, _max_events(request), request.cancel_after_events)
        # Events are counted as a chat's, so that the nth token is the same event in every API.
        transfer.events = CHAT.opening_events - (protocol_at(request.path) or CHAT).opening_events

        def look() -> None:
            if reason := watcher.look(transfer.events, lambda: self._filled(blank, transfer)):
                transfer.error = f"{HUNG_UP}: {reason}"
            transfer.look_at_events = watcher.next_events

        transfer.look, transfer.look_at_events = look, watcher.next_events
        transfer.urgent = bool(watch.at_events or watch.cancel_after_s)
        try:
            with self._in_flight.joined(f"{blank.probe}/{blank.key}") as company:
                async with asyncio.timeout(watch.cancel_after_s):
                    await self._watch(request, body, transfer)
        except TimeoutError:
            transfer.error = CANCELLED
        except Unreachable as reason:
            via = f" through the proxy {public_url(self._proxy)}" if self._proxy else ""
            message = f"Cannot connect to {self.url}{via}: {reason}. {reason.fix}"
            raise CannotConnect(message, self.url, f"{reason}{via}") from reason
        finally:
            transfer.look = (
                _nothing  # `look` refers back to the transfer, which would keep the reply in memory.
            )
        if 300 <= (transfer.status or 0) < 400 and (address := transfer.retry_after.get("location")):
            # Following it would hand the key to whatever host it names.
            shown = printable(public_url(address.partition("?")[0])[:200])
            transfer.error = f"HTTP {transfer.status}: it redirects to {shown}, and Assay follows no redirect"
        exchange = self._filled(blank, transfer)
        return replace(exchange, in_flight=company.most, beside=company.names), transfer.retry_after

    def _filled(self, blank: Exchange, transfer: Transfer) -> Exchange:
        elapsed_s, error = time.perf_counter() - transfer.started, transfer.error
        raw = self._masker.mask(b"".join(transfer.pieces), is_error=transfer.status != 200)
        if (
            transfer.status == 200
            and transfer.events <= 2
            and b'"error"' in raw
            and is_only_a_rate_limit(raw)
        ):
            error = THROTTLED
        try:
            text, is_base64 = raw.decode(), False
        except UnicodeDecodeError:
            text, is_base64 = base64.b64encode(raw).decode(), True
        return replace(
            blank,
            elapsed_s=elapsed_s,
            http_status=transfer.status,
            error=error,
            raw=text,
            raw_is_base64=is_base64,
            arrived_bytes=list(accumulate(map(len, transfer.pieces))),
            arrived_us=[int((moment - transfer.started) * 1e6) for moment in transfer.times],
        )

    async def _watch(self, request: Request, body: bytes, transfer: Transfer) -> None:
        """Runs the transfer under both time limits, with a timer for each silence, not each chunk."""
        streamed = (request.body or {}).get("stream")
        unseen_tokens = 0 if streamed else request.token_limit or 0
        silence_s = self._settings.stall_timeout + unseen_tokens * _SLOWEST_TOKEN_S
        prefill_s = self._settings.stall_timeout * (len(body) // _PREFILL_BYTES)
        sent = None if request.body is None else body
        task = asyncio.ensure_future(self._route_to(request.path).fetch(request.path, sent, transfer))
        try:
            while not task.done():
                now = time.perf_counter()
                whole_left = transfer.started + self._settings.timeout - now
                # The opening chunk, with only a role, may come before prefill.
                limit_s = silence_s + (prefill_s if transfer.events <= 1 else 0)
                silence_left = transfer.last_event + limit_s - now
                if whole_left <= 0:
                    transfer.error = f"{CUT_OFF} after {self._settings.timeout:g} s in all (--timeout)"
                    return
                if silence_left <= 0:
                    transfer.error = f"{CUT_OFF}: stalled for {limit_s:g} s (--stall-timeout)"
                    return
                await asyncio.wait((task,), timeout=min(whole_left, silence_left, silence_s))
            task.result()
        finally:
            task.cancel()
