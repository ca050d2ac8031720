"""Takes away steps, then fields, then list items and words, for as long as the failure stays.

It walks each ask as JSON, so a field that is added to `Ask` is reduced like any other. Steps that share a
value lose it together, since a control or a cache hit needs the two to stay alike.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from assay.audit.minimising import Minimiser
from assay.audit.shrinking import edits
from assay.audit.shrinking.charges import Freedom
from assay.audit.shrinking.edits import Place
from assay.audit.shrinking.search import Search
from assay.scenarios import Scenario, Step

Item = TypeVar("Item")
PLAINEST_TEXT = "Hi"
# A lower limit would leave a mended server no room to show that its reply is right.
LEAST_LIMIT_TOKENS = 64
_LIMITS = ("max_tokens", "max_completion_tokens")
# Without one of these an ask, or a strict schema, is no longer valid or asks for something else.
_NEVER_DROPPED = {
    *("turns", "prompt", "stream", "opens_reasoning", *_LIMITS),
    *("role", "content", "omit_content", "text", "image_url", "id", "name", "arguments", "answers_call"),
    *("parameters", "schema", "type", "properties", "required", "additionalProperties", "items", "$ref"),
}
_NAMED_BY_THE_USER = ("properties", "$defs", "extra", "template_variables")
_LEFT_WHOLE = ("required", "type", "logit_bias")
_PROSE, _LITERALS = ("content", "text", "prompt", "reasoning", "description"), ("stop", "enum", "const")
_COUNTS = ("choices", "logprobs", "min_tokens")
_WORD = re.compile(r"\s*\S{1,20}\s*|\s+")  # A text without spaces is cut too.
_MOST_PIECES = 16  # so a text that must be long ends within a sixteenth of its least length
_MOST_ROUNDS = 4


class Reduction:
    def __init__(self, search: Search, freedom: Freedom, has_baseline: bool) -> None:
        self._search, self._has_baseline = search, has_baseline
        self.freedom = Freedom.TEXT if has_baseline else freedom

    async def run(self) -> None:
        search = self._search
        if not await search.offer(edits.each_step(search.best, _untagged)) and not self._has_baseline:
            self.freedom = Freedom.STEPS  # The oracle reads tags, which describe the ask as it is.
        for _ in range(_MOST_ROUNDS):
            before = search.best
            await self._steps()
            if self.freedom >= Freedom.FIELDS:
                await self._asks()
            if search.best == before:
                return
            await search.measure()

    async def _steps(self) -> None:
        search, scenario = self._search, self._search.best
        await self._fewest([step.id for step in scenario.steps], partial(edits.keeping, scenario), least=1)
        if len(search.best.steps) > 1 and not await search.offer(edits.in_series(search.best)):
            await search.offer(edits.all_at_once(search.best))
        uncancelled = partial(replace, cancel_after_tokens=None, cancel_after_s=None)
        await search.offer(edits.each_step(search.best, uncancelled))
        await search.offer(edits.through_chat(search.best))
        if len(search.best.steps) == 1:
            await search.offer(edits.in_series(replace(search.best, concurrency=None)))

    async def _asks(self) -> None:
        search = self._search
        # A greedy failure comes every time, which makes all the later tests cheap.
        if await self._edit((), lambda ask: ask | {"temperature": 0}) and search.rate.share < 1:
            await search.measure()
        if self.freedom is Freedom.TEXT:
            await self._limits()
        await self._edit((), _unstreamed)
        await self._fields(())
        for step in search.best.steps:
            if len(search.best.steps) > 1:
                await self._edit((), _unstreamed, step.id)
                await self._fields((), step.id)
            await self._inside(step.id, ())

    async def _limits(self) -> None:
        limit = LEAST_LIMIT_TOKENS
        while limit < max(step.ask.token_limit or 0 for step in self._search.best.steps):
            if await self._edit((), partial(_limited, limit)):
                return
            limit *= 2

    async def _edit(self, place: Place, change: Callable[[Any], Any], only: str | None = None) -> bool:
        return await self._search.offer(edits.edited(self._search.best, place, change, only))

    async def _fewest(
        self, items: Sequence[Item], build: Callable[[list[Item]], Scenario | None], **bounds: Any
    ) -> None:
        minimiser = Minimiser(items, **bounds)
        for kept in minimiser.candidates():
            if await self._search.offer(build(kept)):
                minimiser.kept = kept

    def _value(self, step_id: str, place: Place) -> Any:
        return edits.value_at(next(step.ask for step in self._search.best.steps if step.id == step_id), place)

    async def _fields(self, place: Place, only: str | None = None) -> None:
        scenario = self._search.best
        values = [edits.value_at(step.ask, place) for step in scenario.steps if only in (None, step.id)]
        names = [name for value in values if isinstance(value, dict) for name in _droppable(place, value)]
        names = list(dict.fromkeys(names))

        def without_the_rest(kept: list[str]) -> Scenario | None:
            return edits.edited(scenario, place, partial(_without, set(names) - set(kept)), only)

        await self._fewest(names, without_the_rest)

    async def _inside(self, step_id: str, place: Place) -> None:
        """Reduces each member of the object or the list at `place`."""
        value = self._value(step_id, place)
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            if key not in _LEFT_WHOLE or place[-1:] == ("properties",):
                await self._member(step_id, (*place, key))

    async def _member(self, step_id: str, place: Place) -> None:
        value = self._value(step_id, place)
        name = next(key for key in reversed(place) if isinstance(key, str))
        if isinstance(value, dict):
            await self._fields(place)
            if name != "extra" and self._value(step_id, place):  # What is sent as it is may have any rules.
                await self._inside(step_id, place)
        elif isinstance(value, list) and (name != "prompt" or self.freedom is Freedom.TEXT):
            await self._pieces(place, value, value, list)
            if name != "prompt":
                await self._inside(step_id, place)
        elif isinstance(value, str) and self.freedom is Freedom.TEXT:
            await self._text(place, value, name)
        elif type(value) is int and name in _COUNTS:
            await self._count(place, value)

    async def _text(self, place: Place, text: str, name: str) -> None:
        if name in _LITERALS:
            await self._pieces(place, text, list(text), "".join)
        if name not in _PROSE or len(text) <= len(PLAINEST_TEXT):
            return
        if not await self._edit(place, lambda found: PLAINEST_TEXT if found == text else found):
            await self._pieces(place, text, _WORD.findall(text), "".join)

    async def _pieces(self, place: Place, whole: Any, pieces: list[Any], join: Callable[[Any], Any]) -> None:
        """Cuts a text or a list, and with it every other that begins alike as far as the last cut."""
        scenario = self._search.best

        def shortened(kept: list[int]) -> Scenario | None:
            end = max(set(range(len(pieces))) - set(kept)) + 1
            old, new = join(pieces[:end]), join([pieces[index] for index in kept if index < end])

            def cut(found: Any) -> Any:
                begins_alike = type(found) is type(whole) and found[: len(old)] == old
                return (new + found[len(old) :] or found) if begins_alike else found

            return edits.edited(scenario, place, cut)

        await self._fewest(range(len(pieces)), shortened, least=1, most_pieces=_MOST_PIECES)

    async def _count(self, place: Place, count: int) -> None:
        too_few = 0
        while count - too_few > 1:
            middle = (too_few + count) // 2
            if await self._edit(place, partial(min, middle)):
                count = middle
            else:
                too_few = middle


def _droppable(place: Place, value: dict[str, Any]) -> list[str]:
    if place and place[-1] in _NAMED_BY_THE_USER:
        return list(value)
    kept = _NEVER_DROPPED | ({"temperature"} if value.get("temperature") == 0 else set())
    return [name for name in value if name not in kept]


def _without(names: set[str], value: Any) -> Any:
    return (
        {name: one for name, one in value.items() if name not in names} if isinstance(value, dict) else value
    )


def _limited(limit: int, ask: dict[str, Any]) -> dict[str, Any]:
    return ask | {name: min(ask[name], limit) for name in _LIMITS if name in ask}


def _unstreamed(ask: dict[str, Any]) -> dict[str, Any]:
    return ask | {"stream": False}


def _untagged(step: Step) -> Step:
    """A flag such as `may_repeat` stays, since it excuses the reply from a rule."""
    return replace(step, tags={name: value for name, value in step.tags.items() if value is True})
