import json

import pytest

from assay import Status
from assay.errors import InputError
from assay.probes.structured.cases import read_schemas
from assay.probes.tools.cases import read_tools

SCHEMA = {
    "type": "object",
    "properties": {"size": {"enum": ["s", "m"]}},
    "required": ["size"],
    "additionalProperties": False,
}
FUNCTION = {"name": "order", "description": "Orders.", "parameters": SCHEMA}


@pytest.fixture
def saved(tmp_path):
    def save(value, encoding="utf-8"):
        path = tmp_path / "own.json"
        path.write_text(json.dumps(value, indent=1), encoding, newline="\r\n")
        return str(path)

    return save


@pytest.mark.parametrize(
    "value",
    [
        SCHEMA,
        [SCHEMA],
        {"name": "x", "Schema": SCHEMA},
        {"model": "m", "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ],
)
def test_a_schema_is_found_in_any_wrapper(value, saved):
    assert [schema for schema, _ in read_schemas(saved(value, "utf-16"))] == [SCHEMA]


@pytest.mark.parametrize(
    "value",
    [
        FUNCTION,
        [{"type": "function", "function": FUNCTION}],
        {"tools": [{"name": "order", "description": "Orders.", "inputSchema": SCHEMA}]},
    ],
)
def test_a_tool_is_found_in_any_wrapper(value, saved):
    assert read_tools(saved(value, "utf-8-sig")) == [{"type": "function", "function": FUNCTION}]


@pytest.mark.parametrize(
    ("read", "value", "said"),
    [
        (read_schemas, [], "holds no schema"),
        (read_schemas, [SCHEMA, {"type": "text"}], r"Entry 2 .*\$\.type"),
        (read_schemas, {"$ref": "other.json"}, "points to nothing"),
        (read_schemas, {"size": "m"}, "no JSON Schema keyword"),
        (read_schemas, [{}] * 1001, "more than 1000"),
        (read_tools, {"parameters": SCHEMA}, "no name"),
        (read_tools, ["order"], "must be a JSON object"),
        (read_tools, [FUNCTION, FUNCTION], "two tools named 'order'"),
    ],
)
def test_an_unusable_file_is_explained(read, value, said, saved):
    with pytest.raises(InputError, match=said):
        read(saved(value))


def test_your_schema_passes_where_it_is_enforced_and_fails_where_not(saved, disguised, audit):
    def status(**hooks):
        return audit(disguised(**hooks), "structured", schemas=saved(SCHEMA)).find("structured.own").status

    assert status() is Status.PASS
    assert status(request=lambda body: body.pop("response_format", None) and None) is Status.FAIL
    assert status(request=lambda body: 400 if "size" in json.dumps(body) else None) is Status.FAIL


def test_your_tool_passes_where_it_can_be_called_and_fails_where_not(saved, disguised, audit):
    def status(**hooks):
        return (
            audit(disguised(**hooks), "tools", tools=saved(FUNCTION | {"strict": True}))
            .find("tools.own")
            .status
        )

    assert status() is Status.PASS
    assert status(request=lambda body: 400 if "tools" in body else None) is Status.FAIL
    assert (
        status(request=lambda body: 400 if "tools" in body and body["max_tokens"] == 1 else None)
        is Status.PASS
    )
