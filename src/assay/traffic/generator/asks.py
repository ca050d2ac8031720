"""Makes an ask of a case. One seed gives one content, whatever the case, so a control can match it."""

import random
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from assay.asks import BASE_MODEL
from assay.records import Ask, Turn
from assay.traffic import pictures
from assay.traffic.documents import notebook
from assay.traffic.generator import strings
from assay.traffic.generator.abilities import Abilities
from assay.traffic.generator.conversations import (
    TOOL_PLACES,
    conversation,
    lookup_tool,
    spare_tools,
    with_pictures,
)
from assay.traffic.generator.dimensions import COPY, RAW, WINDOW, Case, values_of, without_neutral
from assay.traffic.generator.tasks import Task, crossing_tokens, task_of

CONTINUES_LAST_TURN = {"continue_final_message": True, "add_generation_prompt": False}
_USUAL_PROMPT_TOKENS, _RAW_REPLY_TOKENS = 24, 12
_FLOOR_TOKENS = 32  # longer than a copied phrase or a code
_PADDING = " It is kept in the office on the second floor."
_BANNED_WORDS = 8
_QUESTION_TOKENS = 70  # with the fact, and the template's markup
_SENTENCES_A_TURN = 5
_TURN_SENTENCES_WITH_MARKUP = 7  # A notebook's title and a turn's markup are as long as two more.


@dataclass(frozen=True)
class Draft:
    case: Case
    seed: int
    abilities: Abilities
    padded: bool = False  # the fact is some tokens longer
    padded_end: bool = False  # the question is some tokens longer, at its end
    other_code: bool = False  # the prompt is the same but for the code's digits
    other_ending: bool = False  # the prompt is the same but for its last words
    other_picture: bool = False  # the text is the same, with another picture or, for none, with one
    past_the_edge: bool = False  # the prompt alone is longer than the edge that the reply was to cross

    @property
    def control(self) -> "Draft":
        return replace(self, case=without_neutral(self.case))

    @property
    def kind(self) -> str:
        return self.case.get("task", COPY)

    @property
    def code(self) -> str:
        """It has the form of a marker, so any other reply that holds it is a leak."""
        return f"KX{self._chance('other code' if self.other_code else 'code').randrange(10**8):08d}"

    @cached_property
    def phrase(self) -> str:
        return strings.phrase(self.case.get("string"), self.abilities.tags, self._chance("phrase"))

    @cached_property
    def task(self) -> Task:
        if self.kind == RAW:
            return Task("", _RAW_REPLY_TOKENS)
        sentences = self._sentences("argument_tokens")
        body = notebook(self.seed, sentences, canary=self.abilities.canary).strip() if sentences else ""
        return task_of(self.case, self.phrase, self.code, self._chance("task"), body)

    @cached_property
    def ask(self) -> Ask:
        ask = Ask(prompt=self.prompt()) if self.kind == RAW else self._chat()
        ask = ask.but(stream=False, temperature=0, seed=self.seed, **self._limits(), **self._from_content())
        ask = ask.but(adapter=self._adapter())
        for value in values_of(self.case):
            ask = ask.but(**{**value.sets, "extra": ask.extra | self._unset(value.sets.get("extra", {}))})
        if self.case.get("prompt") == "list":
            ask = ask.but(
                extra=ask.extra | {"prompt": [ask.prompt, replace(self, seed=self.seed + 1).prompt()]}
            )
        return ask

    @property
    def usual_limit(self) -> int:
        """Enough for the answer, and to think first."""
        reasoning = self.abilities.thinking if "reasoning" in self.case else self.abilities.quiet
        return self.task.answer_tokens + (0 if self.kind == RAW else reasoning.room_tokens)

    def prompt(self, more_tokens: int = 0) -> str | list[int]:
        abilities = self.abilities
        tokens = int(self.case.get("prompt_tokens", _USUAL_PROMPT_TOKENS)) + more_tokens
        as_ids = self.case.get("prompt") == "ids" or abilities.needs_ids(self.case)
        length = tokens if as_ids else max(tokens - abilities.added_tokens, 1)
        places = self._chance("prompt").choices(range(len(abilities.words)), k=length)
        if self.other_ending:
            places[-1] = (places[-1] + 1) % len(abilities.words)
        if as_ids:
            return [abilities.word_ids[place] for place in places]
        return "".join(abilities.words[place] for place in places)

    def _chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")

    def _unset(self, extra: dict[str, Any]) -> dict[str, Any]:
        """An empty field must not replace one that another value fills."""
        filled = {"stop": "stop", "n": "choices", "logit_bias": "steering", "tools": "tools"}
        taken = {name for name, dimension in filled.items() if dimension in self.case}
        taken |= {"tools"} if self.case.get("place") in TOOL_PLACES else set()
        return {name: value for name, value in extra.items() if name not in taken}

    def _chat(self) -> Ask:
        place, canary = self.case.get("place"), self.abilities.canary
        fact = f"The locker code is {self.code}.{_PADDING * self.padded}"
        if sentences := self._sentences("part_tokens"):
            fact += f"\n\n{notebook(self.seed + 1, sentences, canary=canary).strip()}"
        question = "Name one thing that you were told." if self.other_ending else self.task.question
        question += _PADDING * self.padded_end
        if sentences := self._sentences("document_tokens") or self._sentences_to_the_edge():
            facts = {0.5: fact} if place is None else {}
            question = notebook(self.seed, sentences, facts, order=self.seed, canary=canary) + question
        elif place is None:
            question = f"{fact}\n\n{question}"
        turns = conversation(place, self.case.get("form"), fact, question, self._history())
        ask = Ask.chat(self._with_pictures(turns), **self.task.sets)
        if "tools" in self.case or place in TOOL_PLACES:
            ask = ask.but(tools=(lookup_tool(place, fact), *ask.tools))
        ask = ask.but(tools=(*spare_tools(int(self.case.get("tool_count", 0))), *ask.tools))
        reasoning = self.abilities.thinking if "reasoning" in self.case else self.abilities.quiet
        extra = CONTINUES_LAST_TURN if place == "prefill" else {}
        return ask.but(thinking=reasoning.switch, opens_reasoning=reasoning.opens, extra=extra)

    def _history(self) -> list[str]:
        turns = range(int(self._sentences("history_tokens") / _TURN_SENTENCES_WITH_MARKUP))
        said = (notebook(n, _SENTENCES_A_TURN, order=n, canary=self.abilities.canary) for n in turns)
        return [text.strip() for text in said]

    def _with_pictures(self, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        where = self.case.get("picture", "before-text" if self.other_picture else None)
        if where is None:
            return turns
        colours = self._chance("colours").sample(sorted(pictures.COLOURS), len(pictures.COLOURS))
        first, second = (pictures.picture(colour, self.seed) for colour in colours[self.other_picture :][:2])
        return with_pictures(turns, where, first, second)

    def _adapter(self) -> str | None:
        if "adapter" not in self.case:
            return None
        adapters = self.abilities.adapters
        return {"first": adapters[0], "last": adapters[-1], "none": BASE_MODEL}[self.case["adapter"]]

    def _sentences(self, dimension: str) -> int:
        return int(int(self.case.get(dimension, 0)) / self.abilities.sentence_tokens)

    def _sentences_to_the_edge(self) -> int:
        if "crosses" not in self.case:
            return 0
        half = crossing_tokens(self.case) // 2
        tokens = int(self.case["crosses"]) - _QUESTION_TOKENS + (half if self.past_the_edge else -half)
        return int(tokens / self.abilities.sentence_tokens)

    def _limits(self) -> dict[str, Any]:
        case, abilities = self.case, self.abilities
        is_window = case.get("limit") == WINDOW
        expected = self.usual_limit if is_window else int(case.get("limit", self.usual_limit))
        limit = abilities.window_tokens if is_window else expected
        name, floor = case.get("limit_name"), case.get("floor")
        limits: dict[str, Any] = {"max_tokens": None if name == "newer" else limit}
        limits["max_completion_tokens"] = limit if name else None
        if floor in ("past-the-end", "at-the-limit"):
            limits["min_tokens"] = expected if floor == "at-the-limit" else min(_FLOOR_TOKENS, expected)
        if (
            abilities.canary
            and case.keys() & {"reply_tokens", "crosses"}
            and "ignore_eos" not in abilities.lacks
        ):
            limits["ignore_eos"] = True  # It cannot count, and would end too soon.
        return limits

    def _from_content(self) -> dict[str, Any]:
        """The values that depend on what is asked."""
        stop, fields = self.case.get("stop"), dict[str, Any]()
        *_, last_but_one, last = self.phrase.split(" ")
        if stop == "begun":  # The reply holds the start of each, in its middle and at its very end.
            fields["stop"] = (f"{last_but_one} {last[:2]}§", f"{last}§")
        elif stop in ("met", "kept"):
            fields["stop"] = (f"{last_but_one[-2:]} {last[:2]}",)
        if self.case.get("steering") == "ban":
            fields["logit_bias"] = dict.fromkeys(self.abilities.word_ids[:_BANNED_WORDS], -100.0)
        return fields
