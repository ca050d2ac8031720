"""What the collecting half of a probe works with. Everything sent is stored, and is never sent twice."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic

from msgspec.structs import replace

from assay.client.dialects.counters import Counters
from assay.client.dialects.scoring import LISTED
from assay.client.reply import ids_sha256, parse, text_sha256
from assay.client.requests import Requests
from assay.client.transport import Transport
from assay.client.watching import Watch
from assay.evidence.run import Note, Run
from assay.oracles.checks import Wrong
from assay.oracles.rules.validity import degenerate
from assay.probes.framework.pacing import Pacer
from assay.probes.framework.pacing import Progress as Progress
from assay.probes.framework.probe import Options
from assay.probes.framework.view import ArmView, View
from assay.records import BASELINE, CANDIDATE, CUT_OFF, Ask, Exchange, Kind, Reply, Request
from assay.scenarios import Scenario, Step
from assay.traffic import player
from assay.traffic.player import each as each

MARKER = re.compile(r"KX\d{8}")
_HASHABLE = re.compile(r'token_ids": ?\[|"prompt_text": ?"')
_HASHABLE_WITHIN = 2048  # characters; token ids begin in a reply's first chunks
_CUT_OFFS_IN_A_ROW = 3
_LONG_REPLY_TOKENS = 1024  # A loop that may run on for longer is worth watching for.
_UNWATCHED, _UNPACED = Watch(), Pacer()


class Unresponsive(Exception):
    """Request after request was cut off, so waiting for the rest would show nothing new."""


class Throttled(Exception):
    """A request was still not served after its retries. No probe sees such a reply."""

    def __init__(self, reply: Reply) -> None:
        self.arm = reply.arm
        super().__init__(f"the {reply.arm} did not serve a request ({reply.failure})")


class Arm(Requests):
    """One server, as one probe sees it. A key names a request, and pairs it across arms and resumes."""

    def __init__(
        self,
        run: Run,
        probe: str,
        name: str,
        transport: Transport,
        progress: Progress,
        pacer: Pacer = _UNPACED,
        alpha: float = 0.0,
    ) -> None:
        self.view = ArmView(run, probe, name)
        super().__init__(self.view.server, self.view.settings)
        self.name, self.url, self.alpha = name, transport.url, alpha
        self._run, self._probe, self.transport = run, probe, transport
        self._progress, self._pacer = progress, pacer
        self._cut_offs = 0

    async def ask(
        self, key: str, ask: Ask, kind: Kind = Kind.TRIAL, tags: dict[str, Any] | None = None
    ) -> Reply:
        """A scenario of one step, for a probe that chooses each ask by the last reply."""
        return await self.send(key, self.request(ask, kind=kind, tags=tags))

    async def play(self, steps: Scenario | Iterable[Step], concurrency: int | None = None) -> None:
        """Steps alone are a closed loop. Each reply is stored under its step's id, and is not yet parsed."""
        if not isinstance(steps, Scenario):
            steps = Scenario(steps=tuple(steps), concurrency=concurrency or self.settings.parallel)
        if steps.cold and steps.steps:
            for number, request in enumerate(self.dialect.reset_cache(self.server.model, self.server.says)):
                await self.send(f"reset/{steps.steps[0].id}/{number}", request)
        await player.play(steps, self)

    async def perform(self, step: Step, ask: Ask, watch: Watch) -> None:
        await self.record(step.id, player.request_of(self, step, ask), watch)

    def reply_to(self, step_id: str) -> Reply | None:
        return self.view.reply(step_id)

    async def send(self, key: str, request: Request) -> Reply:
        """The reply to `request`, or the stored one if this key has been sent before."""
        if stored := self.view.exchange(key):
            return parse(stored)
        exchange = await self._transfer(key, request, _UNWATCHED)
        reply = parse(exchange)
        self._store(exchange, reply)
        return reply

    async def record(self, key: str, request: Request, watch: Watch = _UNWATCHED) -> None:
        """As `send`, but leaves the parsing for later: for use while a clock runs."""
        if self.view.exchange(key) is None:
            exchange = await self._transfer(key, request, watch)
            hashable = _HASHABLE.search(exchange.raw, 0, _HASHABLE_WITHIN)
            self._store(exchange, parse(exchange) if hashable else None)

    async def send_unstored(self, key: str, request: Request, watch: Watch) -> Exchange:
        """For a probe that sends more than a run can hold. It judges each reply at once, and keeps some."""
        exchange = await self._pacer.admit(
            request,
            self.name,
            lambda: self.transport.send(request, probe=self._probe, arm=self.name, key=key, watch=watch),
        )
        self._progress.exchange()
        return exchange

    def keep(self, exchange: Exchange) -> None:
        """Stores what `send_unstored` gave, or another process sent."""
        if self.view.exchange(exchange.key) is None:
            self._run.exchanges.append(replace(exchange, id=self._run.next_id(self._probe)))

    async def send_all(
        self, requests: Iterable[tuple[str, Request]], parallel: int | None = None
    ) -> list[Reply]:
        """The replies, in the order given."""
        listed = list(requests)
        await each(
            listed, lambda item: self.record(*item), min(len(listed), parallel or self.settings.parallel)
        )
        return [await self.send(*item) for item in listed]

    async def get(self, key: str, path: str) -> Reply:
        return await self.send(key, Request(path))

    async def post(self, key: str, path: str, body: dict[str, Any]) -> Reply:
        return await self.send(key, Request(path, body))

    async def tokenize(self, key: str, text: str) -> list[int] | None:
        """None if the server cannot, as with the next two."""
        if request := self.dialect.tokenize(self.server.model, text):
            await self.send(key, request)
        return self.view.tokenized(key)

    async def detokenize(self, key: str, tokens: list[int]) -> str | None:
        if request := self.dialect.detokenize(self.server.model, tokens):
            await self.send(key, request)
        return self.view.detokenized(key)

    async def render(self, key: str, ask: Ask) -> str | None:
        """The prompt that the server makes of a chat, where it has a route for that."""
        if request := self.rendering(ask):
            await self.send(key, request)
        return self.view.rendered(key)

    async def rescore(
        self, key: str, prompt: list[int], tokens: list[int], cold: bool = False, listed: int = LISTED
    ) -> None:
        """Has the server score `tokens` after `prompt`, for `view.rescored`. `cold` bypasses its cache."""
        scoring, text = self.dialect.scoring, prompt + tokens
        requests = scoring.score(self.server.model, text, len(prompt), cold=cold, listed=listed)
        for part, request in enumerate(requests):
            if not (await self.send(f"{key}/{part}", request)).ok:
                return

    async def rescore_prompt(self, key: str, prompt: str | list[int]) -> None:
        """For `view.prompt_logprobs`: as `rescore`, but lists no other tokens, so it suits a long text."""
        await self.record(key, self.dialect.scoring.echo(self.server.model, prompt))

    async def read_counters(self, key: str) -> Counters:
        if request := self.dialect.read_counters():
            await self.send(key, request)
        return self.view.counters(key)

    def note(self, key: str, value: Any) -> None:
        """Stores evidence that is no exchange. Refer to exchanges by key: ids change when a run is copied."""
        self._run.notes.append(Note(probe=self._probe, arm=self.name, key=key, value=value))

    async def _transfer(self, key: str, request: Request, watch: Watch) -> Exchange:
        if request.kind is not Kind.CONTROL and (request.token_limit or 0) > _LONG_REPLY_TOKENS:
            watch = Watch(watch.at_events, _already_degenerate, watch.cancel_after_s)

        def send() -> Awaitable[Exchange]:
            number = self._run.next_id(self._probe)
            return self.transport.send(
                request, id=number, probe=self._probe, arm=self.name, key=key, watch=watch
            )

        return await self._pacer.admit(request, self.name, send)

    def _store(self, exchange: Exchange, reply: Reply | None) -> None:
        if reply is not None:
            exchange = replace(
                exchange,
                prompt_sha256=text_sha256(reply.prompt_text) if reply.prompt_text else None,
                prompt_ids_sha256=ids_sha256(reply.prompt_token_ids) if reply.prompt_token_ids else None,
                token_ids_sha256=ids_sha256(reply.token_ids) if reply.token_ids else None,
            )
        self._run.exchanges.append(exchange)
        self._progress.exchange()
        if exchange.throttled:
            raise Throttled(reply or parse(exchange))
        self._cut_offs = self._cut_offs + 1 if (exchange.error or "").startswith(CUT_OFF) else 0
        if self._cut_offs >= _CUT_OFFS_IN_A_ROW:
            raise Unresponsive(f"{self._cut_offs} requests in a row to the {self.name} were {exchange.error}")


def _already_degenerate(so_far: Exchange) -> str | None:
    outcomes = map(degenerate, parse(so_far).each_choice)
    return next((outcome for outcome in outcomes if isinstance(outcome, Wrong)), None)


class Session(Generic[Options]):
    def __init__(
        self,
        run: Run,
        view: View[Options],
        transports: dict[str, Transport],
        progress: Progress,
        pacer: Pacer = _UNPACED,
    ) -> None:
        self.view, self.options, self.settings, self.prompts = view, view.options, view.settings, view.prompts
        self.say, self.progress = progress.say, progress
        # Within this, no other probe takes a turn: for requests that are timed, or that rely on a cache.
        self.uninterrupted = pacer.uninterrupted
        self._run, self._pacer = run, pacer
        live = {
            name: Arm(run, view.probe, name, transport, progress, pacer, view.alpha)
            for name, transport in transports.items()
        }
        # Each is None if it is absent or a saved run; `view` has a saved run's evidence.
        self.baseline, self.candidate = live.get(BASELINE), live.get(CANDIDATE)
        self.reference, self.sibling = live.get("reference"), live.get("sibling")
        self.arms = [arm for arm in (self.baseline, self.candidate) if arm]

    async def each_arm(self, work: Callable[[Arm], Awaitable[object]]) -> None:
        """One arm after the other; but side by side under a budget, so that both get as far."""
        await each(self.arms, work, len(self.arms) if self._pacer.limited else 1)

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
