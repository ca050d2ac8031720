"""Chooses the cases: every value first, then every pair of values, then at random."""

import random
from collections.abc import Callable, Iterator
from itertools import combinations, islice, product
from typing import TypeVar

from assay.traffic.generator.abilities import has_control, tokens_at_once
from assay.traffic.generator.dimensions import (
    BLINDS,
    CALL,
    COPY,
    COUNT,
    DIMENSIONS,
    JSON,
    OPEN,
    RAW,
    RECALL,
    VALUES,
    Case,
    possible_tasks,
    values_of,
    without_neutral,
)

Item = TypeVar("Item")
ABSENT = ""  # as a goal's value: no other goal may set this dimension
MOST_VALUES = 8  # in a case; with more, one that the server refuses hides too many
_MOST_SCANNED = 300  # goals that are tried for a place in one case
_MOST_MULTIPLIED_TOKENS = 1600  # Goals share a case only while that stays cheap.
# Past the commonest windows and buffers.
_BRIEF_SIZES = {
    "document_tokens": 4800,
    "history_tokens": 4800,
    "part_tokens": 600,
    "reply_tokens": 2100,
    "argument_tokens": 600,
    "tool_count": 65,
    "crosses": 4096,
}
_LONG_PLACES = ("system", "tool-result")  # where applications put their long texts
_EITHER_WAY = ("on", ABSENT)
_SAMPLED = {"sampling": "seeded"}


def _without_task(goal: Case) -> Case:
    """The values that a goal sets."""
    return {name: value for name, value in goal.items() if value != ABSENT and name != "task"}


def _blinds(goal: Case) -> bool:
    return any(value.effect is BLINDS for value in values_of(_without_task(goal)))


def _hides(case: Case, goal: Case) -> bool:
    """A value that should change nothing shows nothing in a case that is held to no control."""
    values = _without_task(goal)
    return without_neutral(values) != values and not has_control(_without_task(case))


def _every(**values: str | tuple[str, ...]) -> Iterator[Case]:
    options = [(given,) if isinstance(given, str) else given for given in values.values()]
    return (dict(zip(values, chosen, strict=True)) for chosen in product(*options))


class Covering:
    """The same seed and the same refusals give the same cases."""

    def __init__(self, allows: Callable[[Case], bool], seed: int, *, brief: bool) -> None:
        self._allows, self._random, self._brief = allows, random.Random(seed), brief
        self._avoided: list[Case] = []
        self._samples_its_choices = False
        self.values = [item for item in VALUES if self._is_possible(dict([item]))]
        self.pairs = [] if brief else self._possible_pairs()
        singles = [dict([item]) for item in self.values if VALUES[item].brief or not brief]
        first = [*filter(self._is_possible, self._shared_code()), *self._shuffled(singles)]
        self._goals: list[Case] = [*first, *self._shuffled(self.pairs)]

    def next_case(self) -> Case | None:
        """None once a brief covering is complete. Any other goes on for ever."""
        while self._goals:
            goal = self._goals.pop(0)
            if self._is_possible(goal):
                return self._finished(self._packed(goal))
        if self._brief:
            return None
        case: Case = {}
        for item in self._shuffled(self.values)[: self._random.randint(1, 3 * MOST_VALUES)]:
            case = self._joined(case, dict([item])) or case
        return self._finished(case)

    def avoid(self, ingredients: Case, hidden_in: Case) -> None:
        """These values get no reply together, so the others of that case are still to be covered."""
        if ingredients.keys() == {"choices"} and "sampling" not in hidden_in:
            self._samples_its_choices = True  # vLLM refuses several choices only when they are greedy.
            self._goals.insert(0, {**hidden_in, **_SAMPLED})
            return
        self._avoided.append(ingredients)
        rest = {name: value for name, value in hidden_in.items() if name not in ingredients}
        if "task" in hidden_in and len(ingredients) > 1:
            rest["task"] = hidden_in["task"]
        if rest.keys() - {"task", "stream"}:
            self._goals.insert(0, rest)

    def _shared_code(self) -> Iterator[Case]:
        """Values that one part of a server handles together, so that they are met together from the start."""
        reasoning = "on" if ("reasoning", "on") in self.values else ABSENT
        strings = tuple(value.name for value in DIMENSIONS["string"].values if value.brief)
        plain = {"sampling": ABSENT, "reasoning": ABSENT, "place": ABSENT, "tools": ABSENT}
        # The parsers keep state for each choice, and sampled choices do not keep in step.
        yield from _every(
            task=(COPY, CALL, JSON), stream=_EITHER_WAY, choices="4", reasoning=reasoning, sampling="seeded"
        )
        # A grammar makes any model write a string, which a parser must then read back.
        in_json = tuple(name for name in strings if name != "control")  # JSON has those only as escapes.
        yield from _every(task=CALL, call="strict-named", string=in_json, stream=_EITHER_WAY)
        freely = {"call": ABSENT, "choices": ABSENT, **plain}
        yield from _every(task=JSON, cut="near-the-end", stream="on", choices=ABSENT, **plain)
        yield from _every(task=CALL, calls="after-empty", cut="near-the-end", stream=_EITHER_WAY, **freely)
        typed = {"task": CALL, "calls": ABSENT, **freely}
        yield from _every(arguments="unions", stream=_EITHER_WAY, **typed)
        typed["place"] = "tool-result"  # as in an agent's second call
        yield from _every(arguments="numbers", stream=_EITHER_WAY, **typed)
        # A template opens the reply in its own way after a tool's result, and the parsers must follow it.
        yield from _every(task=JSON, place="last-tool-result", reasoning=reasoning, stream="on")
        # Text that may begin a stop string is held back, and its logprobs with it.
        yield from _every(task=COPY, stop="begun", logprobs="5", stream=_EITHER_WAY, string=ABSENT, **plain)
        yield from _every(task=COPY, string=strings, stream="on", choices=ABSENT, **plain)
        # Only an open question shows how tokens are drawn, and only a short answer shows a floor.
        yield from _every(task=OPEN, sampling="unseeded", choices=ABSENT)
        yield from _every(task=OPEN, sampling="seeded", choices="2")
        unsteered = {"stop": ABSENT, "limit": ABSENT, "steering": ABSENT, **plain}
        yield from _every(floor="past-the-end", stream=_EITHER_WAY, **unsteered)
        # What another request leaves shows best in free text, which no grammar holds to its course.
        earlier = ("steered", "biased", "constrained", "refused", "cancelled-at-once")
        yield from _every(task=COPY, before=earlier, string=ABSENT, **unsteered)
        yield from _every(task=COPY, beside="biased", before=ABSENT, string=ABSENT, **unsteered)
        yield from _every(task=COPY, beside="budgeted", reasoning="on", sampling=ABSENT, before=ABSENT)
        yield from _every(task=JSON, place="earlier-user", before="opening")
        # A cache of replies or of grammars may leave a field out of its key.
        yield from _every(floor="past-the-end", before="plainer", stream=ABSENT, **unsteered)
        yield from _every(task=JSON, schema="broken-keys", before="plainer", stream=ABSENT, **plain)
        # A batch shares one sampler, which may take its settings from the request that came first.
        yield from _every(task=OPEN, steering="frequency-most", beside="crowd", limit=ABSENT, **plain)
        # The completions route has code of its own to number its choices, and to score its prompt.
        yield from _every(task=RAW, prompt="list", choices="2", stream=_EITHER_WAY, sampling=ABSENT)
        yield from _every(task=RAW, prompt="echoed", logprobs="1", stream=_EITHER_WAY, prompt_tokens=ABSENT)
        yield from _every(task=RAW, logprobs="1", prompt=ABSENT, stream=_EITHER_WAY)
        # The official clients now send the limit under its newer name alone.
        yield from _every(task=COPY, limit="5", limit_name="newer", stop=ABSENT, reasoning=ABSENT)
        # What goes wrong past some length, goes wrong at the longest.
        document, part = self._longest("document_tokens"), self._longest("part_tokens")
        yield from _every(
            task=RECALL, place=_LONG_PLACES, part_tokens=part, sampling=ABSENT, reasoning=ABSENT
        )
        yield from _every(task=RECALL, document_tokens=document, before="sibling", **plain)
        history, tools = self._longest("history_tokens"), self._longest("tool_count")
        yield from _every(task=COPY, place="earlier-user", history_tokens=history)
        yield from _every(task=CALL, place="tool-description", tool_count=tools)
        yield from _every(task=CALL, argument_tokens=self._longest("argument_tokens"), stream="on", **freely)
        yield from _every(task=COUNT, crosses=self._longest("crosses"), choices=ABSENT, **plain)
        yield from _every(task=COUNT, reply_tokens=self._longest("reply_tokens"), **plain)

    def _longest(self, dimension: str) -> str:
        lengths = (int(value) for name, value in self.values if name == dimension)
        return str(max((one for one in lengths if one <= _BRIEF_SIZES[dimension]), default=ABSENT))

    def _possible_pairs(self) -> list[Case]:
        pairs = (dict(pair) for pair in combinations(self.values, 2) if pair[0][0] != pair[1][0])
        return list(filter(self._is_possible, pairs))

    def _shuffled(self, items: list[Item]) -> list[Item]:
        return self._random.sample(items, len(items))

    def _tasks(self, goal: Case) -> list[str]:
        """Those with which the goal makes a case that may be sent."""
        given = _without_task(goal)
        tasks = possible_tasks(given) & ({goal["task"]} if "task" in goal else possible_tasks({}))
        cases = ((task, given if task == COPY else {**given, "task": task}) for task in sorted(tasks))
        return [
            task
            for task, case in cases
            if self._allows(case) and not any(one.items() <= case.items() for one in self._avoided)
        ]

    def _is_possible(self, goal: Case) -> bool:
        return bool(self._tasks(goal))

    def _joined(self, case: Case, goal: Case) -> Case | None:
        if any(case.get(name, value) != value for name, value in goal.items()):
            return None
        joined = {**case, **goal}
        if joined == case:
            return case
        values = _without_task(joined)
        is_cheap = not case or tokens_at_once(values) <= max(
            _MOST_MULTIPLIED_TOKENS, tokens_at_once(_without_task(case))
        )
        return joined if len(values) <= MOST_VALUES and is_cheap and self._is_possible(joined) else None

    def _packed(self, case: Case) -> Case:
        """Adds the goals that fit in the same case, and crosses them off."""
        blinds, met = _blinds(case), set()
        for goal in islice(self._goals, _MOST_SCANNED):
            joined = self._joined(case, goal) if _blinds(goal) == blinds else None
            if joined and not _hides(joined, goal) and _hides(joined, case) == _hides(case, case):
                case = joined
                met.add(id(goal))

        def is_met(goal: Case) -> bool:
            return id(goal) in met or (goal.items() <= case.items() and not blinds and not _hides(case, goal))

        self._goals = [goal for goal in self._goals if not is_met(goal)]
        return case

    def _finished(self, goal: Case) -> Case:
        if self._random.random() < 0.5:  # Servers write streams and whole replies with separate code.
            goal = self._joined(goal, {"stream": "on"}) or goal
        if self._samples_its_choices and goal.get("choices") and not goal.get("sampling"):
            goal = {**goal, **_SAMPLED}
        task = self._random.choice(self._tasks(goal) or [COPY])
        return _without_task(goal) if task == COPY else {"task": task, **_without_task(goal)}
