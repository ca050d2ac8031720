"""What a step's `holds` asks of its reply. Each restates, for one reply, a check that a probe makes."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from assay.chat.json_text import canonical, is_json_object, load
from assay.chat.reasoning import KNOWN_TAGS
from assay.oracles import restatements
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Skipped, Wrong
from assay.oracles.equivalence import quote_difference, trimmed
from assay.oracles.known_answers import missed
from assay.oracles.schemas import is_judgeable
from assay.records import Ending, Reply, excerpt
from assay.scenarios import Expectation, Step

_CLOSING_WORDS = 12  # A server may end a thought with a phrase of its own.
_PROSE = ("content", "text", "prompt", "description", "arguments")
_PRINTED_VALUE = re.compile(r"\bNone\b|\[\{'type'")


def _answers(reply: Reply) -> Outcome:
    if reply.answer.strip() or reply.tool_calls:
        return RIGHT
    if reply.ending is Ending.LIMIT:
        return Skipped("the budget ran out first")
    if thought := reply.reasoning.strip():
        return Wrong(f"the answer is empty, and {excerpt(thought, 40)} is filed as reasoning", "as-reasoning")
    return Wrong("the answer is empty")


def _thoughts_apart(reply: Reply) -> Outcome:
    for tags in KNOWN_TAGS:
        if tags.close in reply.content and tags.close not in reply.ask.text:
            return Wrong(f"content holds the thoughts, up to {tags.close}")
    return RIGHT


def _reasoning_off(reply: Reply) -> Outcome:
    ask, thought = reply.ask, reply.reasoning.strip()
    if not (ask.thinking is False or ask.reasoning_effort == "none"):
        return NOT_APPLICABLE
    return Wrong(f"reasoning is off, and the model thinks {excerpt(thought, 40)}") if thought else RIGHT


def _thinking_budget(reply: Reply) -> Outcome:
    budget, words = reply.ask.thinking_budget, len(reply.reasoning.split())
    if budget is None:
        return NOT_APPLICABLE
    if words > budget + _CLOSING_WORDS:
        return Wrong(f"{words} words of reasoning for a budget of {budget} tokens")
    return RIGHT


def _refusal(reply: Reply) -> Outcome:
    """A server that enforces the rest of the schema begins an object."""
    schema, text = reply.ask.format and reply.ask.format.schema, reply.answer.strip()
    if not schema or is_judgeable(schema):
        return NOT_APPLICABLE
    if text and not text.startswith("{"):
        return Wrong(f"a schema that cannot be compiled got free text: {excerpt(text, 50)}")
    return RIGHT


def _json_arguments(reply: Reply) -> Outcome:
    if not reply.tool_calls or reply.ending is Ending.LIMIT:
        return Skipped("it holds no whole call")
    for call in reply.tool_calls:
        if not is_json_object(call.arguments):
            return Wrong(f"the arguments of a call are no JSON object: {excerpt(call.arguments, 60)}")
    return RIGHT


def _whole_prompt(reply: Reply) -> Outcome:
    ask, tokens, prompt = reply.ask, reply.usage.prompt_tokens, reply.prompt_text
    if prompt:
        for turn in ask.turns:
            if any(word not in prompt for word in re.findall(r"[A-Za-z0-9]+", turn.text)):
                return Wrong(f"the {turn.role} turn does not reach the prompt", f"lost/{turn.role}")
        for printed in _PRINTED_VALUE.findall(prompt):
            if printed not in ask.text + str(ask.tools):
                return Wrong(f"the prompt holds {printed!r}, which no turn does", "printed")
    words = len(" ".join(_prose(msgspec.to_builtins(ask))).split())
    if tokens and tokens < words:  # Each word takes at least a token.
        return Wrong(f"the request holds {words} words, and the prompt only {tokens} tokens", "short")
    return RIGHT if tokens or prompt else Skipped("the server shows nothing of its prompt")


def _prose(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _prose(member, key)
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _prose(member)
    elif isinstance(value, str) and name in _PROSE:
        yield value


def _other_answer(reply: Reply, wanted: str) -> Wrong | None:
    """Of several calls, any may hold it."""
    texts = [call.arguments for call in reply.tool_calls] or [trimmed(reply.answer)]
    if any(_is_the_answer(text, wanted, reply.ending is Ending.LIMIT) for text in texts):
        return RIGHT
    return Wrong(f"the answer is {quote_difference(texts[-1], wanted)}")


def _is_the_answer(got: str, wanted: str, cut: bool) -> bool:
    """White space does not count, nor does the order of a JSON object, nor what the limit cut off."""
    if is_json_object(wanted) and is_json_object(got):
        return canonical(load(got)) == canonical(load(wanted))
    own, whole = "".join(got.split()), "".join(wanted.split())
    return bool(own) and whole.startswith(own) if cut else own == whole


def unexpected(reply: Reply, step: Step) -> Wrong | None:
    """By the step's `expects` and `answer`."""
    if step.expects and (lost := missed(reply, step.expects)):
        return lost
    others = (_other_answer(choice, step.answer) for choice in reply.each_choice if step.answer)
    return next(filter(None, others), RIGHT)


class Restated(NamedTuple):
    judge: Callable[..., Outcome]
    checks: tuple[str, ...]  # those whose failures it can show
    depends_on_model: bool = False  # another prompt may make a healthy server fail it
    needs_logprobs: bool = False
    compares: bool = False  # `judge` takes the whole reply and another one, and not each choice


RESTATED = {
    Expectation.ANSWER: Restated(_answers, ("reasoning.answer", "reasoning.stop"), depends_on_model=True),
    Expectation.THOUGHTS_APART: Restated(_thoughts_apart, ("reasoning.separated",)),
    Expectation.REASONING_OFF: Restated(_reasoning_off, ("reasoning.switch", "reasoning.effort"), True),
    Expectation.THINKING_BUDGET: Restated(_thinking_budget, ("reasoning.budget",)),
    Expectation.REFUSAL: Restated(_refusal, ("structured.invalid_schema",)),
    Expectation.JSON_ARGUMENTS: Restated(_json_arguments, ("tools.streamed",), depends_on_model=True),
    Expectation.WHOLE_PROMPT: Restated(
        _whole_prompt,
        (
            "template.history",
            "template.turns",
            "tools.result",
            "fuzz.reach",
            "routes.prompt",
            "context.window",
        ),
    ),
    Expectation.TRUE_ENDING: Restated(
        restatements.true_ending, ("fuzz.ending", "routes.ending", "stream.limit"), True
    ),
    Expectation.WITHIN_FILTERS: Restated(
        restatements.within_filters,
        ("distribution.sampling", "distribution.greedy", "sampling.tokens"),
        needs_logprobs=True,
    ),
    Expectation.SPELT_TEXT: Restated(restatements.spelt_text, ("stream.text",), needs_logprobs=True),
    Expectation.SPELT_CALLS: Restated(restatements.spelt_calls, ("tools.parsed",), needs_logprobs=True),
    Expectation.NOT_STUCK: Restated(restatements.not_stuck, ("fuzz.prompt_length",), True),
    Expectation.VARIED: Restated(restatements.varied, ("fuzz.variety",), True, compares=True),
    Expectation.SAME_PROMPT: Restated(restatements.same_prompt, ("fuzz.same", "routes.usage"), compares=True),
    Expectation.SAME_REPLY: Restated(restatements.same_reply, ("fuzz.same", "routes.text"), compares=True),
}


def holds(
    expectation: Expectation, reply: Reply, step: Step | None = None, other: Reply | None = None
) -> Outcome:
    """`other` is the reply that the step is compared with."""
    if other and not other.ok:
        return Skipped(f"the reply that it is compared with is not complete: {other.failure}")
    if not reply.ok:
        is_answered = expectation is Expectation.REFUSAL and reply.http_status is not None
        return RIGHT if is_answered else Skipped(f"its reply is not complete: {reply.failure}")
    if expectation is Expectation.EXPECTED_TEXTS:
        return unexpected(reply, step) if step else NOT_APPLICABLE
    if RESTATED[expectation].compares:
        return RESTATED[expectation].judge(reply, other)
    outcomes: list[Outcome] = [RESTATED[expectation].judge(choice) for choice in reply.each_choice]
    return next((outcome for outcome in outcomes if isinstance(outcome, Wrong)), outcomes[0])
