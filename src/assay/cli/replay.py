import json
import os
from typing import Any

import click

from assay.audit.replay import Stored, load, send_again
from assay.cli.flags import given_settings, setting_flags
from assay.client.reply import parse
from assay.client.secrets import OWN_VARIABLE, SHARED_VARIABLE, with_own_key
from assay.probes.framework.registry import build_settings
from assay.quoting import printable_json
from assay.records import Reply, printable
from assay.settings import Role, Settings

_SHOWN = 1200


@click.command("replay")
@click.argument("run", type=click.Path())
@click.argument("exchanges", nargs=-1, required=True)
@click.option("--url", metavar="URL", help="Send to this server. Default: the one that the run used.")
@click.option("--curl", is_flag=True, help="Print curl commands, and send nothing.")
@click.option("--offline", is_flag=True, help="Show the stored exchanges, and send nothing.")
@setting_flags([Role.CONNECTS])
def command(
    run: str, exchanges: tuple[str, ...], url: str | None, curl: bool, offline: bool, **values: Any
) -> None:
    """Send EXCHANGES of a saved RUN again, and show the stored and the new reply.

    Time-outs that you leave out are taken from the run. OPENAI_API_KEY is sent only to --url, or to loopback.

    \b
    Example:
      assay replay runs/speculative completion-0003
    """
    given = given_settings(values)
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
