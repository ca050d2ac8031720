"""JSON that a model wrote, held to a schema."""

import json
import re
from functools import lru_cache
from typing import Any, NoReturn

from assay.records import excerpt

Schema = dict[str, Any]
_CUT_VALUE = re.compile(r"(?:t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?|-|\.|[eE][-+]?|\\?u[0-9a-fA-F]{0,4})?")


def closed_object(**properties: Schema) -> Schema:
    """The shape that strict modes demand: every property required, and no other."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def one_of(*texts: str) -> Schema:
    return {"type": "string", "enum": list(texts)}


def response_format(schema: Schema) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def load(text: str) -> Any:
    """Raises ValueError."""
    try:
        return json.loads(text, parse_constant=_not_json)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def begins_json(text: str) -> bool:
    """Whether more text could make this valid JSON."""
    try:
        load(text)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or (
            error.msg != "Extra data" and bool(_CUT_VALUE.fullmatch(text, error.pos))
        )
    except ValueError:
        return False
    return True


def breach(text: str, schema: Schema) -> str | None:
    """How `text` breaks the schema, if it does."""
    from jsonschema import Draft202012Validator, validators
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        value = load(text)
    except ValueError as error:
        return f"not JSON ({getattr(error, 'msg', error)}): {excerpt(text.strip(), 60)}"
    # An empty registry, or a remote $ref would be fetched.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        found = best_match(validator.iter_errors(value))
    except RecursionError:
        return "nested too deeply to check"
    return None if found is None else f"against the schema at {found.json_path}: {excerpt(found.message, 90)}"


def check_schema(schema: Any) -> Schema:
    """Raises ValueError unless `breach` can judge by this schema, offline."""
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


def is_judgeable(schema: Schema) -> bool:
    """A user's request may hold a schema that is none, or that points to another file."""
    return _is_judgeable(json.dumps(schema))


@lru_cache(maxsize=256)
def _is_judgeable(schema_text: str) -> bool:
    try:
        check_schema(json.loads(schema_text))
    except ValueError:
        return False
    return True
