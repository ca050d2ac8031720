"""Writes issue.md for a server's tracker. Whatever came from a model or a run stays text."""

import json
import re
from collections.abc import Iterator

from assay.audit.shrinking.result import SCENARIO, SCRIPT, Shrunk
from assay.client.masking import public_command
from assay.evidence.manifest import ArmRecord
from assay.quoting import printable_json, shell_command
from assay.records import Reply, Server, printable
from assay.report.exchanges import clip
from assay.report.markdown import fenced, text

_TITLE_CHARACTERS, _SHOWN_CHARACTERS = 110, 1200


def issue_markdown(
    shrunk: Shrunk, expected: str, server: Server, audited: ArmRecord, reply: Reply | None
) -> str:
    blocks = [
        f"# {text(shrunk.problem[:1].upper() + shrunk.problem[1:], _TITLE_CHARACTERS)}",
        f"**Expected:** {text(expected)}.",
        f"**Got:** {text(shrunk.problem, 600)}",
        *([fenced(_shown(reply), "json")] if reply else []),
        "## To reproduce",
        *_how_to_reproduce(shrunk),
        *(["## What matters", _with_code(shrunk.cause)] if shrunk.cause else []),
        "## Server",
        "\n".join(_about(server, audited)),
        f"Found by the check `{text(shrunk.check)}` of Assay.".replace("\\_", "_"),
    ]
    return "\n\n".join(blocks) + "\n"


def _how_to_reproduce(shrunk: Shrunk) -> Iterator[str]:
    if shrunk.curl:
        yield fenced(shrunk.curl, "sh")
    if shrunk.scenario is None:
        yield "Run this audit:"
    elif SCRIPT in shrunk.files:
        yield (
            f"The attached `{SCRIPT}` sends {shrunk.size}, and needs only Python. "
            "It exits 1 while the fault is there, and 0 once it is gone."
        )
    else:
        yield f"The attached `{SCENARIO}` holds {shrunk.size}. This exits 1 while the fault is there."
    yield fenced(shrunk.command, "sh")
    if shrunk.tries:
        yield f"It failed in {shrunk.hits} of {shrunk.tries} tries."
    if shrunk.note:
        yield text(shrunk.note)


def _shown(reply: Reply) -> str:
    fields = {
        "error": reply.failure,
        "reasoning": clip(reply.reasoning_field, _SHOWN_CHARACTERS),
        "content": clip(reply.content, _SHOWN_CHARACTERS),
        "tool_calls": [f"{call.name}({clip(call.arguments)})" for call in reply.tool_calls],
        "finish_reason": reply.finish_reason,
        "completion_tokens": reply.usage.completion_tokens,
    }
    given = {name: value for name, value in fields.items() if value}
    return printable_json(json.dumps(given, ensure_ascii=False, indent=2))


def _about(server: Server, audited: ArmRecord) -> Iterator[str]:
    yield f"- Kind: {text(server.dialect)}"
    yield f"- Version: {text(server.version or 'it does not say')}"
    yield f"- Model: {text(server.model)}"
    if audited.command and audited.server.version == server.version:
        yield f"- Command: {text(shell_command(public_command(audited.command)), 2000)}"


def _with_code(sentence: str) -> str:
    """Code spans stay. Nothing within one is read as markup."""
    flat = " ".join(printable(sentence).splitlines())
    pieces = re.split(r"(?<= )(`[^`]+`)(?=[ ,.])", flat)
    words = [piece if place % 2 else _spaced(piece) for place, piece in enumerate(pieces)]
    return "".join(words)


def _spaced(piece: str) -> str:
    escaped = text(piece, len(piece))
    return " " * piece.startswith(" ") + escaped + " " * (piece.endswith(" ") and bool(escaped))
