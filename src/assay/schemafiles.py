"""Reads the files that `--schemas` and `--tools` name. docs/reference/checks.md lists their forms."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from assay.asks import Schema
from assay.errors import InputError
from assay.userfiles import fold_keys, read_records

Item = TypeVar("Item")
ToolJson = dict[str, Any]
MAX_ITEMS = 1000
_MAX_FILE_BYTES = 8 * 2**20
_SCHEMA_PROMPT = "Give one short example as JSON, with made-up values."


def read_items(path: str, what: str, read: Callable[[Any], list[Item]]) -> list[Item]:
    """The items of a JSON or JSONL file. `read` gives those of one value, or raises ValueError."""
    records = read_records(path, f"{what} file", _MAX_FILE_BYTES)
    items: list[Item] = []
    for number, value in records if len(records) <= MAX_ITEMS else ():
        try:
            items += read(value)
        except ValueError as error:
            raise InputError(f"Entry {number} of {path} is not a usable {what}: {error}. Fix it.") from error
    if max(len(records), len(items)) > MAX_ITEMS:
        raise InputError(f"{path} holds more than {MAX_ITEMS} {what}s. Use a part of it.")
    if not items:
        raise InputError(f"{path} holds no {what}. Add one, or leave the file out.")
    return items


def check_schema(schema: Any) -> Schema:
    """Raises ValueError unless a value can be held to this schema, offline."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        raise ValueError("a schema must be a JSON object")
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        pending = [(root, Registry().resolver_with_root(root))]
        while pending:
            part, resolver = pending.pop()
            if isinstance(part.contents, dict) and "$ref" in part.contents:
                resolver.lookup(part.contents["$ref"])
            pending += [(inner, resolver.in_subresource(inner)) for inner in part.subresources()]
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message[:200]}") from error
    except Unresolvable as error:
        raise ValueError(f"the $ref {error.ref!r} points to nothing inside the schema") from error
    except (RecursionError, TypeError, AttributeError) as error:
        raise ValueError("it is nested too deeply, or is no JSON Schema") from error
    return schema


def read_schemas(path: str) -> list[tuple[Schema, str]]:
    """Each of the user's schemas, with its prompt."""
    return read_items(path, "schema", _schema_entry)


def _schema_entry(value: Any) -> list[tuple[Schema, str]]:
    """A bare schema, or one inside a response_format or a whole request."""
    prompt = _SCHEMA_PROMPT
    for wrapper in ("response_format", "json_schema", "schema"):
        if isinstance(value, dict) and wrapper in (row := fold_keys(value)):
            value, prompt = row[wrapper], row.get("prompt", prompt)
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError("its prompt must be text")
    checked = check_schema(value)
    from jsonschema import Draft202012Validator

    if checked and not checked.keys() & {*Draft202012Validator.VALIDATORS, "$defs", "description", "title"}:
        raise ValueError("it has no JSON Schema keyword, so any reply would pass")
    return [(checked, prompt)]


def read_tools(path: str) -> list[ToolJson]:
    """Each of the user's tools, as a chat request lists it."""
    tools = read_items(path, "tool", _tool_entry)
    [(name, times)] = Counter(tool["function"]["name"] for tool in tools).most_common(1)
    if times > 1:
        raise InputError(f"{path} has two tools named {name!r}. Rename or remove one.")
    return tools


def _tool_entry(value: Any) -> list[ToolJson]:
    """An OpenAI tool, a bare function, an Anthropic or MCP tool, or a list of them under `tools`."""
    if not isinstance(value, dict):
        raise ValueError("a tool must be a JSON object")
    row = fold_keys(value)
    if isinstance(row.get("tools"), list):
        return [found for listed in row["tools"] for found in _tool_entry(listed)]
    function = fold_keys(row["function"]) if isinstance(row.get("function"), dict) else row
    name = function.get("name")
    if not isinstance(name, str) or not name.strip():
        raise ValueError("it has no name")
    given = (function[key] for key in ("parameters", "input_schema", "inputschema") if function.get(key))
    parameters = check_schema(next(given, {"type": "object", "properties": {}, "required": []}))
    listed: dict[str, Any] = {
        "name": name,
        "description": str(function.get("description") or ""),
        "parameters": parameters,
    }
    if function.get("strict") is True:
        listed["strict"] = True
    return [{"type": "function", "function": listed}]
