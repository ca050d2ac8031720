"""Writes open questions, whose replies show which model gave them. No answer need be known."""

from dataclasses import dataclass
from typing import Any, Self

from assay.asks import BASE_MODEL
from assay.client.requests import Requests
from assay.probes.framework import Arm, Session
from assay.probes.framework.ranking import logprobs_to_ask
from assay.probes.framework.thinking import Mode, quiet_mode
from assay.records import Api, Ask, Reply
from assay.scenarios import heading
from assay.traffic.load import Filler

MAY_REPEAT = {"may_repeat": True}  # An adapter that was trained for another task may loop on these.
_PREFIX_TOKENS = 160  # more than one cache block on most servers
_REPLY_TOKENS = 12
_QUESTIONS = ("Invent a story from these words.", "Which of these words do you like best, and why?")


def called(adapter: str) -> str:
    return "the base model" if adapter == BASE_MODEL else f"the adapter {adapter}"


@dataclass(frozen=True)
class Asker:
    session: Session[Any]
    arm: Arm
    mode: Mode
    logprobs: int | None
    chat: Requests  # for references, since the chat API is the likeliest to rank tokens and skip the cache
    chat_logprobs: int | None
    filler: Filler

    @classmethod
    async def of(cls, session: Session[Any], arm: Arm) -> Self:
        chat = arm if arm.server.api is Api.CHAT else arm.on(Api.CHAT)
        logprobs, chat_logprobs = await logprobs_to_ask(arm), await logprobs_to_ask(arm, chat)
        return cls(
            session, arm, await quiet_mode(arm), logprobs, chat, chat_logprobs, Filler(arm.server.canary)
        )

    def ask(self, prefix: str, adapter: str, ending: int = 0) -> Ask:
        """The asks of one `prefix` differ only in their `ending`, and no other ask begins as they do."""
        fresh, filler = self.session.fresh(self.arm.name, prefix), self.filler
        question = filler.text(ending, 6) if filler.canary else f"\n\n{_QUESTIONS[ending % len(_QUESTIONS)]}"
        text = f"{heading(fresh)}Words:{filler.text(fresh, _PREFIX_TOKENS)}{question}"
        ask = Ask.chat(text, adapter=adapter, temperature=0, logprobs=self.logprobs, stream=False)
        # Thoughts show the model as well as an answer does, so they need no room to end.
        return self.mode.fit(self.arm, ask.but(max_tokens=_REPLY_TOKENS), _REPLY_TOKENS)

    async def send_alone(self, key: str, ask: Ask) -> Reply:
        """By the run's API, and past the cache if that allows it."""
        return await self.arm.ask(key, self.arm.alone(ask, self._salt(key)), tags=MAY_REPEAT)

    async def send_reference(self, key: str, ask: Ask) -> Reply:
        ask = self.chat.alone(ask.but(logprobs=self.chat_logprobs), self._salt(key))
        return await self.arm.send(key, self.chat.request(ask, tags=MAY_REPEAT))

    def _salt(self, key: str) -> str:
        return str(self.session.fresh("salt", key))
