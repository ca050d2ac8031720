"""Sends stored requests again, byte for byte."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from assay.audit.loop import wait_for
from assay.client.reply import parse
from assay.client.transport import Transport, encode_body, root_url
from assay.errors import RunError
from assay.evidence.run import Run
from assay.records import Exchange, Reply
from assay.settings import Settings


@dataclass(frozen=True, slots=True)
class Stored:
    url: str
    exchange: Exchange
    time_outs: Settings  # the run's, and nothing else of it: a run must not choose which key is sent

    def curl(self) -> str:
        request = self.exchange.request
        body = ["-H", "content-type: application/json", "--data-binary", encode_body(request).decode()]
        return shlex.join(
            ["curl", "-sN", self.url + request.path, *(body if request.body is not None else ())]
        )


def load(folder: str | Path, ids: Sequence[str], url: str | None = None) -> list[Stored]:
    """The exchanges in the order that they were first sent, since one may prime the next."""
    with Run.open(folder) as run:
        found = []
        for exchange_id in dict.fromkeys(ids):
            exchange = run.exchanges.by_id(exchange_id.strip().lower())
            if exchange is None:
                raise RunError(f"{folder} has no exchange {exchange_id!r}. Give an id that a finding lists.")
            arm = run.manifest.arms[exchange.arm]
            time_outs = Settings(timeout=arm.settings.timeout, stall_timeout=arm.settings.stall_timeout)
            found.append(Stored(root_url(url or arm.server.url), exchange, time_outs))
    return sorted(found, key=lambda stored: stored.exchange.started_at)


def send_again(stored: Stored, settings: Settings) -> Reply:
    async def send() -> Reply:
        transport = Transport(stored.url, settings)
        try:
            return parse(await transport.send(stored.exchange.request, id=stored.exchange.id))
        finally:
            await transport.close()

    return wait_for(send())
