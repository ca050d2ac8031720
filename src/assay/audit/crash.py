"""Explains a server that answered at first, and then could not be reached."""

from collections.abc import Sequence
from pathlib import Path

from assay.client.masking import KnownKeys
from assay.client.reply import parse
from assay.client.transfer import CANCELLED, CannotConnect
from assay.errors import ServerError
from assay.evidence.run import Run
from assay.records import CANDIDATE, Exchange, excerpt

_LISTED = 8  # requests; more would push the log's end off the screen


class ServerLost(ServerError):
    """`summary` is one line, for the run's own record. The message adds the requests and the log's end."""

    def __init__(self, summary: str, in_flight: Sequence[str] = (), details: Sequence[str] = ()) -> None:
        self.summary, self.in_flight = summary, tuple(in_flight)
        super().__init__("\n".join([summary, *details]))


def server_lost(
    run: Run, arm: str, error: CannotConnect, since: float, log: Path | None, keys: KnownKeys
) -> ServerLost:
    """`since` is the Unix time at which this command began to send."""
    from assay.evidence.serverlog import log_tail  # Late, so that the first request leaves sooner.

    broken = _broken_at_the_end(run, arm, since)
    summary = f"The {arm} at {error.url} stopped answering in mid-audit ({error.reason})."
    details = ["In flight when it stopped:" if broken else "No request was seen to break before that."]
    details += [f"  {_described(exchange)}" for exchange in broken[:_LISTED]]
    if len(broken) > _LISTED:
        details.append(f"  and {len(broken) - _LISTED} more")
    tail = log_tail(log, keys.hide) if log else ""
    if tail:
        details += [f"The end of its log, {log}:", *(f"  | {line}" for line in tail.splitlines())]
    elif arm == CANDIDATE and not log:
        details.append("Read the server's log for the cause. With --server-log, its end is shown here.")
    else:
        details.append("Read the server's log for the cause.")
    return ServerLost(summary, [exchange.id for exchange in broken], details)


def _broken_at_the_end(run: Run, arm: str, since: float) -> list[Exchange]:
    """The requests that broke after the last sound one was sent, in the order that they were sent."""
    broken = []
    for exchange_id in reversed(run.exchanges.ids()):
        exchange = run.exchanges.by_id(exchange_id)
        if exchange is None or exchange.arm != arm:
            continue
        if exchange.started_at + exchange.elapsed_s < since:
            break
        if _broke(exchange):
            broken.append(exchange)
        else:
            since = max(since, exchange.started_at)
    return sorted(broken, key=lambda exchange: exchange.started_at)


def _broke(exchange: Exchange) -> bool:
    refused = 400 <= (exchange.http_status or 0) < 500
    by_assay = exchange.error == CANCELLED or exchange.request.unsendable
    return not refused and not by_assay and not parse(exchange).ok


def _described(exchange: Exchange) -> str:
    failure = excerpt(parse(exchange).failure or "", 120)
    return f"{exchange.id} ({exchange.key}) to {exchange.request.path}: {failure}"
