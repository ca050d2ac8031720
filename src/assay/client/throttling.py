"""Waits out a server's rate limit. A throttled request was never served, so it is simply sent again."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import mktime_tz, parsedate_tz

from msgspec.structs import replace

from assay.records import UNPAID, Exchange

Attempt = Callable[[], Awaitable[tuple[Exchange, Mapping[str, str]]]]  # an exchange, and its retry headers
FIRST_WAIT_S = 0.125
_RETRIES = 9  # Doubling from the first wait, they outlast the usual window of a minute.
_RETRIES_AFTER_GIVING_UP = 2
_LONGEST_WAIT_S = 300  # A limit that lifts later than this is a quota, and --resume suits it better.


def advised_wait_s(headers: Mapping[str, str]) -> float:
    """By `retry-after-ms`, or by `Retry-After` in seconds or as a date. 0 where they say nothing."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            wait_s = float(headers.get(name, "")) * unit_s
        except ValueError:
            continue
        if math.isfinite(wait_s):
            return max(wait_s, 0.0)
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time.time(), 0.0) if date else 0.0


class Throttle:
    """One server's queue of throttled requests. New ones wait behind it, so that none of them starves."""

    def __init__(self) -> None:
        self.say: Callable[[str], None] = lambda message: None
        self._queue = asyncio.Lock()
        self._retries = _RETRIES
        self._announced = False

    async def send(self, attempt: Attempt) -> Exchange:
        """The exchange that was served, or else the last that was not."""
        asked_at, queued = time.time(), self._queue.locked()
        if queued:
            async with self._queue:
                pass
        exchange, headers = await attempt()
        if not (exchange.throttled or queued):
            return exchange
        if exchange.throttled:
            async with self._queue:
                exchange = await self._retry(attempt, exchange, headers)
        return replace(exchange, throttled_s=exchange.started_at - asked_at)

    async def _retry(self, attempt: Attempt, exchange: Exchange, headers: Mapping[str, str]) -> Exchange:
        for retry in range(self._retries):
            wait_s = max(advised_wait_s(headers), FIRST_WAIT_S * 2**retry)
            if exchange.http_status == UNPAID or wait_s > _LONGEST_WAIT_S:
                break
            self._announce()
            # Time spent in the queue counts as waiting.
            await asyncio.sleep(exchange.started_at + exchange.elapsed_s + wait_s - time.time())
            exchange, headers = await attempt()
            if not exchange.throttled:
                self._retries = _RETRIES
                return exchange
        self._retries = _RETRIES_AFTER_GIVING_UP
        return exchange

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self.say(
                "The server limits the rate of requests (HTTP 429), so Assay waits and sends them again."
            )
