"""Sends stored requests again, byte for byte, and plays a scenario without judging it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from assay.audit.loop import wait_for
from assay.audit.runner import check
from assay.client.reply import parse
from assay.client.secrets import is_loopback
from assay.client.transport import Transport, encode_body, root_url
from assay.errors import RunError
from assay.evidence.run import Run
from assay.probes import scenario as scenario_probe
from assay.probes.framework import ArmView, Session
from assay.quoting import printable_json, shell_command
from assay.records import CANDIDATE, Exchange, Reply, Request
from assay.scenariofile import read_scenario
from assay.settings import Settings


@dataclass(frozen=True, slots=True)
class Stored:
    url: str
    exchange: Exchange
    time_outs: Settings  # the run's, and nothing else of it: a run must not choose which key is sent
    typed: bool = False  # the user gave `url`; else it is the run's, which may be someone else's

    @property
    def trusted(self) -> bool:
        return self.typed or is_loopback(self.url)

    def curl(self) -> str:
        return curl_command(self.url, self.exchange.request)


def curl_command(url: str, request: Request) -> str:
    words = ["curl", "-sN", url + request.path]
    if request.body is not None:
        body = printable_json(encode_body(request).decode())
        words += ["-H", "content-type: application/json", "--data-binary", body]
    return shell_command(words)


def load(folder: str | Path, ids: Sequence[str], url: str | None = None) -> list[Stored]:
    """The exchanges in the order that they were first sent, since one may prime the next."""
    with Run.open(folder) as run:
        found = []
        for exchange_id in dict.fromkeys(ids):
            exchange = run.exchanges.by_id(exchange_id.strip().lower())
            if exchange is None:
                raise RunError(f"{folder} has no exchange {exchange_id!r}. Give an id that a finding lists.")
            if not exchange.request.path.startswith("/"):  # Joined to the URL, it could name another host.
                raise RunError(f"{exchange.id} in {folder} is damaged: its path does not start with /.")
            arm = run.manifest.arms[exchange.arm]
            time_outs = Settings(timeout=arm.settings.timeout, stall_timeout=arm.settings.stall_timeout)
            found.append(Stored(root_url(url or arm.server.url), exchange, time_outs, typed=bool(url)))
    return sorted(found, key=lambda stored: stored.exchange.started_at)


def send_again(stored: Stored, settings: Settings) -> Reply:
    async def send() -> Reply:
        transport = Transport(stored.url, settings, typed=stored.typed)
        try:
            return parse(await transport.send(stored.exchange.request, id=stored.exchange.id))
        finally:
            await transport.close()

    return wait_for(send())


@dataclass(frozen=True, slots=True)
class Played:
    replies: dict[str, Reply | None]  # by step, in the file's order; None if the run ended before it
    warning: str | None


def play_file(file: str, url: str, **values: Any) -> Played:
    """Plays it once, whatever the replies are, and keeps no run."""
    scenario = read_scenario(file)

    async def play_once(session: Session[Any]) -> None:
        [arm] = session.arms
        arm.settings = scenario_probe.verbatim(arm.settings) if scenario.verbatim else arm.settings
        await arm.play(scenario.again(scenario_probe.FIRST, serial=session.fresh()))

    unjudged = replace(scenario_probe.PROBE, collect=play_once, judge=lambda view: ())
    with TemporaryDirectory() as folder:
        check(url, out=folder, page=False, custom=[unjudged], scenario=file, **values)
        with Run.open(folder) as run:
            view = ArmView(run, unjudged.name, CANDIDATE)
            replies = {step.id: view.reply(scenario_probe.FIRST + step.id) for step in scenario.steps}
            not_cold = view.not_cold(scenario_probe.FIRST) if scenario.cold else None
            warning = not_cold and f"The cache was not reset: {not_cold}. {view.dialect.cache_reset_advice}"
            return Played(replies, run.manifest.stopped or warning)
