"""One worker's share of one stage: it sends that, and judges each reply as it arrives."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from msgspec.structs import replace

from assay.client.reply import parse
from assay.client.requests import Requests
from assay.client.transfer import CannotConnect
from assay.client.watching import Watch
from assay.oracles.equivalence import whole_text
from assay.probes.load import arrival
from assay.probes.load.ledger import SENT, Entry, Fate, Numbers, Row
from assay.probes.load.stages import Stage, sessions_of
from assay.records import Exchange, Reply, Request, Server
from assay.scenarios import Scenario, Step
from assay.settings import Settings
from assay.traffic.load import Traffic
from assay.traffic.player import request_of
from assay.traffic.pressure import Load, Pressure, Send, Sessions

Transfer = Callable[[str, Request, Watch], Awaitable[Exchange]]
# Whole exchanges are kept of the first requests, which cover the short load, and then of a sample.
_FIRST_KEPT, _KEPT_ONE_IN = 600, 997
_KEPT_OF_EACH_KIND = 20  # of refusal, and of breach of a rule
_UNREACHED_IN_A_ROW = 32  # A full backlog turns a few away. So many mean that the server is gone.


@dataclass(frozen=True)
class Share:
    server: Server
    settings: Settings
    traffic: Traffic
    stages: list[Stage]
    place: int  # of its stage
    pressure: Pressure
    sent: Numbers
    clock_offset: float  # Unix time less the ledger's clock
    most_suspects: int  # to keep
    worker: int = 0
    workers: int = 1

    def sessions(self) -> Sessions:
        listed = sessions_of(self.stages, self.place, self.traffic)
        for index, turns in islice(listed, self.worker, None, self.workers):
            steps = self.traffic.session(index).steps[:turns]
            if not all(int(step.id) in self.sent for step in steps):
                yield self.traffic.starts_at_s(index), Scenario(steps=steps)


class Sender:
    def __init__(self, share: Share, transfer: Transfer, record: Callable[[Entry], None]) -> None:
        self._share, self._transfer, self._record = share, transfer, record
        self._requests = Requests(share.server, share.settings)
        self._load = Load(share.pressure, self._prepare, lambda step: int(step.id) in share.sent)
        self._suspects: set[str] = set()
        self._kept: Counter[object] = Counter()
        self._unreached = 0
        self._last_served = self._latest_start_served = 0.0  # Unix times

    async def play(self) -> None:
        await self._load.play(self._share.sessions())

    def _prepare(self, step: Step) -> Send:
        step = with_codes(self._share.traffic.written(step))
        return partial(self._send, step, request_of(self._requests, step, step.ask))

    async def _send(self, step: Step, request: Request, watch: Watch, due: float) -> None:
        share = self._share
        lag_s = round(time.time() - due, 6)
        row = Row(int(step.id), share.place, Fate.UNREACHED, round(due - share.clock_offset, 6), 0, lag_s, 0)
        try:
            exchange = await self._transfer(SENT + step.id, request, watch)
        except CannotConnect:
            self._unreached += 1
            self._record(Entry(replace(row, end_s=round(time.time() - due, 6))))
        else:
            self._unreached, reply = 0, parse(exchange)
            row = self._judged(self._timed(row, reply, due), reply, step)
            self._record(Entry(row, exchange if self._is_worth_keeping(row) else None))
        if row.fate is Fate.HUNG or self._unreached >= _UNREACHED_IN_A_ROW:
            self._load.stop()

    def _timed(self, row: Row, reply: Reply, due: float) -> Row:
        left_s, timing, tokens = reply.started_at - due, reply.timing, reply.usage.completion_tokens
        tpot_s = None
        if timing and tokens and tokens > 1:
            tpot_s = round((timing.last_token_s - timing.first_token_s) / (tokens - 1), 7)
        return replace(
            row,
            left_s=round(left_s, 6),
            end_s=round(left_s + reply.elapsed_s, 6),
            first_token_s=round(left_s + timing.first_token_s, 6) if timing else None,
            tpot_s=tpot_s,
            prompt_tokens=reply.usage.prompt_tokens,
            cached_tokens=self._requests.dialect.cached_tokens(reply),
            output_tokens=tokens,
            in_flight=reply.in_flight or 0,
            throttled=reply.throttled_s > 0,
        )

    def _judged(self, row: Row, reply: Reply, step: Step) -> Row:
        fate = arrival.fate_of(reply)
        if fate.is_served:
            self._last_served = time.time()
            self._latest_start_served = max(self._latest_start_served, reply.started_at)
        if fate is Fate.OVERLOADED or (fate is Fate.HUNG and self._only_queued(reply)):
            return replace(row, fate=Fate.OVERLOADED)
        return replace(
            row,
            fate=fate,
            digest=arrival.digest_of(reply.ask, reply) if fate is Fate.SUSPECT else "",
            breaches=arrival.breaches_of(reply),
            leaked=self._share.traffic.leaked(step, whole_text(reply)),
        )

    def _only_queued(self, reply: Reply) -> bool:
        """It got nothing, while the server went on serving those that had come before it."""
        halfway = reply.started_at + reply.elapsed_s / 2
        return not reply.timing and self._latest_start_served < halfway < self._last_served

    def _is_worth_keeping(self, row: Row) -> bool:
        if row.fate is Fate.OVERLOADED:
            return False  # The rules would take it for a failure.
        kinds: list[object] = [*row.breaches, *["leak"] * (row.leaked is not None)]
        kinds += [row.fate] if row.fate in (Fate.REFUSED, Fate.HUNG) else []
        self._kept.update(kinds)
        is_new = bool(row.digest) and row.digest not in self._suspects
        if is_new and len(self._suspects) < self._share.most_suspects:
            self._suspects.add(row.digest)
            return True
        is_sample = row.number < _FIRST_KEPT or row.number % _KEPT_ONE_IN == 0
        return is_sample or any(self._kept[kind] <= _KEPT_OF_EACH_KIND for kind in kinds)


def with_codes(step: Step) -> Step:
    """Its known answer goes with its exchange, so that judging needs neither the traffic nor a trace."""
    return replace(step, tags=step.tags | {arrival.CODES: step.expects}) if step.expects else step
