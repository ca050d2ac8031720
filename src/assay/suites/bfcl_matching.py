"""BFCL's rules for whether a call's arguments are right. Its quirks are kept, so that scores agree."""

from typing import Any

from assay.suites.tasks import AllowedCall

PYTHON_TYPES: dict[str, type] = {
    **dict.fromkeys(("string", "any"), str),
    **dict.fromkeys(("array", "tuple"), list),
    **{"integer": int, "float": float, "boolean": bool, "dict": dict},
}
_OMITTED = ""  # Among a parameter's right values, this allows leaving it out.
_FOLDING = str.maketrans("'", '"', " ,./-_*^")


def wrong_parameter(arguments: dict[str, Any], call: AllowedCall) -> str | None:
    """The first parameter that is missing, unknown, or has none of its right values."""
    needed = [*call.required, *(name for name, values in call.values.items() if _OMITTED not in values)]
    for name in needed:
        if name not in arguments:
            return name
    for name, value in arguments.items():
        if name not in call.schemas or name not in call.values:
            return name
        if not _accepts(value, call.schemas[name], call.values[name]):
            return name
    return None


def _accepts(value: Any, schema: dict[str, Any], allowed: list[Any]) -> bool:
    declared = PYTHON_TYPES[schema["type"]]
    if declared is float and type(value) is int:
        return value in allowed
    if not _well_typed(value, declared, allowed):
        return False
    if _answer_type(allowed) not in (None, declared):
        return value in allowed  # The answer stands for something else, such as a variable's name.
    if declared is dict:
        return any(_same_fields(value, option) for option in allowed)
    if declared is list:
        return _accepts_list(value, schema.get("items"), allowed)
    return _among(value, allowed)


def _answer_type(allowed: list[Any]) -> type | None:
    return next((type(option) for option in allowed if option != _OMITTED), None)


def _well_typed(value: Any, declared: type, allowed: list[Any]) -> bool:
    return type(value) in (declared, _answer_type(allowed))


def _accepts_list(items: list[Any], schema: dict[str, Any] | None, allowed: list[Any]) -> bool:
    declared = PYTHON_TYPES[schema["type"]] if schema else object
    lists = [option for option in allowed if isinstance(option, list)]
    if len(lists) < len(allowed):  # A list that may be left out may also be empty, and its items any type.
        lists.append([])
    elif not any(all(_well_typed(item, declared, option) for item in items) for option in lists):
        return False
    same = _same_fields if declared is dict else _same
    return any(len(items) == len(option) and all(map(same, items, option)) for option in lists)


def _same_fields(value: Any, option: Any) -> bool:
    """`option` lists the right values of each key."""
    if not isinstance(value, dict) or not isinstance(option, dict):
        return False
    allowed = {key: values if isinstance(values, list) else [values] for key, values in option.items()}
    if any(key not in value and _OMITTED not in values for key, values in allowed.items()):
        return False
    return all(_among(item, allowed.get(key, [])) for key, item in value.items())


def _among(value: Any, allowed: list[Any]) -> bool:
    return any(_same(value, option) for option in allowed)


def _same(one: Any, other: Any) -> bool:
    """Strings may differ in letter case, spaces and some punctuation."""
    if isinstance(one, str) and isinstance(other, str):
        return one.translate(_FOLDING).lower() == other.translate(_FOLDING).lower()
    return bool(one == other)
