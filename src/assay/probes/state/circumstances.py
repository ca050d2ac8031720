"""Brings about each circumstance in which a reply is generated."""

import random
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from assay.canary import words
from assay.probes.framework import Arm, ArmView, Session, cold_scores
from assay.traffic.corpus import passage
from assay.traffic.player import each

_REPLY_TOKENS, _LONG_REPLY_TOKENS = 16, 192
_DEPTHS = (200, 1200, 4500, 17_000)  # Each but the first lies just past a usual size of chunk or window.
_ROOM_TOKENS = 64  # of the window, for a reply and what is added to it
_USUAL_WINDOW_TOKENS = 2048  # of a server that does not state its own
_TEXT_TOKENS, _CHARACTERS_A_TOKEN = 3000, 3
_FRESH_TOKENS = 8  # random ones, which make a prompt new to the cache
_ROWS = 4  # of a batch
_MOST_DISPLACING_PROMPTS, _DISPLACING_TOKENS = 16, 24
_MOST_FILLED_TOKENS = 70_000  # A larger cache takes too long to fill.


class Circumstance(StrEnum):
    COLD = "cold"
    REPLY_HIT = "reply-hit"
    PROMPT_HIT = "prompt-hit"
    PARTIAL_HIT = "partial-hit"
    EVICTED = "evicted"
    BATCH = "batch"
    LONG = "long"
    ALONE = "alone"  # the control of BATCH: as many prompts, one at a time


HITS = (Circumstance.REPLY_HIT, Circumstance.PROMPT_HIT, Circumstance.PARTIAL_HIT, Circumstance.EVICTED)
CONTROL_OF = dict.fromkeys(HITS, Circumstance.COLD) | {Circumstance.BATCH: Circumstance.ALONE}


class Case(NamedTuple):
    """Cases of one group share a prompt, and its cold reply fills the cache for the others."""

    group: str
    depth: int  # tokens of prompt
    circumstance: Circumstance

    @property
    def key(self) -> str:
        return f"{self.group}/{self.depth}/{self.circumstance}"

    @property
    def reply_keys(self) -> list[str]:
        rows = _ROWS if self.circumstance in (Circumstance.BATCH, Circumstance.ALONE) else 1
        return [f"{self.key}/{row}" for row in range(rows)]

    @property
    def control(self) -> "Case":
        return self._replace(circumstance=CONTROL_OF[self.circumstance])


def plan(arm: ArmView) -> list[list[Case]]:
    """Groups of cases, the cheapest first. A canary costs so little that it gets more, and deeper."""
    extent = arm.server.canary + arm.settings.thorough
    fitting = (min(depth, _window(arm) - _ROOM_TOKENS) for depth in _DEPTHS[: 2 + extent])
    depths = sorted(depth for depth in set(fitting) if depth > _ROWS * _FRESH_TOKENS)
    groups = []
    for number in range(1 + extent):
        for place, depth in enumerate(depths[: len(depths) - number]):
            wanted = [Circumstance.COLD, *HITS[: len(HITS) if place <= extent else 2]]
            groups.append([Case(str(number), depth, circumstance) for circumstance in wanted])
            if place <= min(extent, 1) and arm.server.slots != 1:
                groups.append([Case(str(number), depth, Circumstance.BATCH)])
            if place == 0 and depth + _LONG_REPLY_TOKENS < _window(arm):
                groups.append([Case(str(number), depth, Circumstance.LONG)])
    return groups


def _window(arm: ArmView) -> int:
    return arm.server.context_tokens or _USUAL_WINDOW_TOKENS


def reply_tokens(case: Case) -> int:
    return _LONG_REPLY_TOKENS if case.circumstance is Circumstance.LONG else _REPLY_TOKENS


def reply_fields(arm: Arm) -> dict[str, Any]:
    """A canary would end many a reply within its first tokens."""
    return {"ignore_eos": True} if arm.server.canary and arm.accepts("ignore_eos") else {}


async def text_tokens(arm: Arm) -> list[int] | None:
    """What prompts are cut from."""
    tokens = min(_TEXT_TOKENS, _window(arm.view) // 2)
    text = passage("prose", 0, tokens * _CHARACTERS_A_TOKEN)
    if arm.server.canary:
        text = words.random_prompt(random.Random(0), tokens)
    reply = await arm.send("text", arm.dialect.scoring.tokenize(arm, text))
    return arm.dialect.scoring.tokenized(reply) if reply.ok else None


@dataclass(frozen=True, slots=True)
class Sender:
    session: Session[Any]
    arm: Arm
    text: list[int]

    async def send(self, case: Case) -> None:
        """A hit needs the cold case of its group to have been sent just before."""
        prompts = await self._prompts(case)
        rows = list(zip(case.reply_keys, prompts, strict=False))

        async def generate(row: tuple[str, list[int]]) -> None:
            await cold_scores.generate(self.arm, *row, reply_tokens(case), **reply_fields(self.arm))

        await each(rows, generate, _ROWS if case.circumstance is Circumstance.BATCH else 1)

    async def _prompts(self, case: Case) -> list[list[int]]:
        if case.circumstance not in HITS:
            lengths = (case.depth - row * case.depth // _ROWS for row in range(_ROWS))
            return [self._fresh(key, length) for key, length in zip(case.reply_keys, lengths, strict=False)]
        cold = cold_scores.generated(self.arm.view, case.control.reply_keys[0])
        if cold is None:
            return []
        if case.circumstance is Circumstance.REPLY_HIT:
            return [cold.prompt + cold.tokens + self._fresh(case.key, _FRESH_TOKENS)[1:]]
        if case.circumstance is Circumstance.PARTIAL_HIT:
            shared = case.depth * 3 // 4
            return [cold.prompt[:shared] + self._fresh(case.key, case.depth - shared + 1)[1:]]
        if case.circumstance is Circumstance.EVICTED:
            await self._displace(case)
        return [cold.prompt]

    async def _displace(self, case: Case) -> None:
        """Takes every slot, which sends a prompt to a slower tier. Fills the cache if that is cheap."""
        server = self.arm.server
        prompts, length = min(server.slots or _ROWS, _MOST_DISPLACING_PROMPTS), _DISPLACING_TOKENS
        capacity = server.kv_capacity_tokens or 0
        if (server.canary or self.arm.settings.thorough) and 0 < capacity <= _MOST_FILLED_TOKENS:
            prompts, length = max(prompts, capacity // case.depth + 1), case.depth
        for number in range(prompts):
            key = f"{case.key}/displacing/{number}"
            await cold_scores.generate(self.arm, key, self._fresh(key, length), 1)

    def _fresh(self, key: str, length: int) -> list[int]:
        """It keeps the text's first token, which is the model's start token if it has one."""
        rng, rest = random.Random(self.session.fresh(self.arm.name, key)), self.text[1:]
        start = rng.randrange(len(rest))
        running = (rest[(start + at) % len(rest)] for at in range(length))
        return [self.text[0], *rng.choices(rest, k=_FRESH_TOKENS), *running][:length]
