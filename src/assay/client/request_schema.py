"""The request fields that a server lists in its OpenAPI document."""

from typing import Any

from assay.client.protocols.registry import CHAT, COMPLETIONS
from assay.client.protocols.wire import dig
from assay.records import Reply, Request

ASK_FOR_SCHEMA = Request("/openapi.json")


def listed_fields(reply: Reply) -> set[str] | None:
    """Of its chat and completions routes. None if it has no such document."""
    routes = (f"/v1{CHAT.route}", f"/v1{COMPLETIONS}")
    schemas = [_body_schema(reply.body, route) for route in routes] if reply.ok else []
    listed = [dig(schema, "properties") for schema in schemas]
    return {name for fields in listed if isinstance(fields, dict) for name in fields} or None


def _body_schema(document: Any, route: str) -> Any:
    schema = dig(document, "paths", route, "post", "requestBody", "content", "application/json", "schema")
    reference = dig(schema, "$ref")
    return dig(document, *reference.split("/")[1:]) if isinstance(reference, str) else schema
