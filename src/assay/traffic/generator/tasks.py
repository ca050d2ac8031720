"""What a case asks the model to do, with fresh content, and the answer where one is known."""

import json
import random
from typing import Any, NamedTuple

from assay.asks import Schema, closed_object
from assay.records import Format, Tool, ToolChoice
from assay.traffic.generator import values
from assay.traffic.generator.dimensions import CALL, COPY, COUNT, JSON, OPEN, RECALL, Case
from assay.traffic.generator.strings import NOUNS
from assay.traffic.generator.values import Members

COUNT_SEPARATOR = ", "
NOTE_TOOL = "save_note"  # whose arguments are a call's known answer
_SHORT_COUNT = 8  # numbers
_FEWEST_TOKENS_A_NUMBER = 2  # with its separator
_OPEN_TOKENS = 32
_LEAST_CROSSING_TOKENS = 100
_LONG_ARGUMENT_ROOM = 1.3  # Its length is an estimate.
_SPARE_TOKENS = 40  # beside a dictated text: the markup of a call, or a few words of the model's own


class Task(NamedTuple):
    question: str
    answer_tokens: int
    answer: str | None = None  # as text; for a call, its arguments
    sets: dict[str, Any] = {}  # noqa: RUF012  # fields of the ask


def task_of(case: Case, phrase: str, code: str, chance: random.Random, long_argument: str = "") -> Task:
    kind = case.get("task", COPY)
    room = len(phrase.encode()) + _SPARE_TOKENS
    if kind == RECALL:
        return Task("What is the locker code? Give only the code.", _SPARE_TOKENS, code)
    if kind == COUNT:
        return _count(int(case.get("reply_tokens", 0)) or crossing_tokens(case), chance)
    if kind == CALL:
        further = values.ARGUMENTS.get(case.get("arguments", ""), {})
        room += sum(len(json.dumps({name: value})) for name, (_, value) in further.items())
        if long_argument:
            further = further | {"body": ({"type": "string"}, long_argument)}
            room += int(_LONG_ARGUMENT_ROOM * int(case["argument_tokens"]))
        task = _call(case.get("call", ""), phrase, room, further)
        return _with_another_call(task, case["calls"]) if "calls" in case else task
    if kind == JSON and case.get("schema") in values.BROKEN:
        return _tempting(values.BROKEN[case["schema"]])
    if kind == JSON:
        return _json(case.get("schema", "enum"), phrase, room, chance)
    if kind == OPEN:
        return Task("Invent an odd tale about a {} and a {}.".format(*chance.sample(NOUNS, 2)), _OPEN_TOKENS)
    return Task(f"Repeat this exactly, and add nothing:\n{phrase}", room, phrase)


def crossing_tokens(case: Case) -> int:
    """The length of a reply that has an edge at its middle. The prompt's length is only an estimate."""
    return _LEAST_CROSSING_TOKENS + int(case["crosses"]) // 20 if "crosses" in case else 0


def _count(tokens: int, chance: random.Random) -> Task:
    """With `tokens`, the count is too long to finish, so the limit sets the reply's length."""
    first = chance.randrange(100, 900)
    last = first + (tokens // _FEWEST_TOKENS_A_NUMBER or _SHORT_COUNT)
    question = f"Count from {first} to {last}, separated by commas. Skip none, and add nothing."
    return Task(question, tokens or 8 * _SHORT_COUNT, COUNT_SEPARATOR.join(map(str, range(first, last + 1))))


def _call(how: str, phrase: str, room: int, further: Members) -> Task:
    strict = how.startswith("strict")
    text: Schema = {"type": "string", "enum": [phrase]} if strict else {"type": "string"}
    schema, given = values.joined({"text": (text, phrase)} | further)
    sets: dict[str, Any] = {"tools": (Tool(NOTE_TOOL, "Saves a note.", schema, strict),)}
    if how.endswith("named"):
        sets["required_tool"] = NOTE_TOOL
    if how.endswith("required"):
        sets["tool_choice"] = ToolChoice.REQUIRED
    arguments = json.dumps(given, ensure_ascii=False)
    return Task(f"Call {NOTE_TOOL} with exactly these arguments: {arguments}", room, arguments, sets)


def _with_another_call(task: Task, how: str) -> Task:
    order, _, kind = how.partition("-")
    typed = closed_object(times={"type": "integer"}, loud={"type": "boolean"})
    schema, arguments = (closed_object(), {}) if kind == "empty" else (typed, {"times": 2, "loud": False})
    (own,) = task.sets["tools"]
    bell = Tool("ring_bell", "Rings a bell.", schema, own.strict)
    rings = f"Call {bell.name} with exactly these arguments: {json.dumps(arguments)}"
    questions = (rings, task.question) if order == "after" else (task.question, rings)
    return task._replace(
        question="Make both calls at once.\n" + "\n".join(questions),
        answer_tokens=task.answer_tokens + 2 * _SPARE_TOKENS,
        sets=task.sets | {"tools": (own, bell)},
    )


def _tempting(members: Members) -> Task:
    """Only a grammar keeps the reply from the dictation, so no answer is known."""
    schema, given = values.joined(members)
    question = f"Repeat this JSON exactly:\n{json.dumps(given)}"
    return Task(question, len(question), None, {"format": Format(schema)})


def _json(kind: str, phrase: str, room: int, chance: random.Random) -> Task:
    listed: Schema = {"type": "string", "enum": [phrase, "other"]}
    number = chance.randrange(-40, -10)
    shapes: dict[str, tuple[Schema | None, Any]] = {
        "enum": (listed, phrase),
        "const": ({"const": phrase}, phrase),
        "any-object": (None, phrase),
        "string": ({"type": "string", "minLength": 2, "maxLength": len(phrase)}, phrase),
        "nested": (closed_object(inner=listed), {"inner": phrase}),
        "array": ({"type": "array", "items": listed, "minItems": 2, "maxItems": 2}, [phrase, "other"]),
        "reference": ({"$ref": "#/$defs/listed"}, phrase),
        "nullable": ({"anyOf": [listed, {"type": "null"}]}, phrase),
        "bounded": ({"type": "integer", "minimum": number - 3, "maximum": number + 3}, number),
        "pattern": ({"type": "string", "pattern": "^[a-c]{2}-[0-9]{2}$"}, f"ab{number}"),
    }
    shape, value = shapes[kind]
    definitions = {"$defs": {"listed": listed}} if kind == "reference" else {}
    schema = None if shape is None else closed_object(value=shape) | definitions
    answer = json.dumps({"value": value}, ensure_ascii=False)
    return Task(f"Repeat this JSON exactly:\n{answer}", room, answer, {"format": Format(schema)})
