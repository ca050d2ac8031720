"""Turns stored exchanges back into steps, in the order and with the overlaps that they had."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from assay.client.protocols.registry import CHAT, protocol_at
from assay.client.reply import ask_of
from assay.evidence.run import Run
from assay.records import CANCELLED, Api, Exchange, Server
from assay.scenarios import Step
from assay.traffic.player import OPENING_EVENTS

_SAME_MOMENT_S = 0.05  # A request that left this soon after an event was waiting for it.


def generates(exchange: Exchange) -> bool:
    ask = ask_of(exchange.request)
    return bool(ask.turns) != (ask.prompt is not None)


def api_of(exchange: Exchange) -> Api:
    """The routes probe sends through other APIs than its run's."""
    return api_at(exchange.request.path)


def api_at(path: str) -> Api:
    return (protocol_at(path) or CHAT).api


def traffic_of(run: Run, arm: str) -> list[Exchange]:
    """Every generation of one arm, from any probe, in the order that they left."""
    journal = run.exchanges
    ids = (one for probe, name in journal.groups() if name == arm for one in journal.ids_of(probe, name))
    exchanges = filter(generates, filter(None, map(journal.by_id, ids)))
    return sorted(exchanges, key=lambda exchange: exchange.started_at)


def around(traffic: list[Exchange], culprit: Exchange, earlier: int) -> list[Exchange]:
    """The culprit, all that ran beside it, and so many of those that had ended."""
    before_its_end = [one for one in traffic if one.started_at <= _end(culprit) and one.id != culprit.id]
    ended = [one for one in before_its_end if _end(one) <= culprit.started_at]
    beside = [one for one in before_its_end if _end(one) > culprit.started_at]
    return [*ended[max(0, len(ended) - earlier) :], *beside, culprit]


def steps_of(exchanges: Iterable[Exchange], server: Server) -> list[Step]:
    """Each has its exchange's id, and an ask that holds all that the run's settings had added."""
    ordered = sorted({one.id: one for one in exchanges}.values(), key=lambda one: one.started_at)
    # A step that names no API goes through that of whoever plays it, which must not join two that differed.
    names_api = {server.api, *map(api_of, ordered)} != {Api.CHAT}
    steps: list[Step] = []
    for place, exchange in enumerate(ordered):
        steps.append(replace(_step(exchange, server, names_api), **_cue(exchange, ordered[:place], steps)))
    return steps


def _step(exchange: Exchange, server: Server, names_api: bool) -> Step:
    request, ask = exchange.request, ask_of(exchange.request)
    if ask.opens_reasoning == (server.opens_reasoning and ask.is_chat):
        ask = ask.but(opens_reasoning=None)
    named_api = api_of(exchange) if names_api and ask.is_chat else None
    step = Step(exchange.id, ask, request.kind, request.tags, evidence=False, api=named_api)
    if not (exchange.error or "").startswith(CANCELLED):
        return step
    if request.cancel_after_events and ask.stream:
        opening = OPENING_EVENTS if ask.is_chat else 0
        return replace(step, cancel_after_tokens=max(1, request.cancel_after_events - opening))
    return replace(step, cancel_after_s=max(round(exchange.elapsed_s, 3), 0.001))


def _cue(exchange: Exchange, earlier: list[Exchange], steps: list[Step]) -> dict[str, Any]:
    """What it waits for: another's end, what its neighbour waits for, or a token of a stream under way."""
    start = exchange.started_at
    last_ended = max((one for one in earlier if _end(one) <= start), key=_end, default=None)
    running = [(one, step) for one, step in zip(earlier, steps, strict=True) if _end(one) > start]
    if not running or (last_ended and start - _end(last_ended) < _SAME_MOMENT_S):
        return {"after": last_ended and last_ended.id}
    neighbour, step = running[-1]
    reads = bisect_left(neighbour.arrived_us, (start - neighbour.started_at) * 1e6)
    if step.ask.stream and reads > OPENING_EVENTS:
        return {"after": neighbour.id, "after_tokens": reads - OPENING_EVENTS}
    return {"after": step.after, "after_tokens": step.after_tokens}


def _end(exchange: Exchange) -> float:
    return exchange.started_at + exchange.elapsed_s
