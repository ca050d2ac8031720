"""Smaller scenarios: without some steps, or with one part of their asks changed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from assay.audit.shrinking.validity import oddities
from assay.records import Api, Ask
from assay.scenarios import Scenario, Step

Place = tuple[str | int, ...]  # the keys that lead to a value, in an ask as JSON
_BEAR_ON_REASONING = ("thinking", "reasoning_effort", "template_variables")


def with_steps(scenario: Scenario, steps: Iterable[Step]) -> Scenario | None:
    """None, here and below, where the result is not valid."""
    try:
        return replace(scenario, steps=tuple(steps))
    except ValueError:
        return None


def keeping(scenario: Scenario, ids: Collection[str]) -> Scenario | None:
    """A step that waited for a dropped one waits for what that one did."""
    steps: dict[str, Step] = {}
    for step in scenario.steps:
        if step.after is not None and step.after not in ids:
            awaited = steps[step.after]
            step = replace(step, after=awaited.after, after_tokens=awaited.after_tokens)
        if step.compared_with is not None and step.id in ids and step.compared_with not in ids:
            return None
        steps[step.id] = step if step.control is None or step.control in ids else replace(step, control=None)
    return with_steps(scenario, (step for step in steps.values() if step.id in ids))


def in_series(scenario: Scenario) -> Scenario | None:
    before = [None, *(step.id for step in scenario.steps)]
    pairs = zip(scenario.steps, before, strict=False)
    return with_steps(scenario, (replace(s, after=after, after_tokens=None, at_s=None) for s, after in pairs))


def all_at_once(scenario: Scenario) -> Scenario | None:
    steps = (replace(step, after=None, after_tokens=None, at_s=None) for step in scenario.steps)
    return with_steps(replace(scenario, concurrency=None), steps)


def each_step(scenario: Scenario, change: Callable[[Step], Step]) -> Scenario | None:
    return with_steps(scenario, map(change, scenario.steps))


def through_chat(scenario: Scenario) -> Scenario | None:
    """Only where each reply is judged by itself: a control may be sent through the run's own API."""
    if any(step.counterpart or step.has_known_answer for step in scenario.steps):
        return None
    return each_step(scenario, lambda step: replace(step, api=step.api and Api.CHAT))


def value_at(ask: Ask, place: Place) -> Any:
    return _dug(_as_json(ask), place)


def edited(
    scenario: Scenario, place: Place, change: Callable[[Any], Any], only: str | None = None
) -> Scenario | None:
    """Changes the value in every step that has one there, or in the step `only`."""
    steps = []
    for step in scenario.steps:
        ask = _edited(step.ask, place, change) if only in (None, step.id) else step.ask
        if ask is None or not oddities(ask) <= oddities(step.ask):
            return None
        steps.append(replace(step, ask=ask))
    return with_steps(scenario, steps) if _contrasts(steps) == _contrasts(scenario.steps) else None


def _contrasts(steps: Sequence[Step]) -> list[dict[str, tuple[Any, Any]]]:
    """Where compared asks differ. That must stay as it is, or the two may no longer mean the same."""
    fields = {step.id: msgspec.structs.asdict(step.ask.but(extra={})) | step.ask.extra for step in steps}
    pairs = [(fields[step.id], fields[step.compared_with]) for step in steps if step.compared_with]
    return [
        {name: (own.get(name), other.get(name)) for name in own | other if own.get(name) != other.get(name)}
        for own, other in pairs
    ]


def _edited(ask: Ask, place: Place, change: Callable[[Any], Any]) -> Ask | None:
    root, path = [_as_json(ask)], (0, *place)
    value = _dug(root, path)
    if value is None:
        return ask
    parent = _dug(root, path[:-1])
    parent[path[-1]] = change(value)
    if path[-1] == "properties" and isinstance(parent.get("required"), list):
        dropped = value.keys() - parent["properties"].keys()
        parent["required"] = [name for name in parent["required"] if name not in dropped]
    try:
        new = msgspec.json.decode(msgspec.json.encode(root[0]), type=Ask)
    except msgspec.ValidationError:
        return None
    if any(getattr(new, name) != getattr(ask, name) for name in _BEAR_ON_REASONING):
        return new.but(opens_reasoning=None)  # The pilot knows what the server does unasked.
    return new


def _as_json(ask: Ask) -> Any:
    return msgspec.json.decode(msgspec.json.encode(ask))


def _dug(value: Any, place: Place) -> Any:
    try:
        for key in place:
            value = None if isinstance(value, str) else value[key]
    except (LookupError, TypeError):
        return None
    return value
