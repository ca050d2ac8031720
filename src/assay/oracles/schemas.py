"""JSON that a model wrote, held to a schema."""

import json
from functools import lru_cache

from assay.asks import Schema
from assay.asks import closed_object as closed_object
from assay.chat.json_text import load
from assay.records import excerpt
from assay.schemafiles import check_schema


def one_of(*texts: str) -> Schema:
    return {"type": "string", "enum": list(texts)}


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
