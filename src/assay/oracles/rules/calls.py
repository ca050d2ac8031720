"""Tool calls are parsed, chosen as asked, and obey a strict schema, whatever the model."""

from assay.chat.reasoning import KNOWN_TAGS
from assay.oracles.calls import (
    arguments_breach,
    call_filed_as_reasoning,
    call_left_as_text,
    no_call,
    unfinished,
)
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Skipped, Wrong, rule
from assay.records import Ending, Reply, ToolChoice, excerpt

_CLOSING_TAGS = tuple(tags.close for tags in KNOWN_TAGS)

PARSED = Check(
    "tools.parsed",
    "a call that the model writes is parsed, and leaves no markup in the text",
    "The tool parser is off, does not match this model's format, or misses a call when streaming. "
    "Check the parser's flag and the chat template.",
)
CHOICE = Check(
    "tools.choice",
    "tool_choice is obeyed",
    "The server accepts this tool_choice and does not hold the model to it.",
)
STRICT_TOOL = Check(
    "tools.strict",
    "a call to a strict tool obeys its schema",
    "The server accepts a strict tool and does not constrain its arguments, or its parser alters them.",
)
SINGLE_CALL = Check(
    "tools.single_call",
    "parallel_tool_calls false gives at most one call",
    "The server accepts the field and ignores it.",
    Blame.EXTENSION,
)
TAKEN_FOR_A_THOUGHT = "The reasoning parser takes the call for a thought, so the tool parser never sees it."


def markup_as_text(reply: Reply) -> Wrong:
    how = "streamed" if reply.ask.stream else "whole"
    problem = f"the {how} reply has call markup as text: {excerpt(reply.answer.strip(), 70)}"
    return Wrong(problem, f"as-text-{how}")


@rule(PARSED)
def call_is_parsed(reply: Reply) -> Outcome:
    if reply.may_be_cut or reply.ask.adds_to_answer:
        return NOT_APPLICABLE
    if problem := call_filed_as_reasoning(reply):
        if (reply.prompt_text or "").rstrip().endswith(_CLOSING_TAGS):
            return Wrong(problem, "in-reasoning", TAKEN_FOR_A_THOUGHT)
        return Skipped("the model may have called without closing its reasoning")
    if call_left_as_text(reply):
        return markup_as_text(reply)
    return RIGHT if reply.tool_calls else NOT_APPLICABLE


@rule(CHOICE)
def obeys_tool_choice(reply: Reply) -> Outcome:
    ask, named = reply.ask, reply.ask.required_tool
    if ask.tool_choice is ToolChoice.NONE and reply.tool_calls:
        return Wrong("tool_choice 'none' gave a call", "none")
    if not (ask.forces_call and ask.tools) or ask.format or (named and not ask.tool_named(named)):
        return NOT_APPLICABLE
    for call in reply.tool_calls if named else ():
        # The limit may cut a name short, but it cannot make another tool's name of it.
        if call.name != named and (ask.tool_named(call.name) or not reply.may_be_cut):
            return Wrong(f"tool_choice {named!r} gave a call to {excerpt(call.name, 40)}", "named")
    # A model that is made to call may go on until the budget ends.
    if len(reply.tool_calls) > 1 or (reply.tool_calls and reply.ending is not Ending.LIMIT):
        return RIGHT
    if skipped := unfinished(reply):
        return skipped
    if reply.may_be_cut or ask.adds_to_answer:
        return NOT_APPLICABLE
    return Skipped("its call was not parsed") if call_left_as_text(reply) else no_call(reply)


@rule(STRICT_TOOL)
def strict_arguments(reply: Reply) -> Outcome:
    ask = reply.ask
    only_strict_calls = ask.forces_call and bool(ask.tools) and all(tool.strict for tool in ask.tools)
    outcome: Outcome = NOT_APPLICABLE
    for call in reply.tool_calls[:-1] if reply.may_be_cut else reply.tool_calls:
        tool = ask.tool_named(call.name)
        if only_strict_calls or (tool and tool.strict):
            outcome = arguments_breach(call, tool)
        if isinstance(outcome, Wrong):
            break
    return outcome


@rule(SINGLE_CALL)
def at_most_one_call(reply: Reply) -> Outcome:
    count = len(reply.tool_calls)
    if reply.ask.parallel_tool_calls is not False or not count:
        return NOT_APPLICABLE
    if count > 1:
        return Wrong(f"{count} calls with parallel_tool_calls false")
    return unfinished(reply) or RIGHT
