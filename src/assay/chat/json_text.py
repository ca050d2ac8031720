"""JSON as a model writes it: whole, cut short, or amid other text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

_CUT_VALUE = re.compile(r"(?:t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?|-|\.|[eE][-+]?|\\?u[0-9a-fA-F]{0,4})?")
_DECODER = json.JSONDecoder()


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


def is_json_object(text: str) -> bool:
    try:
        return isinstance(load(text), dict)
    except ValueError:
        return False


def json_objects(text: str) -> Iterator[tuple[dict[str, Any], int]]:
    """Each JSON object in the text, nested ones too, with the offset of its end."""
    for brace in re.finditer("{", text):
        try:
            yield _DECODER.raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue


def canonical(value: Any) -> str:
    """Equal for equal JSON. Python alone holds 0 equal to False."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
