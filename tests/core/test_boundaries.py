"""Probes, oracles and traffic know no wire format and no server. import-linter guards their imports."""

import ast
import re
from pathlib import Path

import pytest

import assay

SOURCE = Path(assay.__file__).parent
# These two stand between a probe and the client: they hand the dialect what the server says of itself.
BRIDGES = {SOURCE / "probes/framework/session.py", SOURCE / "probes/framework/view.py"}
FILES = {
    path for part in ("probes", "oracles", "traffic") for path in (SOURCE / part).rglob("*.py")
} - BRIDGES
WIRE_ATTRIBUTES = {"body", "path", "says", "raw"}
RELEASED_SENDERS = {"chat", "complete", "get", "post"}  # They take chat JSON or a route, for plug-ins.
ROUTE = re.compile(r"/(v1/|api/|metrics|props|slots|(de)?tokenize|generate|completion|server_info)\S*")
SERVER_NAMES = {"vllm", "sglang", "llama.cpp", "ollama", "openai"}


def knowledge_of_the_wire(source):
    tree = ast.parse(source)
    released = [node for node in ast.walk(tree) if getattr(node, "name", None) in RELEASED_SENDERS]
    exempt = {inner for node in released if isinstance(node, ast.FunctionDef) for inner in ast.walk(node)}
    for node in set(ast.walk(tree)) - exempt:
        text = ast.unparse(node) if isinstance(node, ast.Attribute | ast.Compare) else ""
        if isinstance(node, ast.Attribute):
            sends_json = node.attr in RELEASED_SENDERS and re.search(
                r"\b(arm|candidate|baseline|mode)\.\w+$", text
            )
            if (
                node.attr in WIRE_ATTRIBUTES
                or sends_json
                or text.endswith(("server.dialect", "dialect.name"))
            ):
                yield text
        elif isinstance(node, ast.Compare) and "finish_reason" in text:
            yield text
        elif isinstance(node, ast.Constant) and (
            ROUTE.fullmatch(str(node.value)) or node.value in SERVER_NAMES
        ):
            yield node.value


def test_no_probe_reads_a_body_a_route_or_a_servers_name():
    found = {str(path.relative_to(SOURCE)): sorted(knowledge_of_the_wire(path.read_text())) for path in FILES}
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "source",
    [
        "reply.request.body['stop']",
        "arm.get('key', route)",
        "send('/v1/completions')",
        "arm.server.dialect == name",
        "reply.finish_reason == 'length'",
    ],
)
def test_the_search_finds_each_kind(source):
    assert list(knowledge_of_the_wire(source))


def test_no_package_file_holds_logic():
    with_logic = {
        str(path.relative_to(SOURCE))
        for part in ("probes", "oracles", "traffic", "client", "audit")
        for path in (SOURCE / part).rglob("__init__.py")
        if any(
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            for node in ast.parse(path.read_text()).body
        )
    }
    assert with_logic == set()
