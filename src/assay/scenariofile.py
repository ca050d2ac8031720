"""Reads and writes a scenario's file, as docs/reference/scenarios.md describes it."""

import difflib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from assay.errors import InputError
from assay.scenarios import SCENARIO_FORMAT, Scenario, Step
from assay.userfiles import json_values, read_text
from assay.yamlfile import fold, read_yaml

MAX_JSON_BYTES = 16 * 2**20  # Every run that plays it stores a copy. YAML has the lower limit of its reader.
_Typed = TypeVar("_Typed", Scenario, Step)
_WHAT = "scenario"
_LINES = ".jsonl"
_shape_of = cache(inspect.type_info)


def read_scenario(path: str | Path) -> Scenario:
    """From JSON, JSONL or YAML. Raises InputError, which names the step and the field."""
    document = _document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a scenario. It needs `steps`, with a list of them.")
    fields = {fold(key): value for key, value in document.items()}
    version = fields.get("format", SCENARIO_FORMAT)
    if isinstance(version, int) and version > SCENARIO_FORMAT:
        raise InputError(
            f"{path} has format {version}, and this Assay reads {SCENARIO_FORMAT}. To play it, upgrade Assay."
        )
    steps = fields.get("steps")
    if not isinstance(steps, list) or not steps:
        raise InputError(f"{path} has no steps. It needs `steps`, with a list of at least one.")
    for number, step in enumerate(steps, 1):  # One at a time, so that an error can name its step.
        _typed(step, Step, f"{path}, step {_name_of(step, number)}")
    return _typed(document, Scenario, str(path))


def write_scenario(scenario: Scenario, path: str | Path) -> None:
    """As JSON, or as JSONL if the name ends so. `read_scenario` reads it back equal."""
    if Path(path).suffix.lower() == _LINES:
        fields = msgspec.structs.asdict(scenario)
        steps = fields.pop("steps")
        text = msgspec.json.Encoder().encode_lines([fields, *steps])
    else:
        text = msgspec.json.format(msgspec.json.encode(scenario)) + b"\n"
    Path(path).expanduser().write_bytes(text)


def _document(path: str | Path) -> Any:
    text = read_text(path, _WHAT, MAX_JSON_BYTES)
    suffix = Path(path).suffix.lower()
    if suffix == _LINES and text.strip():
        return _joined([value for _, value in json_values(text, f"the {_WHAT} {path}")])
    looks_like_json = text.lstrip().startswith(("{", "[")) and suffix not in (".yaml", ".yml")
    if not text.strip() or not (suffix == ".json" or looks_like_json):
        return read_yaml(path, _WHAT).plain()
    values = json_values(text, f"the {_WHAT} {path}")
    _, document = next(values)
    for line, _ in values:
        raise InputError(f"{path}, line {line}: a second JSON value starts here. A scenario is one object.")
    return document


def _joined(rows: list[Any]) -> Any:
    """Each row is a step, but for a first one that holds the scenario's own fields."""
    first = rows[0] if rows and isinstance(rows[0], dict) else {}
    names = set(map(fold, first))
    if not names.intersection(Scenario.__struct_fields__):
        return {"steps": rows}
    if "steps" not in names:
        return first | {"steps": rows[1:]}
    return first if len(rows) == 1 else None


def _name_of(step: Any, number: int) -> str:
    names = [value for key, value in step.items() if fold(key) == "id"] if isinstance(step, dict) else []
    return f"{number} ({names[0]!r})" if names else str(number)


def _typed(value: Any, wanted: type[_Typed], place: str) -> _Typed:
    try:
        # Through JSON, which refuses NaN and broken Unicode, and gives `logit_bias` its integer keys.
        text = json.dumps(_folded(value, _shape_of(wanted), place), allow_nan=False)
        return msgspec.json.decode(text, type=wanted)
    except msgspec.ValidationError as error:
        raise _invalid(error, place) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} cannot be sent as JSON: {error}. Correct that value.") from error


def _invalid(error: msgspec.ValidationError, place: str) -> InputError:
    problem, _, field = str(error).partition(" - at `$")
    where = f"{place}, field `{field.lstrip('.')}" if field else place
    unquoted = re.fullmatch(r"Expected `str.*`, got `(int|float|bool)`", problem)
    fix = "Put quotes around it." if unquoted else "docs/reference/scenarios.md describes each field."
    return InputError(f"{where}: {problem[0].lower()}{problem[1:]}. {fix}")


def _folded(value: Any, shape: inspect.Type, place: str) -> Any:
    """Our own names in any letter case, with `-` for `_`. What is sent as it is stays as it is."""
    if isinstance(shape, inspect.UnionType):
        for member in shape.types:
            value = _folded(value, member, place)
    if isinstance(shape, inspect.EnumType) and isinstance(value, str):
        return fold(value)
    if isinstance(shape, inspect.VarTupleType) and isinstance(value, str):
        is_text = isinstance(shape.item_type, inspect.StrType | inspect.EnumType)
        value = [value] if is_text else value
    if isinstance(shape, inspect.VarTupleType) and isinstance(value, list):
        return [_folded(item, shape.item_type, place) for item in value]
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        return _folded_fields(value, {field.name: field.type for field in shape.fields}, place)
    return value


def _folded_fields(given: dict[str, Any], shapes: dict[str, inspect.Type], place: str) -> dict[str, Any]:
    fields = {}
    for key, value in given.items():
        name = fold(key)
        if name in fields:
            raise InputError(f"{place} sets `{name}` twice. Keep one.")
        if name not in shapes:
            close = difflib.get_close_matches(name, shapes, n=1, cutoff=0.75)
            fix = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(shapes)}."
            raise InputError(f"{place} has the unknown field {key!r}. {fix}")
        fields[name] = _folded(value, shapes[name], place)
    return fields
