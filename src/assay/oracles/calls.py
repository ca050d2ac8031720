"""What one ask and its reply show of a tool call, whatever the model was asked to write."""

from assay.chat.json_text import begins_json, is_json_object
from assay.chat.written_calls import MARKUP, ends_in_call, holds_json_calls
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Skipped, Wrong
from assay.oracles.schemas import breach, is_judgeable
from assay.records import Ending, Reply, Tool, ToolCall, ToolChoice, excerpt


def call_filed_as_reasoning(reply: Reply) -> str | None:
    """The reply ended by itself with no answer and no call, and its reasoning field ends in a call."""
    ask = reply.ask
    if not reply.ok or reply.ending is Ending.LIMIT or reply.tool_calls or reply.answer.strip():
        return None
    if not ask.tools or ask.tool_choice is ToolChoice.NONE:
        return None
    thought = reply.reasoning_field.strip()
    # For a named tool, some servers have the model write the arguments alone.
    bare_arguments = ask.required_tool is not None and is_json_object(thought)
    if bare_arguments or ends_in_call(thought, [tool.name for tool in ask.tools]):
        return "a well-formed call is filed as reasoning, and the reply has none"
    return None


def cut_call_marked_complete(reply: Reply) -> str | None:
    """The token limit fell inside the arguments of the last call, and the finish reason hides that."""
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    if not (reply.ok and reply.tool_calls and limit) or reply.ending not in (Ending.TOOL_CALLS, Ending.STOP):
        return None
    arguments = reply.tool_calls[-1].arguments
    if is_json_object(arguments):
        return None
    if tokens is None:
        cut = reply.ending is Ending.TOOL_CALLS and arguments.startswith("{") and begins_json(arguments)
    else:
        cut = tokens >= limit * reply.choices
    if not cut:
        return None
    reason = reply.finish_reason
    return f"max_tokens cut a call short, and the finish reason is {reason!r}, so an agent would run it"


def call_left_as_text(reply: Reply) -> bool:
    """A well-formed call sits in the answer. A malformed one is the model's doing."""
    ask, markup = reply.ask, MARKUP.search(reply.answer)
    if markup is None or ask.tool_choice is ToolChoice.NONE or ask.format:
        return False
    # The model may be showing a call in a code span, or writing in a format that its prompt taught it.
    if reply.answer.count("`", 0, markup.start()) % 2 or MARKUP.search(ask.text):
        return False
    return holds_json_calls(reply.answer, [tool.name for tool in ask.tools])


def arguments_breach(call: ToolCall, tool: Tool | None) -> Outcome:
    """Holds a call to the offered tool of its name, strict or not."""
    if tool is None:
        return Wrong(f"a call to {excerpt(call.name, 40)}, which was not offered", "unknown-tool")
    if not is_judgeable(tool.parameters):
        return NOT_APPLICABLE
    problem = breach(call.arguments, tool.parameters)
    return Wrong(f"the arguments of {call.name} are {problem}", "schema") if problem else RIGHT


def unfinished(reply: Reply) -> Skipped | None:
    """Why a call may be missing or incomplete, through no fault of the tool parser."""
    if not reply.ok:
        return Skipped(f"refused: {reply.failure}" if reply.refused else reply.failure)
    if reply.ending is Ending.LIMIT:
        return Skipped("the budget ran out first")
    only_thought = reply.reasoning.strip() and not reply.answer.strip() and not reply.tool_calls
    return Skipped("the model stopped inside its reasoning") if only_thought else None


def no_call(reply: Reply) -> Wrong:
    """Words the failure of a reply that had to make a call."""
    named = reply.ask.required_tool
    problem = f"tool_choice {named or 'required'!r} gave no call, but {excerpt(reply.answer.strip(), 50)}"
    return Wrong(problem, "named" if named else "required")
