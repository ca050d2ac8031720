"""What the writers of Responses and Messages requests share. Each starts from a finished chat body."""

from typing import Any

from assay.client.protocols.openai_asks import THINKING_SWITCHES

Fields = dict[str, Any]
_TURN_FIELDS = {"role", "content", "reasoning", "reasoning_content", "tool_calls", "tool_call_id"}


class Inexpressible(Exception):
    """Its message completes the sentence "the API has no ..."."""


def pop_limit(body: Fields) -> int | None:
    limits = [body.pop(name) for name in ("max_tokens", "max_completion_tokens") if name in body]
    return max(limits, default=None)


def pop_thinking_switch(body: Fields) -> bool | None:
    """Takes the switch of an ask out of the template's variables, and leaves the others."""
    variables = body.get("chat_template_kwargs") or {}
    first, second = (variables.get(name) for name in THINKING_SWITCHES)
    if type(first) is not bool or first is not second:
        return None
    body["chat_template_kwargs"] = {k: v for k, v in variables.items() if k not in THINKING_SWITCHES}
    if not body["chat_template_kwargs"]:
        del body["chat_template_kwargs"]
    return first


def check_turn(turn: Fields) -> None:
    if unknown := sorted(turn.keys() - _TURN_FIELDS):
        raise Inexpressible(f"field {unknown[0]} in a turn")
    if turn.get("content") is None and not (turn.get("tool_calls") or reasoning_of(turn)):
        raise Inexpressible("turn without content")


def reasoning_of(turn: Fields) -> str | None:
    return turn.get("reasoning_content") or turn.get("reasoning")
