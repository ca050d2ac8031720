"""Grades the tool calls of a reply against those that a task expects."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from assay.records import ToolCall, excerpt
from assay.suites import bfcl_matching
from assay.suites.rows import BadRow
from assay.suites.tasks import PASSED, AllowedCall, Calls, ExactCall, Grade, Outcome
from assay.userfiles import fold_keys


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any] | None  # None if they are not one JSON object.


def read_arguments(given: Any) -> dict[str, Any] | None:
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def of_reply(calls: Iterable[ToolCall]) -> list[Call]:
    return [Call(call.name, read_arguments(call.arguments)) for call in calls]


def of_row(value: Any) -> list[Call]:
    """Calls as a file holds them: in OpenAI's shape, as name and arguments, or as {name: arguments}."""
    calls = []
    for item in value if isinstance(value, list) else [value]:
        fields = fold_keys(item) if isinstance(item, dict) else {}
        if isinstance(fields.get("function"), dict):
            fields = fold_keys(fields["function"])
        if isinstance(fields.get("name"), str) and fields.keys() <= {"name", "arguments", "id", "type"}:
            calls.append(Call(fields["name"], read_arguments(fields.get("arguments", {}))))
        elif isinstance(item, dict) and len(item) == 1:
            calls += [Call(name, read_arguments(arguments)) for name, arguments in item.items()]
        else:
            raise BadRow('has a call that is not written like {"name": "f", "arguments": {"x": 1}}')
    return calls


def as_text(calls: list[Call]) -> str:
    """The form in which calls are handed to `grade`, since an attempt is a task and a text."""
    return json.dumps(calls)


def grade(check: Calls, text: str) -> Grade:
    """Each expected call takes the first call that fits it and is still free."""
    calls = [Call(*call) for call in json.loads(text)]
    broken = next((call for call in calls if call.arguments is None), None)
    if broken and not check.expected and not check.broken_is_a_call:
        return PASSED
    if broken:
        return _wrong(f"the arguments of {excerpt(broken.name)} are not a JSON object")
    if len(calls) != len(check.expected):
        return _wrong(f"expected {_names(check.expected)}, got {_names(calls)}")
    for expected in check.expected:
        namesakes = [call for call in calls if call.name == expected.name]
        if not namesakes:
            return _wrong(f"expected a call to {expected.name}, got {_names(calls)}")
        faults = [_wrong_parameter(call.arguments or {}, expected) for call in namesakes]
        if None not in faults:
            got = excerpt(json.dumps(namesakes[0].arguments, ensure_ascii=False), 160)
            return _wrong(f"{expected.name} has a wrong or missing {excerpt(str(faults[0]))} in {got}")
        taken = namesakes[faults.index(None)]
        calls = [call for call in calls if call is not taken]
    return PASSED


def _wrong(reason: str) -> Grade:
    return Grade(Outcome.WRONG, reason)


def _names(calls: Iterable[Call | ExactCall | AllowedCall]) -> str:
    names = ", ".join(call.name for call in calls)
    return excerpt(names, 120) if names else "no call"


def _wrong_parameter(arguments: dict[str, Any], expected: ExactCall | AllowedCall) -> str | None:
    if isinstance(expected, AllowedCall):
        return bfcl_matching.wrong_parameter(arguments, expected)
    for name in expected.arguments | arguments:
        if name not in arguments or name not in expected.arguments:
            return name
        if not _same_json(arguments[name], expected.arguments[name]):
            return name
    return None


def _same_json(one: Any, other: Any) -> bool:
    """1 equals 1.0, as in JSON. Python alone would also hold it equal to true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and one == other
