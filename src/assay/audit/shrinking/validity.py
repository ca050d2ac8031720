"""Keeps a smaller ask a valid one. A server may do anything with an invalid ask, and that is no fault."""

from collections.abc import Iterator
from itertools import pairwise

from assay.oracles.schemas import is_judgeable
from assay.records import Ask

_INSTRUCTIONS = ("system", "developer")


def oddities(ask: Ask) -> set[str]:
    """A smaller ask may have only those that the ask of the run had."""
    return {*_of_turns(ask), *_of_tools(ask), *_of_limits(ask)}


def _of_turns(ask: Ask) -> Iterator[str]:
    roles = [turn.role for turn in ask.turns if turn.role not in _INSTRUCTIONS]
    if ask.is_chat and roles[:1] != ["user"]:
        yield "it does not begin with the user"
    if ask.is_chat and roles[-1:] not in (["user"], ["tool"]):
        yield "it does not end with the user or a tool"
    if any(one == other != "tool" for one, other in pairwise(roles)):
        yield "a role speaks twice in a row"
    called = sorted(str(call.id) for turn in ask.turns for call in turn.tool_calls)
    if called != sorted(str(turn.answers_call) for turn in ask.turns if turn.role == "tool"):
        yield "calls and results do not match"
    if any(not turn.content and not turn.tool_calls for turn in ask.turns):
        yield "a turn is empty"


def _of_tools(ask: Ask) -> Iterator[str]:
    if not ask.tools and (ask.tool_choice or ask.parallel_tool_calls is not None):
        yield "it chooses among no tools"
    if ask.required_tool and not ask.tool_named(ask.required_tool):
        yield "the required tool is not offered"
    schemas = [tool.parameters for tool in ask.tools]
    if ask.format and ask.format.schema is not None:
        schemas.append(ask.format.schema)
    if not all(map(is_judgeable, schemas)):
        yield "a schema is broken"


def _of_limits(ask: Ask) -> Iterator[str]:
    if ask.token_limit is not None and (ask.min_tokens or 0) > ask.token_limit:
        yield "the least length is over the limit"
    if ask.choices > 1 and ask.is_greedy:
        yield "it asks for several greedy choices"
