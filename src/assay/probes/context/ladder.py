"""Retrieval at doubling lengths.

A weak model also misses facts in a long prompt, but it fades gradually. So the server is blamed for a miss
only when a prompt of almost the same length is always read right: at a cliff, or one token away.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed
from assay.oracles.known_answers import missed
from assay.probes.context.overflow import cause_of_miss, cutting_length, ran_out_of_room
from assay.probes.framework import Arm, ArmView, Observation, Session, controlled, send_controlled
from assay.probes.framework.control import was_retried
from assay.probes.framework.thinking import Mode
from assay.records import Ask, Reply, Request
from assay.traffic.documents import MOST_TOKENS_A_SENTENCE, notebook, six_digits

RUNG = "rung/"
_ANSWER_TOKENS = 32
_DEPTHS = (0.1, 0.35, 0.65, 0.95)
_SHORT_SENTENCES = (12, 36)
_FIRST_TOKENS = 1100  # a tenth past each power of two, where cliffs lie
_FULL_RUNGS_UP_TO = 5000  # tokens; longer prompts cost so much that half as many are sent
_LAST_STEP = 1.3  # The reach gets a rung of its own if it is this far past the last one.
_SEARCHES = 2  # A model that fades would call for one at every miss.
_TRIES_A_LENGTH = 3  # before a length counts as readable
_CLIFF_WIDTH = 1.04  # No model fades from always right to always wrong within so few more tokens.
_FEWEST_TOKENS_A_SENTENCE = 5  # Counts that grow by less are not of the prompt that was sent.
_QUESTION = "What is the door code? Reply with the number only."


@dataclass(frozen=True)
class Shape:
    sentences: int
    depth: float = 0.5
    padding: int = 0


@dataclass(frozen=True)
class Scale:
    """A prompt's tokens, as a line through the first replies' own counts."""

    fixed: float = 100
    each: float = MOST_TOKENS_A_SENTENCE
    measured: bool = False

    def sentences(self, tokens: float) -> int:
        return max(1, int((tokens - self.fixed) / self.each))

    def tokens(self, sentences: int) -> int:
        return round(self.fixed + self.each * sentences)


class Ladder:
    def __init__(self, session: Session[Any], arm: Arm, mode: Mode) -> None:
        self.session, self.arm, self.mode = session, arm, mode
        self.scale = Scale()
        self._searches = 0

    def request(self, key: str, shape: Shape, **tags: Any) -> Request:
        seed = self.session.seed(key)
        code = six_digits(seed)
        facts = {shape.depth: f"The door code is {code}."}
        serial = self.session.fresh(self.arm.name, key)
        canary = self.arm.server.canary
        text = notebook(serial, shape.sentences, facts, order=seed, padding=shape.padding, canary=canary)
        expected = self.scale.tokens(shape.sentences) if self.scale.measured else None
        tags |= {"codes": [code], "depth": shape.depth, "tokens": expected}
        ask = Ask.chat(text + _QUESTION, temperature=0)
        return self.arm.request(self.mode.fit(self.arm, ask, _ANSWER_TOKENS), tags=tags)

    async def ask(self, key: str, shape: Shape, **tags: Any) -> Reply:
        return await self.arm.send(key, self.request(key, shape, **tags))

    async def send(self, reach: int) -> None:
        """Stops where the model can no longer read, unless there is a baseline to hold it against."""
        shapes, replies = await self._first_rung()
        floor, lengths = None, _lengths(reach)
        while all(reply.ok for reply in replies):
            readable = await self._examine(shapes, replies, floor)
            if not lengths or not (readable or self.session.view.baseline):
                return
            floor, tokens = max(shape.sentences for shape in shapes), lengths.pop(0)
            shapes = self._shapes(tokens)
            replies = await self._rung(tokens, shapes)

    async def measure(self, reach: int) -> None:
        """One prompt of each length, for its count of tokens alone."""
        await self._first_rung()
        for tokens in _lengths(reach):
            await self._rung(tokens, self._shapes(tokens)[:1])

    async def _first_rung(self) -> tuple[list[Shape], list[Reply]]:
        shapes = [Shape(_SHORT_SENTENCES[i % 2], depth, i // 2 * 2) for i, depth in enumerate(_DEPTHS)]
        replies = await self._rung(0, shapes)
        self.scale = _scale(shapes, replies)
        return shapes, replies

    def _shapes(self, tokens: int) -> list[Shape]:
        """Four consecutive token counts, each with the fact at another depth."""
        sentences = self.scale.sentences(tokens)
        count = 12 if self.session.settings.thorough else 4 if tokens <= _FULL_RUNGS_UP_TO else 2
        turn = self.session.seed(tokens)
        return [Shape(sentences, _DEPTHS[(turn + i + i // 4) % 4], i % 4) for i in range(count)]

    async def _rung(self, tokens: int, shapes: list[Shape]) -> list[Reply]:
        return [await self.ask(f"{RUNG}{tokens}/{i}", shape, rung=tokens) for i, shape in enumerate(shapes)]

    async def _examine(self, shapes: list[Shape], replies: list[Reply], floor: int | None) -> bool:
        """Looks into the rung's misses. False once one of them has proved to be lasting."""
        readable = 2 * sum(not missed(reply) for reply in replies) > len(replies)
        for shape, reply in zip(shapes, replies, strict=True):
            if not missed(reply) or self._searches == _SEARCHES:
                continue
            if again := await self._first_miss(f"again/{reply.key}", shape):
                self._searches += 1
                readable = False
                await self._against(reply.key, shape, replace(shape, padding=shape.padding + 1))
                if floor and not _confirmed(self.arm.view):
                    await self._find_cliff(again, shape, floor)
            if _confirmed(self.arm.view):
                break
        return readable

    async def _first_miss(self, key: str, shape: Shape) -> str | None:
        for attempt in range(_TRIES_A_LENGTH):
            reply = await self.ask(f"{key}/{attempt}", shape)
            if reply.ok and missed(reply):
                return reply.key
        return None

    async def _find_cliff(self, key: str, shape: Shape, low: int) -> None:
        origin = key
        while shape.sentences > max(low + 1, low * _CLIFF_WIDTH):
            middle = replace(shape, sentences=(low + shape.sentences) // 2)
            if miss := await self._first_miss(f"{origin}/at{middle.sentences}", middle):
                key, shape = miss, middle
            else:
                low = middle.sentences
        # A step back from the very edge, where the fact may be half lost.
        await self._against(key, shape, replace(shape, sentences=round(low / _CLIFF_WIDTH**0.5)))

    async def _against(self, key: str, case: Shape, control: Shape) -> None:
        await send_controlled(
            self.arm,
            key,
            lambda attempt: self.request(f"{key}~{attempt}", case),
            lambda attempt: self.request(f"{key}~control{attempt}", control),
            missed,
        )


def _lengths(reach: int) -> list[int]:
    doubling = [tokens for step in range(12) if (tokens := _FIRST_TOKENS << step) <= reach]
    return [*doubling, reach] if reach > _LAST_STEP * max(doubling, default=500) else doubling


def _scale(shapes: list[Shape], replies: list[Reply]) -> Scale:
    short, long = (reply.usage.prompt_tokens or 0 for reply in replies[:2])
    each = (long - short) / (shapes[1].sentences - shapes[0].sentences)
    measured = short and each > _FEWEST_TOKENS_A_SENTENCE
    return Scale(short - each * shapes[0].sentences, each, True) if measured else Scale()


def _searched(arm: ArmView) -> Iterator[Observation]:
    """The misses that were held against a control, and were not cleared by it."""
    for case in arm.replies():
        if not was_retried(arm, case.key) or ran_out_of_room(arm, case):
            continue
        seen, control = controlled(arm, case.key, missed), arm.reply(f"{case.key}~control1")
        if seen.problem and control:
            where = f"right at {_length(control):,} prompt tokens and wrong at {_length(case):,}"
            wrong = _explained(f"{where}: {seen.problem}", case, cutting_length(arm))
            yield observed(case, wrong)._replace(exchanges=seen.exchanges)
        elif seen.undecided:
            yield seen


def _explained(problem: str, miss: Reply, cut_at: int | None) -> Wrong:
    cause = cause_of_miss(miss, cut_at)
    return Wrong(problem, "overran" if cause else "missed", cause)


def _confirmed(arm: ArmView) -> bool:
    return any(seen.problem for seen in _searched(arm))


def _length(reply: Reply) -> int:
    """In tokens; a guess from the text where the server counts none."""
    return reply.usage.prompt_tokens or len(reply.ask.text) // 4


def cases(arm: ArmView) -> list[Reply]:
    return [reply for reply in arm.replies(RUNG) if "~" not in reply.key]


def _outcome(arm: ArmView, reply: Reply, cut_at: int | None = None) -> Outcome:
    if reply.failure:
        return Skipped(reply.failure)
    if not (miss := missed(reply)):
        return RIGHT
    if ran_out_of_room(arm, reply):
        return Skipped("the window ended before the reply did")
    return _explained(f"at {_length(reply):,} tokens, {miss}", reply, cut_at)


def reading(arm: ArmView, cut: bool) -> tuple[int, int | None]:
    """The longest prompt up to which the model reads, and the length at which it no longer does."""
    longest, replies = 0, cases(arm)
    for tokens, group in groupby(replies, lambda reply: reply.tags["rung"]):
        rung = [reply for reply in group if not isinstance(_outcome(arm, reply), Skipped)]
        misses = [reply for reply in rung if missed(reply)]
        unexamined = cut and tokens == replies[-1].tags["rung"]
        lasting = any(was_retried(arm, reply.key) for reply in misses)
        if misses and (unexamined or lasting or 2 * len(misses) >= len(rung)):
            return longest, max(map(_length, misses))
        longest = max([longest, *map(_length, rung)])
    return longest, None


def retrieval(arm: ArmView) -> Iterator[Observation]:
    yield from _searched(arm)
    for reply in cases(arm):
        outcome = _outcome(arm, reply)
        seen = observed(reply, Skipped("the model slipped") if isinstance(outcome, Wrong) else outcome)
        yield seen._replace(key=f"{reply.key}/first") if seen.skipped else seen


def every_miss(arm: ArmView) -> Iterator[Observation]:
    cut_at = cutting_length(arm)
    return (observed(reply, _outcome(arm, reply, cut_at)) for reply in cases(arm) if reply.ok)
