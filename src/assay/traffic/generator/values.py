"""JSON values beside their schemas: those that a parser must keep, and those that a grammar must forbid."""

from typing import Any

from assay.asks import Schema, closed_object

Members = dict[str, tuple[Schema, Any]]  # by key
_NULL, _INTEGER, _NUMBER, _FLAG, _TEXT = (
    {"type": name} for name in ("null", "integer", "number", "boolean", "string")
)
_POINT = closed_object(x=_INTEGER)
_PAST_A_DOUBLE = 2**53 + 1


def _list(items: Schema, **keywords: Any) -> Schema:
    return {"type": "array", "items": items, **keywords}


def _word(text: str) -> Schema:
    return _TEXT | {"enum": [text]}


# No union has a string in it, since some formats write values bare, and `7` could then be either.
ARGUMENTS: dict[str, Members] = {
    "unions": {
        "at": ({"anyOf": [_POINT, _NULL]}, {"x": 3}),
        "ids": ({"anyOf": [_list(_INTEGER), _INTEGER]}, [4, 5]),
        "n": ({"type": ["integer", "null"]}, 7),
        "on": ({"anyOf": [_FLAG, _NULL]}, False),
    },
    "numbers": {
        "id": (_INTEGER, _PAST_A_DOUBLE),
        "sum": (_NUMBER, -12),
        "step": (_NUMBER, 1e-07),
    },
    "nested": {
        "rows": (_list(closed_object(cells=_list(_POINT))), [{"cells": [{"x": 0}]}, {"cells": []}]),
        "meta": (closed_object(text=_TEXT, name=_NULL), {"text": "", "name": None}),
    },
}
# Each value breaks one keyword. All are bounded, so that any model finishes.
BROKEN: dict[str, Members] = {
    "broken-lengths": {
        "short": (_TEXT | {"maxLength": 3}, "lantern"),
        "long": (_TEXT | {"minLength": 4, "maxLength": 6}, "ox"),
        "few": (_list(_FLAG, maxItems=1), [True, True]),
        "many": (_list(_FLAG, minItems=2, maxItems=2), []),
    },
    "broken-keys": {
        "wide": (closed_object(a=_FLAG), {"a": True, "b": True}),
        "narrow": (closed_object(a=_FLAG, b=_FLAG), {"a": True}),
        "fixed": (_TEXT | {"const": "oak"}, "elm"),
        "either": ({"type": ["boolean", "null"]}, "no"),
    },
    "broken-numbers": {
        "open": (_INTEGER | {"exclusiveMinimum": 0, "exclusiveMaximum": 5}, 5),
        "whole": (_INTEGER | {"minimum": -9, "maximum": -1}, -2.5),
        "share": (_NUMBER | {"minimum": 0, "maximum": 1}, 1.5),
        "fives": (_INTEGER | {"minimum": 10, "maximum": 30, "multipleOf": 5}, 12),
    },
    "broken-together": {
        "code": (_TEXT | {"pattern": "^[a-z]{1,9}$", "maxLength": 3}, "lantern"),
        "both": ({"allOf": [_word("oak"), _TEXT]}, "elm"),
        "pair": (_list(_FLAG, prefixItems=[_word("oak"), _FLAG], minItems=2, maxItems=2), [True, "oak"]),
    },
}


def joined(members: Members) -> tuple[Schema, dict[str, Any]]:
    """The schema of an object with these members, and that object."""
    schema = closed_object(**{key: own for key, (own, _) in members.items()})
    return schema, {key: value for key, (_, value) in members.items()}
