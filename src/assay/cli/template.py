"""`assay template`: audit, mark and render chat templates."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from assay.chat import loader, upgrades
from assay.chat.audit import prose
from assay.chat.audit.report import audit_template, compare_templates
from assay.chat.conversation import Conversation, read_conversation, read_tools
from assay.chat.derive import derive_marks
from assay.chat.limits import Rejected
from assay.chat.messages import from_openai
from assay.chat.sources import read_source
from assay.chat.template import ChatTemplate, Prompt
from assay.chat.toolformat import needs_string_arguments
from assay.cli.values import json_object
from assay.errors import InputError
from assay.records import FORMAT, printable

_name = click.option("--name", metavar="NAME", help="Which of a model's named templates, such as tool_use.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
_tokenizer = click.option(
    "--tokenizer",
    metavar="PATH|NAME",
    help="A tokenizer.json, a model folder or a hub name. Default: that of a folder or hub SOURCE.",
)


@click.group()
def command() -> None:
    """Audit, mark and render chat templates.

    SOURCE is a .jinja file, a tokenizer_config.json, a model folder, a GGUF file or a hub name.

    \b
    Example:
      assay template audit HuggingFaceTB/SmolLM2-135M-Instruct
    """


@command.command()
@click.argument("source")
@click.argument("other", required=False)
@_name
@_tokenizer
@_json
def audit(source: str, other: str | None, name: str | None, tokenizer: str | None, as_json: bool) -> None:
    """Report what a template really does, or how the prompts of two differ.

    \b
    Examples:
      assay template audit chat_template.jinja
      assay template audit model.gguf HuggingFaceTB/SmolLM2-135M-Instruct
    """
    template, tokens = loader.with_tokenizer(
        loader.load_template(source, derive=True, name=name), source, tokenizer
    )
    if other is None:
        report = audit_template(template, tokens)
        _show(report, prose.describe(report), as_json)
    else:
        comparison = compare_templates(template, loader.load_template(other, derive=True, name=name), tokens)
        _show(comparison, prose.describe_comparison(comparison), as_json)
    if name is None and len(template.source.names) > 1:
        _note(f"{source} has the templates {', '.join(template.source.names)}. Choose one with --name.")


@command.command()
@click.argument("source")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The pin file; pass it to `render` as --pin. Default: a place where the loader finds it unaided.",
)
@_name
@_json
def mark(source: str, output: Path | None, name: str | None, as_json: bool) -> None:
    """Derive message-boundary marks, and pin them so that the strict loader accepts these exact bytes.

    The template itself is not changed.

    \b
    Example:
      assay template mark chat_template.jinja
    """
    template = loader.unchanged(read_source(source, name))
    result: dict[str, Any] = {
        "format": FORMAT,
        "source": template.source.origin,
        "sha256": template.source.sha256,
    }
    if template.marks == "own" or template.source.sha256 in upgrades.known_upgrades():
        kind, reason = (
            ("own", "its own marks") if template.marks == "own" else ("upgraded", "a known upgrade")
        )
        _show(result | {"marks": kind, "pin": None}, [f"{source} has {reason}, so it needs no pin."], as_json)
        return
    derivation = derive_marks(template)
    if not derivation.offsets:
        raise InputError(
            f"No marks can be derived for {source}: no loop prints its messages directly. "
            "Add {%- mark -%} tags by hand, outside any macro."
        )
    places = upgrades.pin_places(source, template.source)
    pin = output or next((place for place in places[:-1] if os.access(place.parent, os.W_OK)), places[-1])
    upgrades.write_pin(pin, loader.pin_for(derivation))
    result |= {"marks": "derived", "pin": str(pin), "offsets": derivation.offsets}
    result |= {"text_unchanged_on": derivation.conversations, "merged_messages": derivation.merged}
    lines = [
        f"Derived {len(derivation.offsets)} marks for {template.source.origin}.",
        f"The rendered text is unchanged on all {len(derivation.conversations)} samples that it takes.",
        *(list(prose.describe_merged(derivation.merged)) or ["A mark separates every two messages in them."]),
        f"Pinned in {pin}" + (f"; use it with --pin {pin}" if output else ""),
    ]
    _show(result, lines, as_json)


@command.command()
@click.argument("source")
@click.option(
    "--messages", required=True, metavar="FILE", help="A JSON list of messages, JSONL, or a chat request."
)
@click.option("--tools", metavar="FILE", help="A JSON list of tools.")
@click.option("--chat-template-kwargs", "variables", metavar="JSON", help="Variables for the template.")
@click.option("--reasoning-effort", "effort", metavar="LEVEL", help="Sets the reasoning_effort variable.")
@click.option(
    "--no-generation-prompt", is_flag=True, help="Leave out the header of the assistant's next turn."
)
@click.option("--continue-final-message", is_flag=True, help="End the prompt inside the last message.")
@click.option(
    "--derive-marks", "derive", is_flag=True, help="Accept an unmarked template, deriving its marks."
)
@click.option("--pin", metavar="FILE", help="A pin written by `assay template mark --output`.")
@_name
@_tokenizer
@_json
def render(source: str, as_json: bool, **given: Any) -> None:
    """Print the prompt for a conversation; with --json, also its marks, token ids and cuts.

    \b
    Example:
      assay template render HuggingFaceTB/SmolLM2-135M-Instruct --messages chat.json --derive-marks --json
    """
    read = read_conversation(given["messages"])
    variables = read.variables | _variables(given["variables"], given["effort"])
    chat = Conversation(
        read.messages, read_tools(given["tools"]) if given["tools"] else read.tools, variables
    )
    template = loader.load_template(
        source, derive=given["derive"], name=given["name"], for_tools=chat.tools is not None, pin=given["pin"]
    )
    tokenizer = None
    if as_json or given["tokenizer"]:
        template, tokenizer = loader.with_tokenizer(template, source, given["tokenizer"])
    known = template.source.special_tokens | variables
    if unset := [name for name in ("bos_token", "eos_token") if name in template.jinja and name not in known]:
        _note(f"Nothing says how to spell {' and '.join(unset)}. Use --tokenizer or --chat-template-kwargs.")
    prompt = _rendered(
        template,
        chat,
        tokenizer=tokenizer,
        add_generation_prompt=not given["no_generation_prompt"],
        continue_final_message=given["continue_final_message"],
    )
    if as_json:
        result = {"format": FORMAT, "text": prompt.text, "marks": prompt.marks, "marks_from": template.marks}
        tokens = {"token_ids": prompt.token_ids, "cuts": prompt.cuts} if tokenizer else {}
        click.echo(json.dumps(result | {"opens_reasoning": prompt.opens_reasoning} | tokens))
    else:  # a pipe gets the exact bytes
        click.echo(
            printable(prompt.text) if sys.stdout.isatty() else prompt.text.encode(), nl=sys.stdout.isatty()
        )


def _rendered(template: ChatTemplate, chat: Conversation, **options: Any) -> Prompt:
    options |= {"tools": chat.tools, "variables": chat.variables}
    try:
        return template.render(chat.messages, **options)
    except Rejected:
        converted = from_openai(chat.messages, string_arguments=needs_string_arguments(template))
        prompt = template.render(converted, **options)
        _note("The messages are rejected as written, so content and arguments were converted as servers do.")
        return prompt


def _variables(text: str | None, effort: str | None) -> dict[str, Any]:
    variables = json_object("--chat-template-kwargs", text or "{}")
    return variables | ({} if effort is None else {"reasoning_effort": effort})


def _note(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def _show(result: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(result), indent=2))
        return
    for line in map(printable, lines):
        click.secho(line, fg="yellow" if line.startswith("!") else None, bold=line.startswith("\n") or None)
