"""The asks that every API is given. Each is made from a number, so that a suspect can have fresh tries."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from assay.chat.written_calls import Call
from assay.oracles.schemas import closed_object, one_of
from assay.probes.framework.refusals import LEAST_LIMIT_TOKENS
from assay.records import Ask, Content, Format, Tool, ToolCall, ToolChoice, Turn
from assay.traffic.documents import notebook

BARE, CALL, RESULT = "bare", "call", "result"
_AWKWARD = 'naïve 龘 🦜 "quoted"'
_WORDS = ("river", "stone", "market", "winter", "garden", "silver", "window", "basket", "candle", "forest")
_SENTENCES = 5  # about 60 tokens: far more than any template's own markup for a turn
_CALL_TOKENS = 64
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = Tool("get_weather", "Gives the weather that a city has now, in words and in degrees.", _CITY)
_STRICT = (
    Tool("get_weather", "Weather in a city.", closed_object(city=one_of("Quito")), strict=True),
    Tool("ring_bell", "Rings a bell.", closed_object(tone=one_of("low")), strict=True),
)


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    make: Callable[[int], Ask]
    tokens: int = LEAST_LIMIT_TOKENS  # for the answer
    stream: bool = False
    field: str | None = None  # what it adds to the prompt of the case `without`
    without: str = BARE
    cut: bool = False  # it gets no room to reason, since it is to meet its limit or only its prompt counts
    calls: int = 0  # that it dictates, and that must arrive


def _words(number: int) -> list[str]:
    return random.Random(number).sample(_WORDS, 5)


def _dictation(number: int) -> str:
    return f"Repeat this text exactly, and write nothing else:\n\n{' '.join(_words(number))}"


def _after(number: int, *turns: Turn) -> Ask:
    return Ask.chat([*turns, Turn("user", _dictation(number))])


def _filler(number: int, times: int = 1) -> str:
    return notebook(number, times * _SENTENCES).strip()


def _count(number: int) -> Ask:
    return Ask.chat(f"Count from {number % 800} to {number % 800 + 99}, with commas between the numbers.")


def _tale(number: int) -> Ask:
    return Ask.chat("Invent a long tale about a {} and a {}. Begin at once.".format(*_words(number)))


def _history(number: int) -> Ask:
    return _after(number, Turn("user", "Hello."), Turn("assistant", _filler(number)))


def _parts(number: int) -> Ask:
    return Ask.chat([Turn("user", (Content(_filler(number)), Content(_dictation(number))))])


def dictated_calls(number: int, count: int) -> list[Call]:
    cities = ("".join(_words(number)[:2]).title(), _AWKWARD)
    return [(_WEATHER.name, {"city": city}) for city in cities[:count]]


def _call(number: int, count: int = 1) -> Ask:
    lines = (
        f"Call {name} with exactly these arguments: {json.dumps(arguments, ensure_ascii=False)}"
        for name, arguments in dictated_calls(number, count)
    )
    return Ask.chat("\n".join(lines), tools=(_WEATHER,))


def _result(number: int, count: int = 1, *, said: str = "", in_parts: bool = False) -> Ask:
    calls = tuple(
        ToolCall(f"call0000{place}", name, json.dumps(arguments))
        for place, (name, arguments) in enumerate(dictated_calls(number, count))
    )
    text = _filler(number, times=2)  # It must outweigh its call.
    content = (Content("Found."), Content(text)) if in_parts else text
    results = (Turn("tool", content, answers_call=call.id) for call in calls)
    ask = _call(number)
    return ask.but(turns=(*ask.turns, Turn("assistant", said, tool_calls=calls), *results))


def _system_parts(number: int) -> Ask:
    return _after(number, Turn("system", (Content("Be brief."), Content(_filler(number)))))


def _required(number: int) -> Ask:
    return Ask.chat("Say hello.", tools=_STRICT, tool_choice=ToolChoice.REQUIRED, parallel_tool_calls=False)


def _named(number: int) -> Ask:
    """The question tempts the model to call the other tool."""
    return Ask.chat("What is the weather in Quito?", tools=_STRICT, required_tool=_STRICT[1].name)


def _schema(number: int) -> Ask:
    return Ask.chat("Say hello.", format=Format(closed_object(word=one_of(_words(number)[0]))))


# The most telling come first, since a budget may end the probe anywhere.
CASES = (
    Case(BARE, _after),
    Case("cut-streamed", _count, stream=True, cut=True),
    Case("cut", _tale, cut=True),
    Case("system", lambda n: _after(n, Turn("system", _filler(n))), stream=True, field="the system prompt"),
    Case(CALL, _call, _CALL_TOKENS, stream=True, field="the list of tools", calls=1),
    Case("named", _named, _CALL_TOKENS),
    Case(RESULT, _result, field="a tool's result", without=CALL, cut=True),
    Case("history", _history, field="an earlier answer"),
    Case("parts", _parts, field="the first part of a turn"),
    Case("schema", _schema, 2 * LEAST_LIMIT_TOKENS, stream=True),
    Case("stop", lambda n: _after(n).but(stop=(_words(n)[2],)), stream=True),
    Case("calls", lambda n: _call(n, 2), 2 * _CALL_TOKENS, stream=True, calls=2),
    Case("calls-whole", lambda n: _call(n, 2), 2 * _CALL_TOKENS, calls=2),
    Case("required", _required, _CALL_TOKENS, stream=True),
    Case("forbidden", lambda n: _call(n).but(tool_choice=ToolChoice.NONE), _CALL_TOKENS),
    Case("results", lambda n: _result(n, 2), field="a second result", without=RESULT, cut=True),
    Case(
        "result-parts", lambda n: _result(n, in_parts=True), field="a result in parts", without=CALL, cut=True
    ),
    Case(
        "call-text",
        lambda n: _result(n, said=_filler(n)),
        field="text beside a call",
        without=RESULT,
        cut=True,
    ),
    Case("system-parts", _system_parts, field="the last part of the system prompt", cut=True),
    Case(
        "developer", lambda n: _after(n, Turn("developer", _filler(n))), field="a developer's turn", cut=True
    ),
    Case("awkward", lambda n: Ask.chat(f"{_dictation(n)} {_AWKWARD}"), 3 * LEAST_LIMIT_TOKENS, stream=True),
    Case("stop-whole", lambda n: _after(n).but(stop=("§§", _words(n)[2]))),
    Case("schema-whole", _schema, 2 * LEAST_LIMIT_TOKENS),
)
