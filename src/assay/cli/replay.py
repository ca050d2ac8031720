import json
import os
from pathlib import Path
from typing import Any

import click

from assay.audit.rejudging import judge_exchanges, judge_scenario
from assay.audit.replay import Played, Stored, load, play_file, send_again
from assay.cli.flags import all_flag, given_settings, json_flag, setting_flags
from assay.cli.output import StatusLine, finish
from assay.client.reply import parse
from assay.client.secrets import OWN_VARIABLE, SHARED_VARIABLE, with_own_key
from assay.errors import InputError
from assay.probes.framework.registry import build_settings
from assay.quoting import printable_json
from assay.records import Api, Reply, printable
from assay.settings import Role, Settings

_SHOWN = 1200


@click.command("replay")
@click.argument("source", metavar="RUN|SCENARIO", type=click.Path())
@click.argument("exchanges", nargs=-1)
@click.option("--url", metavar="URL", help="Send to this server. Default: the one that the run used.")
@click.option("--curl", is_flag=True, help="Print curl commands, and send nothing.")
@click.option("--offline", is_flag=True, help="Show the stored exchanges, and send nothing.")
@click.option("--judge", is_flag=True, help="Give a verdict on the new replies, and its exit code.")
@click.option("--out", metavar="DIR", help="With --judge, the folder for the run.")
@click.option("--model", metavar="ID", help="Model id for a scenario. Default: ask the server.")
@click.option("--dialect", metavar="NAME", help="Kind of server for a scenario. Default: ask it.")
@click.option(
    "--api",
    type=click.Choice([api.value for api in Api], case_sensitive=False),
    help="API for a scenario. Default: by the URL.",
)
@json_flag
@all_flag
@setting_flags([Role.CONNECTS])
def command(
    source: str,
    exchanges: tuple[str, ...],
    url: str | None,
    curl: bool,
    offline: bool,
    judge: bool,
    out: str | None,
    as_json: bool,
    show_all: bool,
    **values: Any,
) -> None:
    """Send EXCHANGES of a saved RUN again, or play a SCENARIO file, and show the replies.

    Time-outs that you leave out are taken from the run. OPENAI_API_KEY is sent only to --url, or to loopback.

    \b
    Examples:
      assay replay runs/speculative completion-0003
      assay replay burst.yaml --url http://127.0.0.1:8000 --judge

    Exit codes with --judge: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """
    given = given_settings(values)
    if not judge:
        _refuse("--judge", out=out, json=as_json, all=show_all)
    if exchanges:
        if judge:
            _refuse("a replay with no --judge", curl=curl, offline=offline)
            with StatusLine() as progress:
                result = judge_exchanges(source, exchanges, url, out, progress=progress, **given)
            finish(result, as_json, show_all)
        _refuse("--judge or a scenario", **{name: values[name] for name in ("model", "dialect", "api")})
        _replay_exchanges(source, exchanges, url, given, curl=curl, offline=offline)
        return
    if Path(source).expanduser().is_dir():
        raise click.UsageError("Missing argument 'EXCHANGES...'. Give ids that a finding of this run lists.")
    _refuse("a saved run and ids", curl=curl, offline=offline)
    if url is None:
        raise InputError("A scenario names no server. Add --url, or for a saved run, the ids of exchanges.")
    if judge:
        with StatusLine() as progress:
            result = judge_scenario(source, url, out=out, progress=progress, **given)
        finish(result, as_json, show_all)
    _show_played(play_file(source, url, **given))


def _refuse(needed: str, **flags: object) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(f"--{name} needs {needed}. Give that, or leave --{name} out.")


def _show_played(played: Played) -> None:
    for step, reply in played.replies.items():
        click.secho(printable(step), bold=True)
        if reply is None:
            click.echo("  no reply: the run ended first")
        else:
            _show(f"beside {reply.in_flight} others", reply)
    if played.warning:
        click.echo(printable(played.warning), err=True)


def _replay_exchanges(
    run: str, exchanges: tuple[str, ...], url: str | None, given: dict[str, Any], *, curl: bool, offline: bool
) -> None:
    for stored in load(run, exchanges, url):
        settings = build_settings(given, stored.time_outs)
        if curl:
            click.echo(stored.curl().encode())  # As bytes, so that no locale escapes its text.
            continue
        exchange, before = stored.exchange, parse(stored.exchange)
        click.secho(printable(f"{exchange.id}  {stored.url}{exchange.request.path}"), bold=True)
        _row("request", exchange.request.body)
        _show("stored", before)
        if not offline:
            settings = with_own_key(settings, exchange.arm.rpartition("-")[2], settings)
            _note_withheld_key(stored, settings)
            now = send_again(stored, settings)
            if _outcome(now) == _outcome(before):
                click.echo("  now: the same reply")
            else:
                _show("now", now)


def _note_withheld_key(stored: Stored, settings: Settings) -> None:
    has_other_key = settings.api_key_env or os.environ.get(OWN_VARIABLE)
    if os.environ.get(SHARED_VARIABLE) and not has_other_key and not stored.trusted:
        note = f"{SHARED_VARIABLE} is not sent to an address from a run. To send it, add: --url {stored.url}"
        click.echo(f"  {printable(note)}", err=True)


def _outcome(reply: Reply) -> dict[str, Any]:
    generated = reply.choices > 0
    return {
        "failure": reply.failure,
        "defects": list(reply.defects),
        "reasoning": reply.reasoning_field,
        "content": reply.content,
        "tool calls": [[call.name, call.arguments] for call in reply.tool_calls],
        "logprobs": [[entry.token, entry.logprob] for entry in reply.logprobs or ()],
        "finish reason": reply.finish_reason,
        "tokens": reply.usage.completion_tokens,
        "body": None if generated else reply.body,
    }


def _show(title: str, reply: Reply) -> None:
    click.echo(f"  {title}: HTTP {reply.http_status}")
    for name, value in _outcome(reply).items():
        if value or (name == "content" and reply.choices):
            _row(f"  {name}", value)


def _row(name: str, value: Any) -> None:
    text = printable_json(json.dumps(value, ensure_ascii=False))
    if len(text) > _SHOWN:
        text = f"{text[: _SHOWN // 2]} ... {text[-_SHOWN // 2 :]}"
    click.echo(f"  {name}: {text}")
