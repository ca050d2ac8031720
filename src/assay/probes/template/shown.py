"""What a server shows of the prompt behind an ask, and what the reference template makes of that ask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from assay.chat.renderings import Expected
from assay.probes.framework import Arm, ArmView
from assay.records import Ask, Kind, Reply

QUESTION, INSTRUCTED = "question", "instructed"
# Servers rewrite tool schemas in harmless ways, so only plain conversations must match the reference.
COMPARED = (QUESTION, "history/chat", INSTRUCTED)
_RENDERED = "~rendered"


@dataclass(frozen=True)
class ShownPrompt:
    exchanges: tuple[str, ...] = ()
    text: str | None = None
    ids: list[int] | None = None
    count: int | None = None
    failure: str | None = None
    crashed: bool = False  # it failed, and not by a refusal

    @property
    def best(self) -> str | tuple[int, ...] | int | None:
        """The most telling view, for holding two prompts of one server against each other."""
        return self.text or (tuple(self.ids) if self.ids else self.count)


@dataclass(frozen=True)
class PromptFetcher:
    arm: Arm
    reference: Callable[[dict[str, Any]], Expected] | None

    async def fetch(self, key: str, ask: Ask) -> ShownPrompt:
        """Generates only where the server cannot render, or the token count is wanted too."""
        arm, ask = self.arm, ask.but(max_tokens=1, stream=False, seed=1)
        if self.reference and arm.view.note(key) is None:
            arm.note(key, msgspec.to_builtins(self.reference(arm.chat_json(ask))))
        if await arm.render(key + _RENDERED, ask) is None or key in COMPARED:
            # Its one token is not judged: a template may well raise on what this probe sends.
            await arm.ask(key, ask, Kind.CONTROL)
        return shown_prompt(arm.view, key)


def shown_prompt(arm: ArmView, key: str) -> ShownPrompt:
    reply, text = arm.reply(key), arm.rendered(key + _RENDERED)
    exchanges = tuple(each.id for each in (reply, arm.reply(key + _RENDERED)) if each)
    if reply is None:
        return ShownPrompt(exchanges, text, failure=None if text else "it was not sent")
    if not reply.ok:
        return ShownPrompt(exchanges, failure=reply.failure, crashed=not reply.refused)
    return ShownPrompt(exchanges, reply.prompt_text or text, reply.prompt_token_ids, prompt_tokens(reply))


def prompt_tokens(reply: Reply) -> int | None:
    return len(reply.prompt_token_ids or ()) or reply.usage.prompt_tokens or None


def expected(arm: ArmView, key: str) -> Expected | None:
    """None without a reference, and where it rejects the ask."""
    note = arm.note(key)
    return msgspec.convert(note, Expected) if note and note["renderings"] else None
