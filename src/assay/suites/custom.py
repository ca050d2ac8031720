"""The user's own tasks: a prompt or a conversation, perhaps tools, and one way to check the answer."""

import ast
import json
import re

from assay.suites import calls
from assay.suites.answers import as_number
from assay.suites.extract import parse
from assay.suites.maths import NUMBER_WORDING
from assay.suites.messages import read_messages, read_tools
from assay.suites.rows import BadRow, digest_of, text_field
from assay.suites.tasks import Calls, Check, Exact, ExactCall, Number, PythonTests, Regex, Row, Task

ADVICE = (
    'A task looks like {"id": "a", "prompt": "...", "exact": "..."}, or has "regex", "number" or "tests". '
    'It may have "messages" in place of "prompt", and "tools" with the "calls" that it expects.'
)
_KINDS = {
    "exact": "exact",
    "answer": "exact",
    "regex": "regex",
    "number": "number",
    "tests": "tests",
    "test": "tests",
    "calls": "calls",
    "expected_calls": "calls",
}


def build(row: Row, index: int) -> Task:
    prompt = text_field(row, "prompt", "question", "problem", default="")
    messages = None
    if not prompt and row.get("messages") is None:
        raise BadRow("has no 'prompt'")
    if not prompt:
        messages = read_messages(row["messages"])
    tools = read_tools(row.get("tools") or [])
    fields = [name for name in _KINDS if row.get(name) not in (None, "")]
    if len(fields) != 1:
        raise BadRow(f"has {' and '.join(map(repr, fields)) or 'no answer'}, and needs just one")
    kind = _KINDS[fields[0]]
    check = _calls(row[fields[0]], tools) if kind == "calls" else _check(kind, fields[0], row)
    task_id = text_field(row, "id", "task_id", default=str(index + 1)).strip()
    wording = NUMBER_WORDING if isinstance(check, Number) else "{{ problem }}"
    digest = digest_of(messages or prompt, repr(check), *tools)
    return Task(task_id, prompt, wording, check, digest, prompt=messages, tools=tools)


def _calls(value: object, tools: tuple[Row, ...]) -> Calls:
    if not tools:
        raise BadRow("has expected calls, but no 'tools'")
    expected = []
    for name, arguments in calls.of_row(value):
        if name not in {tool["function"]["name"] for tool in tools}:
            raise BadRow(f"expects a call to {name!r}, which is not among its 'tools'")
        if arguments is None:
            raise BadRow(f"expects a call to {name!r} whose 'arguments' are not a JSON object")
        expected.append(ExactCall(name, arguments))
    return Calls(tuple(expected), broken_is_a_call=True)


def _check(kind: str, field: str, row: Row) -> Check:
    listed = row[field] if isinstance(row[field], list) and kind in ("exact", "tests") else [row[field]]
    texts = [
        json.dumps(item) if isinstance(item, bool) else text_field({field: item}, field) for item in listed
    ]
    if not texts:
        raise BadRow(f"has an empty {field!r}")
    if kind == "exact":
        return Exact(tuple(text.strip() for text in texts))
    if kind == "tests":
        return _tests("\n".join(texts), text_field(row, "entry_point", default="").strip())
    if kind == "number":
        if as_number(texts[0].strip()) is None:
            raise BadRow("has a 'number' that is not written like 12, -0.5 or 3/4")
        return Number(texts[0].strip())
    try:
        re.compile(texts[0])
    except (re.error, OverflowError) as error:
        raise BadRow(f"has a 'regex' that does not compile: {error}") from None
    return Regex(texts[0])


def _tests(tests: str, entry_point: str) -> PythonTests:
    tree = parse(tests)
    if tree is None:
        raise BadRow("has tests that are not valid Python, or are over 200,000 characters")
    nodes = list(ast.walk(tree))
    checks = (
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Attribute) and node.attr.startswith(("assert", "raises", "exit")))
        for node in nodes
    )
    if not any(checks):
        raise BadRow("has tests that assert nothing, so any answer would pass")
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in tree.body:
        if isinstance(node, ast.AsyncFunctionDef) and node.name.startswith("test") and node.name not in named:
            raise BadRow(f"has an async {node.name}, which nothing would run")
    takes_candidate = any(
        isinstance(n, ast.FunctionDef) and n.name == "check" and n.args.args for n in tree.body
    )
    if takes_candidate and not entry_point and "check" not in named:
        raise BadRow("has tests that define check(candidate), but no 'entry_point' to call it on")
    return PythonTests(tests, entry_point)
