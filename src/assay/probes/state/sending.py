"""Brings each circumstance about."""

import random
from dataclasses import dataclass
from typing import Any

from assay.canary import words
from assay.probes.framework import Arm, Session, cold_scores
from assay.probes.state.circumstances import HITS, ROWS, Case, Circumstance, window
from assay.records import Ask, Kind
from assay.traffic.corpus import passage
from assay.traffic.player import each

_TEXT_TOKENS, _CHARACTERS_A_TOKEN = 3000, 3
_FRESH_TOKENS = 8  # random ones, which make a prompt new to the cache
_MOST_DISPLACING_PROMPTS, _DISPLACING_TOKENS = 16, 24
_MOST_FILLED_TOKENS = 70_000  # A larger cache takes too long to fill.
_QUOTED_TOKENS = 15  # Prompt lookup wants a match of up to 12 by default, on llama.cpp.
_MOST_GUESSES = 4  # at a reply's first token


def reply_fields(arm: Arm) -> dict[str, Any]:
    """A canary would end many a reply within its first tokens."""
    return {"ignore_eos": True} if arm.server.canary and arm.accepts("ignore_eos") else {}


async def text_tokens(arm: Arm) -> list[int] | None:
    """What prompts are cut from."""
    tokens = min(_TEXT_TOKENS, window(arm.view) // 2)
    text = passage("prose", 0, tokens * _CHARACTERS_A_TOKEN)
    if arm.server.canary:
        text = words.random_prompt(random.Random(0), tokens)
        if not cold_scores.sample_tokens(arm.view):
            return words.ids_of(text)
    reply = await arm.send("text", arm.dialect.scoring.tokenize(arm, text))
    return arm.dialect.scoring.tokenized(reply) if reply.ok else None


@dataclass(frozen=True, slots=True)
class Sender:
    session: Session[Any]
    arm: Arm
    text: list[int]

    @property
    def takes_ids(self) -> bool:
        """Otherwise it serves a canary, whose words are its ids, and it is sent chats."""
        return bool(cold_scores.sample_tokens(self.arm.view))

    async def send_counted(self, case: Case) -> None:
        """Also reads the counters around a case that passes only if they show a hit or a rejection."""
        cold = self.arm.view.reply(case._replace(circumstance=Circumstance.COLD).reply_keys[0])
        hits_are_told = cold is not None and self.arm.dialect.cached_tokens(cold) is not None
        drafts = case.circumstance is Circumstance.REJECTED_DRAFT
        if not drafts and (case.circumstance not in HITS or hits_are_told):
            await self.send(case)
            return
        before, after = case.counter_keys
        await self.arm.read_counters(before)
        await self.send(case)
        await self.arm.read_counters(after)

    async def send(self, case: Case) -> None:
        """A hit needs the cold case of its group to have been sent just before."""
        prompts = await self._prompts(case)
        rows = list(zip(case.reply_keys, prompts, strict=False))

        async def generate(row: tuple[str, list[int]]) -> None:
            await self._generate(*row, case.reply_tokens, case.circumstance is Circumstance.REJECTED_DRAFT)

        await each(rows, generate, ROWS if case.circumstance is Circumstance.BATCH else 1)

    async def _generate(self, key: str, prompt: list[int], tokens: int, uncached: bool = False) -> None:
        fields = reply_fields(self.arm)
        if self.takes_ids:
            send = cold_scores.generate_uncached if uncached else cold_scores.generate
            await send(self.arm, key, prompt, tokens, **fields)
        else:
            ask = Ask.chat(words.text_of(prompt), temperature=0, max_tokens=tokens, stream=False, **fields)
            await self.arm.ask(key, ask, Kind.CAPPED)

    def _sent(self, key: str) -> tuple[list[int], list[int]] | None:
        """A prompt as it was given to `_generate`, and its reply."""
        if generated := cold_scores.generated(self.arm.view, key):
            return generated.prompt, generated.tokens
        reply = self.arm.view.reply(key)
        prompt = words.ids_of(reply.ask.text) if reply and reply.ok else None
        return (prompt, words.ids_of(reply.text) or []) if reply and prompt else None

    async def _prompts(self, case: Case) -> list[list[int]]:
        if case.circumstance is Circumstance.REJECTED_DRAFT:
            return [await self._misleading(case)]
        if case.circumstance not in HITS:
            lengths = (case.depth - row * case.depth // ROWS for row in range(ROWS))
            return [self._fresh(key, length) for key, length in zip(case.reply_keys, lengths, strict=False)]
        cold = self._sent(case.control.reply_keys[0])
        if cold is None:
            return []
        prompt, reply = cold
        if case.circumstance is Circumstance.REPLY_HIT:
            return [prompt + reply + self._fresh(case.key, _FRESH_TOKENS)[1:]]
        if case.circumstance is Circumstance.PARTIAL_HIT:
            shared = case.depth * 3 // 4
            return [prompt[:shared] + self._fresh(case.key, case.depth - shared + 1)[1:]]
        if case.circumstance is Circumstance.EVICTED:
            await self._displace(case)
        return [prompt]

    async def _misleading(self, case: Case) -> list[int]:
        """A prompt that quotes its own end and its reply's first token, and then goes on otherwise.

        Prompt lookup drafts what follows the quote, and that is rejected. A draft model needs no such help.
        """
        prompt, guess_at = self._fresh(case.key, case.depth), _FRESH_TOKENS + _QUOTED_TOKENS
        prompt[_FRESH_TOKENS:guess_at] = prompt[-_QUOTED_TOKENS:]
        for number in range(_MOST_GUESSES):  # Quoting the token may change it.
            key = f"{case.key}/guess/{number}"
            await self._generate(key, prompt, 1, uncached=True)
            sent = self._sent(key)
            if not sent or sent[1][:1] in ([], [prompt[guess_at]]):
                break
            prompt = [*prompt[:guess_at], sent[1][0], *prompt[guess_at + 1 :]]
        return prompt

    async def _displace(self, case: Case) -> None:
        """Takes every slot, which sends a prompt to a slower tier. Fills the cache if that is cheap."""
        server = self.arm.server
        prompts, length = min(server.slots or ROWS, _MOST_DISPLACING_PROMPTS), _DISPLACING_TOKENS
        capacity = server.kv_capacity_tokens or 0
        if (server.canary or self.arm.settings.thorough) and 0 < capacity <= _MOST_FILLED_TOKENS:
            prompts, length = max(prompts, capacity // case.depth + 1), case.depth
        for number in range(prompts):
            key = f"{case.key}/displacing/{number}"
            await self._generate(key, self._fresh(key, length), 1)

    def _fresh(self, key: str, length: int) -> list[int]:
        """It keeps the text's first token, which is the model's start token if it has one."""
        rng, rest = random.Random(self.session.fresh(self.arm.name, key)), self.text[1:]
        start = rng.randrange(len(rest))
        running = (rest[(start + at) % len(rest)] for at in range(length))
        return [self.text[0], *rng.choices(rest, k=_FRESH_TOKENS), *running][:length]
