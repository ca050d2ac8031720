"""A scenario: asks in time. docs/reference/scenarios.md describes its file."""

from enum import StrEnum
from typing import Annotated, Any, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from assay.records import Api, Ask, Kind, Reply, Turn

SCENARIO_FORMAT = 1
_Seconds = Annotated[float, Meta(ge=0, le=1e6)]
_Text = Annotated[str, Meta(pattern=r"\S")]
_FORMATTING = " \t\n,*`-"  # A known answer is compared without these.
_SEEDS = 2**31  # Some servers take no larger one.
_Count = Annotated[int, Meta(ge=1)]
MOST_PLAYINGS = 200


class Expectation(StrEnum):
    """What is not promised of every server and model, and so is no rule, but can be asked of one step."""

    ANSWER = "answer"
    THOUGHTS_APART = "thoughts_apart"
    REASONING_OFF = "reasoning_off"
    THINKING_BUDGET = "thinking_budget"
    REFUSAL = "refusal"
    JSON_ARGUMENTS = "json_arguments"
    WHOLE_PROMPT = "whole_prompt"
    EXPECTED_TEXTS = "expected_texts"
    TRUE_ENDING = "true_ending"
    WITHIN_FILTERS = "within_filters"
    SPELT_TEXT = "spelt_text"
    SPELT_CALLS = "spelt_calls"
    NOT_STUCK = "not_stuck"
    VARIED = "varied"
    SAME_PROMPT = "same_prompt"
    SAME_REPLY = "same_reply"


_NEED_ANOTHER_STEP = (Expectation.SAME_PROMPT, Expectation.SAME_REPLY)


class Step(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """With neither `at_s` nor `after`, it starts in its turn, once the scenario has room for it."""

    id: _Text
    ask: Ask
    kind: Kind = Kind.TRIAL
    tags: dict[str, Any] = {}  # stored with the exchange, and never sent
    evidence: bool = True  # asks for token ids and the rendered prompt, which costs the server time
    api: Api | None = None  # it goes through this one, whatever the run's is

    at_s: _Seconds | None = None  # it starts this long after the scenario does, or after `after` ends
    after: str | None = None  # the id of an earlier step
    after_tokens: _Count | None = None  # with `after`: at that step's nth token, and not at its end
    continues: bool = False  # with `after`: that step's turns and its reply come before this ask's turns

    cancel_after_tokens: _Count | None = None
    cancel_after_s: Annotated[float, Meta(gt=0, le=1e6)] | None = None

    # The `scenario` probe judges by these.
    expects: tuple[_Text, ...] = ()  # texts that the answer must hold
    answer: _Text | None = None  # all that the answer, or the arguments of its call, must be
    control: str | None = None  # the id of a step whose reply this one's must be equivalent to
    holds: tuple[Expectation, ...] = ()
    compared_with: str | None = None  # the id of the step beside whose reply `holds` judges this one's

    @property
    def has_known_answer(self) -> bool:
        return bool(self.expects or self.answer)

    @property
    def counterpart(self) -> str | None:
        """The step that this one is held against."""
        return self.control or self.compared_with

    @property
    def is_cancelled(self) -> bool:
        return self.cancel_after_tokens is not None or self.cancel_after_s is not None

    @property
    def waits(self) -> bool:
        return self.at_s is not None or self.after is not None

    def continuing(self, history: tuple[Turn, ...], reply: Reply | None) -> Ask:
        """The server chooses a call's id, so results that name none answer the reply's calls in order."""
        answer, calls = (reply.answer, reply.tool_calls) if reply else ("", ())
        call_ids = (call.id for call in calls)
        turns = [*history, Turn("assistant", answer, tool_calls=calls)]
        for turn in self.ask.turns:
            is_unnamed_result = turn.role == "tool" and turn.answers_call is None
            turns.append(replace(turn, answers_call=next(call_ids, None)) if is_unnamed_result else turn)
        return self.ask.but(turns=tuple(turns))


class Scenario(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: _Count = SCENARIO_FORMAT
    concurrency: _Count | None = None  # the most steps at once; None holds none back, which is an open loop
    cold: bool = False  # the server's cache is reset first
    fresh: bool = False  # each playing begins its prompts with a number of its own, so none is in a cache
    verbatim: bool = False  # the run's sampling and extra fields are not added to the asks
    playings: Annotated[int, Meta(ge=1, le=MOST_PLAYINGS)] = 1  # with new seeds, until one shows a failure
    check: _Text | None = None  # the one whose failure it is meant to show
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        """Raises ValueError. A step may wait only for an earlier one, so no scenario can wait for ever."""
        earlier: dict[str, Step] = {}
        for step in self.steps:
            if problem := _problem(step, earlier):
                raise ValueError(f"the step {step.id!r} {problem}")
            earlier[step.id] = step
        for step in self.steps:
            if problem := _problem_of_judging(step, earlier):
                raise ValueError(f"the step {step.id!r} {problem}")

    def again(self, prefix: str, seed_shift: int = 0, serial: int | None = None) -> Self:
        """A copy whose ids begin with `prefix`, so that one run can hold it several times.

        `serial` is the number for a `fresh` one.
        """

        def copied(step: Step) -> Step:
            links = {"id": step.id, "after": step.after, "control": step.control}
            links["compared_with"] = step.compared_with
            renamed = {field: prefix + name for field, name in links.items() if name is not None}
            if seed_shift and step.ask.seed is not None:
                step = replace(step, ask=step.ask.but(seed=(step.ask.seed + seed_shift) % _SEEDS))
            if self.fresh and serial is not None and not step.continues:
                step = replace(step, ask=_headed(step.ask, heading(serial)))
            return replace(step, **renamed)

        return replace(self, steps=tuple(map(copied, self.steps)))


def heading(serial: int) -> str:
    # With spaces, so that no model takes it for a code that it is asked to recall.
    return f"{serial % 1000} {serial // 1000 % 1000} {serial // 10**6 % 1000}. "


def _headed(ask: Ask, text: str) -> Ask:
    """Token ids, and a first turn in several pieces, stay as they are."""
    if isinstance(ask.prompt, str):
        return ask.but(prompt=text + ask.prompt)
    if ask.turns and isinstance(first := ask.turns[0].content, str):
        return ask.but(turns=(replace(ask.turns[0], content=text + first), *ask.turns[1:]))
    return ask


def _problem(step: Step, earlier: dict[str, Step]) -> str | None:
    if step.id in earlier:
        return "has the id of an earlier one"
    if bool(step.ask.turns) == (step.ask.prompt is not None):
        return "needs either turns or a prompt"
    if step.cancel_after_tokens and not step.ask.stream:
        return "is not streamed, so it cannot be cancelled at a token"
    if step.after is None:
        return (
            "needs `after` for `after_tokens` or `continues`" if step.after_tokens or step.continues else None
        )
    if step.after not in earlier:
        return f"comes after {step.after!r}, which is no earlier step"
    awaited = earlier[step.after].ask
    if step.after_tokens and (step.continues or not awaited.stream):
        return "can start at a token only of a streamed step that it does not continue"
    if step.continues and not (awaited.is_chat and step.ask.is_chat):
        return "can continue only a chat, with turns of its own"
    return None


def _problem_of_judging(step: Step, steps: dict[str, Step]) -> str | None:
    if step.is_cancelled and (step.has_known_answer or step.control is not None):
        return "is cancelled, so it can have neither `expects` nor `control`"
    if step.is_cancelled and step.holds:
        return "is cancelled, so it cannot have `holds`"
    if Expectation.EXPECTED_TEXTS in step.holds and not step.has_known_answer:
        return "holds `expected_texts`, so it needs `expects` or `answer`"
    if step.compared_with is None and (lone := set(step.holds) & set(_NEED_ANOTHER_STEP)):
        return f"holds `{min(lone)}`, so it needs `compared_with`"
    if step.compared_with is not None and step.compared_with not in steps.keys() - {step.id}:
        return f"is `compared_with` {step.compared_with!r}, which is no other step"
    if idle := next((text for text in step.expects if not text.strip(_FORMATTING)), None):
        return f"expects {idle!r}, which every answer holds, since formatting is ignored"
    if step.control is None:
        return None
    if step.control == step.id or step.control not in steps:
        return f"has the `control` {step.control!r}, which is no other step"
    if steps[step.control].is_cancelled:
        return "has a `control` that is cancelled"
    if not (step.ask.is_greedy and steps[step.control].ask.is_greedy):
        return "and its `control` both need a temperature of 0, since sampled replies differ"
    return None
