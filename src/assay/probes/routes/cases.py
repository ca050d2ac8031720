"""The asks that every API is given. Each is made from a number, so that a suspect can have fresh tries."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from assay.oracles.schemas import closed_object, one_of
from assay.probes.framework.refusals import LEAST_LIMIT_TOKENS
from assay.records import Ask, Content, Format, Tool, ToolCall, Turn
from assay.traffic.documents import notebook

BARE, CALL = "bare", "call"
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
    cut: bool = False  # it is meant to meet its limit, so it gets no room to reason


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


def dictated_arguments(number: int) -> dict[str, Any]:
    return {"city": "".join(_words(number)[:2]).title()}


def _call(number: int) -> Ask:
    arguments = json.dumps(dictated_arguments(number))
    return Ask.chat(f"Call {_WEATHER.name} with exactly these arguments: {arguments}", tools=(_WEATHER,))


def _result(number: int) -> Ask:
    ask, call = _call(number), ToolCall("call00001", _WEATHER.name, json.dumps(dictated_arguments(number)))
    result = Turn("tool", _filler(number, times=2), answers_call=call.id)  # It must outweigh the call.
    return ask.but(turns=(*ask.turns, Turn("assistant", "", tool_calls=(call,)), result))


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
    Case(CALL, _call, _CALL_TOKENS, stream=True, field="the list of tools"),
    Case("named", _named, _CALL_TOKENS),
    Case("result", _result, field="a tool's result", without=CALL),
    Case("history", _history, field="an earlier answer"),
    Case("parts", _parts, field="the first part of a turn"),
    Case("schema", _schema, 2 * LEAST_LIMIT_TOKENS, stream=True),
    Case("stop", lambda n: _after(n).but(stop=(_words(n)[2],)), stream=True),
)
