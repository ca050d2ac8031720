"""What the collecting half of a probe works with. Everything sent is stored, and is never sent twice."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

import msgspec

from assay.client.dialects.base import dig
from assay.client.reply import ids_sha256, parse, text_sha256
from assay.client.requests import Requests
from assay.client.transfer import CUT_OFF
from assay.client.transport import Transport
from assay.evidence.run import Note, Run
from assay.probes.framework.probe import Options
from assay.probes.framework.view import ArmView, View
from assay.records import BASELINE, CANDIDATE, Exchange, Reply, Request

MARKER = re.compile(r"KX\d{8}")
_HASHABLE = re.compile(r'token_ids": ?\[|"prompt_text": ?"')
_CUT_OFFS_IN_A_ROW = 3
Item = TypeVar("Item")


class Unresponsive(Exception):
    """Request after request was cut off, so waiting for the rest would show nothing new."""


class Progress:
    """Hears how a run is going. This one stays silent."""

    def probe(self, name: str, number: int, total: int) -> None: ...
    def exchange(self) -> None: ...
    def say(self, message: str) -> None: ...


async def each(items: Iterable[Item], work: Callable[[Item], Awaitable[object]], parallel: int) -> None:
    """Works through `items` in order, `parallel` at a time. The first error cancels the rest."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    workers = [asyncio.ensure_future(worker()) for _ in range(parallel)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


class Arm(Requests):
    """One server, as one probe sees it. A key names a request, and pairs it across arms and resumes."""

    def __init__(self, run: Run, probe: str, name: str, transport: Transport, progress: Progress) -> None:
        self.view = ArmView(run, probe, name)
        super().__init__(self.view.server, self.view.settings)
        self.name, self.url = name, transport.url
        self._run, self._probe, self._transport, self._progress = run, probe, transport, progress
        self._cut_offs = 0

    async def send(self, key: str, request: Request) -> Reply:
        """The reply to `request`, or the stored one if this key has been sent before."""
        if stored := self.view.exchange(key):
            return parse(stored)
        exchange = await self._transfer(key, request)
        reply = parse(exchange)
        self._store(exchange, reply)
        return reply

    async def record(self, key: str, request: Request) -> None:
        """As `send`, but leaves the parsing for later: for use while a clock runs."""
        if self.view.exchange(key) is None:
            exchange = await self._transfer(key, request)
            self._store(exchange, parse(exchange) if _HASHABLE.search(exchange.raw, 0, 2048) else None)

    async def send_all(
        self, requests: Iterable[tuple[str, Request]], parallel: int | None = None
    ) -> list[Reply]:
        """The replies, in the order given."""
        listed = list(requests)
        replies: dict[str, Reply] = {}

        async def send(item: tuple[str, Request]) -> None:
            replies[item[0]] = await self.send(*item)

        await each(listed, send, min(len(listed), parallel or self.settings.parallel))
        return [replies[key] for key, _ in listed]

    async def get(self, key: str, path: str) -> Reply:
        return await self.send(key, Request(path))

    async def post(self, key: str, path: str, body: dict[str, Any]) -> Reply:
        return await self.send(key, Request(path, body))

    async def tokenize(self, key: str, text: str) -> list[int] | None:
        """None if the server cannot."""
        request = self.dialect.tokenize(self.server.model, text)
        tokens = dig((await self.send(key, request)).body, "tokens") if request else None
        return tokens if isinstance(tokens, list) and all(type(token) is int for token in tokens) else None

    def note(self, key: str, value: Any) -> None:
        """Stores evidence that is no exchange. Refer to exchanges by key: ids change when a run is copied."""
        self._run.notes.append(Note(probe=self._probe, arm=self.name, key=key, value=value))

    async def _transfer(self, key: str, request: Request) -> Exchange:
        exchange_id = self._run.next_id(self._probe)
        return await self._transport.send(request, id=exchange_id, probe=self._probe, arm=self.name, key=key)

    def _store(self, exchange: Exchange, reply: Reply | None) -> None:
        if reply is not None:
            exchange = msgspec.structs.replace(
                exchange,
                prompt_sha256=text_sha256(reply.prompt_text) if reply.prompt_text else None,
                prompt_ids_sha256=ids_sha256(reply.prompt_token_ids) if reply.prompt_token_ids else None,
                token_ids_sha256=ids_sha256(reply.token_ids) if reply.token_ids else None,
            )
        self._run.exchanges.append(exchange)
        self._progress.exchange()
        self._cut_offs = self._cut_offs + 1 if (exchange.error or "").startswith(CUT_OFF) else 0
        if self._cut_offs >= _CUT_OFFS_IN_A_ROW:
            raise Unresponsive(f"{self._cut_offs} requests in a row to the {self.name} were {exchange.error}")


class Session(Generic[Options]):
    def __init__(
        self, run: Run, view: View[Options], transports: dict[str, Transport], progress: Progress
    ) -> None:
        self.view, self.options, self.settings, self.prompts = view, view.options, view.settings, view.prompts
        self.say = progress.say
        self._run = run
        live = {name: Arm(run, view.probe, name, link, progress) for name, link in transports.items()}
        # Each is None if it is absent or a saved run; `view` has a saved run's evidence.
        self.baseline, self.candidate = live.get(BASELINE), live.get(CANDIDATE)
        self.reference, self.sibling = live.get("reference"), live.get("sibling")
        self.arms = [arm for arm in (self.baseline, self.candidate) if arm]

    def seed(self, *label: object) -> int:
        """A request's own seed. Equal on both arms, and in every run with the same --seeds."""
        return _number(self.settings.seeds or (1,), self.view.probe, *label) % (2**31 - 1)

    def fresh(self, *label: object) -> int:
        """A number that no other run has used, for cold prefixes. The same after resuming."""
        return _number(self._run.manifest.nonce, self.view.probe, *label)

    def marker(self, *label: object) -> str:
        """A fresh code word. Every reply of the run is searched for markers that its request lacked."""
        return f"KX{self.fresh('marker', *label) % 10**8:08d}"


def _number(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8])
