"""Says what a failure needs, and what the run's requests had that it does without."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from assay.audit.shrinking import edits
from assay.audit.shrinking.reducing import LEAST_LIMIT_TOKENS
from assay.audit.shrinking.search import Search
from assay.audit.tries import Try
from assay.records import Api, Ask, excerpt
from assay.scenarios import Scenario, Step

_LONG_PROMPT_CHARACTERS = 400
_QUOTED_CHARACTERS = 200
_GREEDY = "a temperature of 0"
_UNTOLD = ("turns", "prompt", "max_tokens", "opens_reasoning", "extra", "template_variables", "temperature")
# Those whose name on the wire is another, or is not one name. Any other field is told by its own.
_IN_WORDS: dict[str, Callable[[Any], str]] = {
    "stream": lambda _: "streaming",
    "choices": lambda _: "`n` above 1",
    "tools": lambda _: "tools",
    "required_tool": lambda _: "a named `tool_choice`",
    "tool_choice": lambda choice: f"`tool_choice` {choice}",
    "format": lambda form: "a JSON schema" if "schema" in form else "`json_object`",
    "thinking": lambda on: f"reasoning switched {'on' if on else 'off'}",
    "thinking_budget": lambda _: "a thinking budget",
    "keep_stop": lambda _: "`include_stop_str_in_output`",
    "keep_special_tokens": lambda _: "`skip_special_tokens` false",
}


def _of_ask(ask: Ask) -> Iterator[str]:
    fields = msgspec.to_builtins(ask) | {"stream": ask.stream}
    for name, value in fields.items():
        if name not in _UNTOLD and (name != "stream" or value):
            yield _IN_WORDS[name](value) if name in _IN_WORDS else f"`{name}`"
    if ask.temperature:
        yield "a temperature above 0"
    yield from (f"`{name}`" for name in (*ask.extra, *ask.template_variables))
    yield from (f"a turn of the role `{turn.role}`" for turn in ask.turns if turn.role != "user")
    if any(isinstance(turn.content, tuple) for turn in ask.turns):
        yield "content as a list of parts"
    if not ask.is_chat:
        yield "the completions route"
    if any(tool.strict for tool in ask.tools):
        yield "a strict tool"
    if len(ask.text) > _LONG_PROMPT_CHARACTERS:
        yield "a long prompt"


def _without_counterparts(scenario: Scenario) -> list[Step]:
    counterparts = {step.counterpart for step in scenario.steps}
    return [step for step in scenario.steps if step.id not in counterparts]


def _of_circumstance(scenario: Scenario) -> Iterator[str]:
    steps = _without_counterparts(scenario)
    yield from (f"the {step.api.title()} API" for step in steps if step.api and step.api is not Api.CHAT)
    in_series = edits.in_series(scenario) == scenario or scenario.concurrency == 1
    if len(steps) > 1:
        yield "other requests before it"
    if len(steps) > 1 and not in_series:
        yield "requests side by side"
    if any(step.is_cancelled for step in steps):
        yield "a cancelled request"


def ingredients(scenario: Scenario) -> list[str]:
    of_asks = (one for step in _without_counterparts(scenario) for one in _of_ask(step.ask))
    return list(dict.fromkeys([*_of_circumstance(scenario), *of_asks]))


async def unasked_needs(search: Search) -> list[str]:
    """Those that taking fields away cannot show."""
    return [*await _needs_reasoning(search), *await _needs_greedy(search)]


async def _needs_reasoning(search: Search) -> list[str]:
    """A model may reason though no field asks it to."""
    reply = search.accepted[-1][1].culprit
    if reply is None or reply.ask.thinking or not any(choice.reasoning for choice in reply.each_choice):
        return []
    quiet = edits.edited(search.best, (), lambda ask: ask | {"thinking": False})
    return [] if quiet is None or await search.ever_fails(quiet) else ["reasoning"]


async def _needs_greedy(search: Search) -> list[str]:
    """Reducing keeps a temperature of 0, since it makes a failure steady. That alone does not show a need."""
    scenario = search.best
    if any(step.compared_with for step in scenario.steps):
        return []
    sampled = edits.edited(scenario, (), lambda ask: ask | {"temperature": 1})
    if sampled is None or not all(step.ask.is_greedy for step in scenario.steps):
        return []
    return [] if await search.ever_fails(sampled) else [_GREEDY]


def measured(needs: list[str], scenario: Scenario, failed: Try) -> list[str]:
    """The same ingredients, with the sizes and values that were left."""
    reply = failed.culprit
    if reply is None:
        return needs
    ask, usage, others = reply.ask, reply.usage, len(_without_counterparts(scenario)) - 1
    exact = {"other requests before it": f"{others} other request{'s' * (others > 1)}"}
    if usage.prompt_tokens:
        exact["a long prompt"] = f"a prompt of {usage.prompt_tokens:,} tokens"
    if ask.stop:
        exact["`stop`"] = f"the stop string {excerpt(ask.stop[0], 30)}"
    schema = json.dumps(ask.format and ask.format.schema, ensure_ascii=False)
    if len(schema) < _QUOTED_CHARACTERS:
        exact["a JSON schema"] = f"the schema `{schema}`"
    told = [exact.get(need, need) for need in needs]
    tokens = usage.completion_tokens or 0
    if tokens > LEAST_LIMIT_TOKENS * ask.choices:
        told.append(f"room for a reply of {tokens // ask.choices:,} tokens")
    return told


def sentence(needs: list[str], not_needed: list[str]) -> str:
    first = f"It needs {_listed(needs, 'and')}." if needs else "It needs only a plain request."
    return f"{first} It does not need {_listed(not_needed, 'or')}." if not_needed else first


def _listed(items: list[str], last: str) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {last} {items[-1]}"
