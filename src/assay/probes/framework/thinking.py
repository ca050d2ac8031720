"""Requests with reasoning on or off, for probes that must work whether or not the model reasons."""

from dataclasses import dataclass
from typing import Any

from assay.chat.audit.levels import SWITCHES as SWITCHES
from assay.chat.reasoning import KNOWN_TAGS, split_reasoning
from assay.client.requests import Messages
from assay.probes.framework.session import Arm
from assay.records import Ask, Ending, Kind, Reply, Request
from assay.settings import Settings

TRIVIAL = "Reply with the word OK."
# Inline reasoning shows only when it closes; any other shows at once.
_INLINE_SWITCH_TOKENS, _SWITCH_TOKENS = 256, 32
_EMPTY_BLOCK_TOKENS = 4
_UNPILOTED_TOKENS = 4096
_GREEDY_THOUGHT_TOKENS = 512


@dataclass(frozen=True, slots=True)
class Mode:
    thinks: bool
    switch: bool | None = None  # None leaves reasoning as the user set it
    opens: bool | None = None

    def fit(self, arm: Arm, ask: Ask, answer_tokens: int) -> Ask:
        """The ask in this mode, with `answer_tokens` for the answer and room to reason first.

        A limit or a switch that the ask already has is kept.
        """
        room = _room_to_reason(arm, answer_tokens, ask.is_greedy) if self.thinks else answer_tokens
        thinking = self.switch if ask.thinking is None else ask.thinking
        return ask.but(max_tokens=ask.max_tokens or room, thinking=thinking, opens_reasoning=self.opens)

    def chat(self, arm: Arm, prompt: str | Messages, tokens: int, **given: Any) -> Request:
        """A request that the server may refuse, with `tokens` for the answer and room to reason first."""
        fields: dict[str, Any] = {"kind": Kind.TRIAL, "max_tokens": tokens, "opens_reasoning": self.opens}
        if self.thinks:
            fields["max_tokens"] = _room_to_reason(arm, tokens, greedy=given.get("temperature") == 0)
        return arm.chat(prompt, **fields | switch_fields(self.switch) | given)


def switch_fields(on: bool | None) -> dict[str, Any]:
    if on is None:
        return {}
    fields: dict[str, Any] = {"chat_template_kwargs": dict.fromkeys(SWITCHES, on)}
    return fields | {"reasoning_effort": None}


def _room_to_reason(arm: Arm, tokens: int, greedy: bool) -> int | None:
    """None is the budget of a natural reply. Greedy reasoning can loop, so it gets less."""
    server = arm.server
    if arm.settings.max_tokens or (server.thinking_tokens and not greedy):
        return None
    room = _GREEDY_THOUGHT_TOKENS + 4 * server.thinking_tokens if greedy else _UNPILOTED_TOKENS
    return min(tokens + room, (server.context_tokens or 2**31) // 2)


def thought(reply: Reply) -> str:
    """The reply's reasoning, also where a closing tag alone shows that the prompt had opened it."""
    if reply.reasoning.strip():
        return reply.reasoning
    reasoning, _, closed = split_reasoning(reply.content, opened=True)
    return reasoning if closed and reasoning.strip() else ""


def reasoned(reply: Reply) -> bool:
    return bool(thought(reply)) or (reply.usage.reasoning_tokens or 0) > _EMPTY_BLOCK_TOKENS


def asked_off(settings: Settings) -> bool:
    switched = any(settings.chat_template_kwargs.get(name) is False for name in SWITCHES)
    return switched or settings.reasoning_effort == "none"


async def send_switched(arm: Arm, on: bool) -> Reply:
    tokens = _INLINE_SWITCH_TOKENS if arm.server.opens_reasoning else _SWITCH_TOKENS
    ask = Ask.chat(TRIVIAL, max_tokens=tokens, seed=1, thinking=on, opens_reasoning=False)
    return await arm.ask(f"switch/{'on' if on else 'off'}", ask, tags={"may_repeat": True})


async def quiet_mode(arm: Arm) -> Mode:
    """Without reasoning if that can be had; `thinks` says if it cannot."""
    if not arm.server.thinking_tokens:
        return Mode(thinks=False)
    off = await send_switched(arm, on=False)
    may_be_thought = arm.server.opens_reasoning and off.ending is Ending.LIMIT
    quiet = off.ok and not reasoned(off) and not may_be_thought
    return Mode(False, switch=False, opens=False) if quiet else Mode(thinks=True)


async def thinking_mode(arm: Arm, insist: bool = False) -> Mode | None:
    """None if the model does not reason, or, unless `insist`, if the user turned that off."""
    if arm.server.thinking_tokens:
        return Mode(thinks=True)
    if asked_off(arm.settings) and not insist:
        return None
    on = await send_switched(arm, on=True)
    opens = (on.prompt_text or "").rstrip().endswith(tuple(tags.open for tags in KNOWN_TAGS))
    if not on.ok or not (opens or reasoned(on)):
        return None
    unopened = opens or on.content.startswith(thought(on))
    return Mode(True, switch=True, opens=unopened and not on.reasoning_field)
