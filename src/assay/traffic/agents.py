"""Agents at work: shared system prompts, growing histories, tools, pauses, forks, cancellations, retries."""

import json
import random
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from assay.asks import BASE_MODEL
from assay.records import Ask, Content, Tool, ToolCall, Turn
from assay.scenarios import Scenario, Step
from assay.traffic import pictures
from assay.traffic.load import COMMON_WORDS, TASK, Filler, Traffic, counting, number_from
from assay.traffic.media import NO_MEDIA, Media

LONGEST_DOCUMENT_TOKENS = 6000  # several chunks of prefill on any usual server
_SHORTEST_DOCUMENT_TOKENS = 200
_SYSTEM_PROMPTS, _SYSTEM_TOKENS = 4, 48
FIRST_COUNT, _LONG_COUNT = 100, 24  # numbers; the first outlasts the prefill of the longest document
_TOKENS_A_NUMBER, _SPARE_TOKENS = 6, 16
_SHORT_ANSWER_TOKENS = 32
_PAUSES_S = (0, 0, 0, 0.02, 0.2)
_CANCEL_IN_PREFILL_S = 0.01
# A canary has no known answers, so each of its sessions recurs, and equal replies are examined once.
_CANARY_SESSIONS, _CANARY_REPEATS = 127, 8
# An open question has no known answer either. Pictures recur so that the cache of the encoder is met.
_OPEN_TEXTS, _OPEN_TOKENS, _SHADES = 2, 12, 8

# Not the markers of an audit, which are too short for a soak: a miscopied one could be another by chance.
_MARKER = re.compile(r"KY(\d{10})")
_MARKERS, _MARKER_STRIDE = 10**10, 3_876_543_211  # The stride has an inverse, so a marker names its session.
_NEARBY_SESSIONS = 5000  # A miscopied marker names one of these once in a million times.
_LOOK_UP = Tool(
    "look_up",
    "Fetches an entry.",
    {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
)


class _Task(NamedTuple):
    kind: str
    asked: Turn
    answer: Turn  # stands in the history of the turns that follow
    expects: str | None
    tokens: int


class Agents(Traffic):
    most_turns = 4

    def __init__(
        self,
        seed: int,
        filler: Filler,
        usual: Ask,
        window: int,
        tools: bool,
        media: Media = NO_MEDIA,
        first_count: int = FIRST_COUNT,
    ) -> None:
        """`usual` has the fields of every ask. Its limit is the room to reason."""
        super().__init__(seed)
        self.filler, self.usual, self.tools, self.media = filler, usual, tools, media
        self.first_count = first_count  # On a server that decodes slowly, fewer numbers last long enough.
        self.longest_document = min(LONGEST_DOCUMENT_TOKENS, window // 3)
        self.has_answers = not filler.canary

    def session(self, index: int) -> Scenario:
        content = index
        if self.filler.canary:
            content = index // (_CANARY_SESSIONS * _CANARY_REPEATS) * _CANARY_SESSIONS
            content += index % _CANARY_SESSIONS
        return _Session(self, index, content).write()

    def marker(self, index: int) -> str:
        return f"KY{(index * _MARKER_STRIDE + self.seed) % _MARKERS:010d}"

    def leaked(self, step: Step, text: str) -> int | None:
        own = self.session_of(int(step.id))
        for digits in _MARKER.findall(text) if self.has_answers else ():
            index = (int(digits) - self.seed) * pow(_MARKER_STRIDE, -1, _MARKERS) % _MARKERS
            if 0 < abs(index - own) <= _NEARBY_SESSIONS:
                return index
        return None


class _Session:
    def __init__(self, agents: Agents, index: int, content: int) -> None:
        self._agents, self._index, self._content = agents, index, content
        self._shape = random.Random(content)  # The same in every run, so that a fresh try has equal lengths.
        self._words = random.Random(number_from(agents.seed, content))
        self._marker = agents.marker(content)
        self._steps: list[Step] = []
        self._histories: list[tuple[Turn, ...]] = []
        self._tools: tuple[Tool, ...] = ()
        shared = number_from(agents.seed, "system", self._shape.randrange(_SYSTEM_PROMPTS))
        self._system = Turn("system", f"Notes:{agents.filler.text(shared, _SYSTEM_TOKENS)}")

    def write(self) -> Scenario:
        """The first sessions have each shape in turn, so that a short load meets them too."""
        shapes = [self._interrupted, self._chat, self._retried, self._forked, self._with_tools, self._chat]
        media = self._agents.media
        # Twice each, since the two stages of a short load take the sessions in turn.
        shapes += [self._with_adapters] * 2 if media.adapters else []
        shapes += [self._with_pictures] * 2 if media.pictures else []
        (shapes[self._content] if self._content < len(shapes) else self._shape.choice(shapes))()
        return Scenario(steps=tuple(self._steps))

    def _chat(self) -> None:
        self._add(self._opening())
        for after in range(3):
            self._add(self._any_task(), after)

    def _forked(self) -> None:
        self._add(self._opening())
        for after in (0, 0, 1):
            self._add(self._any_task(), after)

    def _retried(self) -> None:
        self._add(self._opening())
        task = self._count(_LONG_COUNT // 2)
        if self._shape.random() < 0.5:
            self._add(task, 0, cancel_after_tokens=self._shape.randint(1, 6))
        else:
            self._add(task, 0, cancel_after_s=_CANCEL_IN_PREFILL_S)
        self._add(task, 1, history=self._histories[0])
        self._add(self._recall(), 2)

    def _interrupted(self) -> None:
        """A fresh document arrives at the first token of a long reply."""
        longest = self._agents.longest_document
        shortest = min(_SHORTEST_DOCUMENT_TOKENS, longest)
        tokens = round(shortest * (longest / shortest) ** (self._shape.random() ** 8))
        is_first = self._index == 0
        self._add(self._count(self._agents.first_count if is_first else _LONG_COUNT))
        document = self._planted(self._recall(), longest if is_first else tokens)
        self._add(document, 0, history=(), after_tokens=1)
        self._add(self._any_task(), 1)
        self._add(self._copy(), 0)

    def _with_tools(self) -> None:
        if not self._agents.tools:
            self._chat()
            return
        self._tools = (_LOOK_UP,)
        key = str(self._words.randrange(10**5, 10**6))
        call = ToolCall("call00001", _LOOK_UP.name, json.dumps({"key": key}))
        asked = Turn("user", f"Call {call.name} with {call.arguments}, and then tell me the result.")
        self._add(
            _Task("call", asked, Turn("assistant", "", tool_calls=(call,)), key, 2 * _SHORT_ANSWER_TOKENS)
        )
        result = Turn("tool", f"The locker code is {self._marker}.", answers_call=call.id)
        self._add(
            _Task("result", result, Turn("assistant", self._marker), self._marker, _SHORT_ANSWER_TOKENS), 0
        )
        self._add(self._count(5), 1)
        self._add(self._recall(), 2)

    def _with_adapters(self) -> None:
        """One question for several models. It is an open one, since every adapter copies and counts alike."""
        agents = self._agents
        choice = number_from(agents.seed, "open", self._shape.randrange(_OPEN_TEXTS))
        asked = Turn("user", f"Go on with this text:{agents.filler.text(choice, _SYSTEM_TOKENS)}")
        task = _Task("open", asked, Turn("assistant", ""), None, _OPEN_TOKENS)
        for after in (None, 0, 0, 1):
            adapter = self._shape.choice((BASE_MODEL, *agents.media.adapters))
            self._add(task, after, history=(self._system,), adapter=adapter)

    def _with_pictures(self) -> None:
        """A chat that begins with a picture, and beside it the same text with two others."""
        first, *others = self._shape.sample(sorted(pictures.COLOURS), len(pictures.COLOURS))
        self._add(self._name_colour(first))
        self._add(self._copy(), 0)
        for colour in others:
            self._add(self._name_colour(colour), 0, history=(self._system,))

    def _name_colour(self, colour: str) -> _Task:
        shade = number_from(self._agents.seed, "shade", self._shape.randrange(_SHADES))
        asked = Turn("user", (pictures.picture(colour, shade), Content(pictures.QUESTION)))
        return _Task("picture", asked, Turn("assistant", colour), colour, pictures.ANSWER_TOKENS)

    def _opening(self) -> _Task:
        return self._planted(
            self._shape.choice((self._copy, self._short_count))(), self._shape.randint(4, 40)
        )

    def _any_task(self) -> _Task:
        tasks: tuple[Callable[[], _Task], ...] = (self._copy, self._short_count, self._recall)
        return self._shape.choice(tasks)()

    def _planted(self, task: _Task, tokens: int) -> _Task:
        before, after = self._filler(tokens // 2), self._filler(tokens // 2)
        fact = self._filler(4) if self._agents.filler.canary else f". The locker code is {self._marker}."
        return task._replace(asked=Turn("user", f"Notes:{before}{fact}{after}\n\n{task.asked.text}"))

    def _copy(self) -> _Task:
        line = " ".join([self._marker, *self._words.choices(COMMON_WORDS, k=self._shape.randint(2, 8))])
        return self._task("copy", f"Repeat this line exactly, and write nothing else: {line}", line)

    def _recall(self) -> _Task:
        return self._task("recall", "What is the locker code?", self._marker)

    def _short_count(self) -> _Task:
        return self._count(self._shape.randint(3, 7))

    def _count(self, numbers: int) -> _Task:
        asked, answer = counting(self._words.randint(1, 80), numbers)
        return self._task("count", asked, answer, numbers * _TOKENS_A_NUMBER + _SPARE_TOKENS)

    def _task(self, kind: str, asked: str, answer: str, tokens: int = _SHORT_ANSWER_TOKENS) -> _Task:
        if self._agents.filler.canary:  # It would read English byte by byte, which only costs time.
            asked, answer = self._filler(len(asked.split())), self._filler(tokens // 4)
        return _Task(kind, Turn("user", asked), Turn("assistant", answer), answer, tokens)

    def _filler(self, tokens: int) -> str:
        return self._agents.filler.text(self._words.getrandbits(32), tokens)

    def _add(
        self,
        task: _Task,
        after: int | None = None,
        history: tuple[Turn, ...] | None = None,
        adapter: str | None = None,
        **how: Any,
    ) -> None:
        agents, first = self._agents, self._index * self._agents.most_turns
        if history is None:
            history = (self._system,) if after is None else self._histories[after]
        limit = task.tokens + (agents.usual.max_tokens or 0)
        ask = agents.usual.but(
            turns=(*history, task.asked), tools=self._tools, max_tokens=limit, adapter=adapter
        )
        if after is not None:
            pause_s = 0 if "after_tokens" in how else self._shape.choice(_PAUSES_S)
            how |= {"after": str(first + after), "at_s": pause_s}
        if agents.has_answers and task.expects and not how.keys() & {"cancel_after_tokens", "cancel_after_s"}:
            how["expects"] = (task.expects,)
        self._steps.append(Step(str(first + len(self._steps)), ask, tags={TASK: task.kind}, **how))
        self._histories.append((*ask.turns, task.answer))
