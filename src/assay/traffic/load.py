"""The traffic of a load: numbered sessions, each a small scenario that can be written again at any time."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

from assay.canary import words
from assay.scenarios import Scenario, Step

TASK = "task"  # a tag: the kind of question, since a model may be able to answer one kind and not another
_POOL_WORDS = 60_000
_WORDS_A_SENTENCE = 12
_COMMON = """
river stone market winter garden harbour bridge window road village morning evening field forest island
letter table horse boat tower valley mill farmer baker sailor teacher doctor painter driver quiet green heavy
narrow bright cold warm tall water house world school food land earth light country night paper white small
"""
COMMON_WORDS = tuple(_COMMON.split())


@cache
def _pool(canary: bool) -> tuple[str, list[int]]:
    """Words, and where each starts."""
    rng = random.Random(0)
    if canary:
        text = words.random_prompt(rng, _POOL_WORDS)
    else:
        sentences = range(_POOL_WORDS // _WORDS_A_SENTENCE)
        text = "".join(f" {' '.join(rng.choices(COMMON_WORDS, k=_WORDS_A_SENTENCE))}." for _ in sentences)
    return text, [*(at for at, character in enumerate(text) if character == " "), len(text)]


class Filler:
    """Text that asks for nothing. Cutting it from a pool costs almost no time, however long it is."""

    def __init__(self, canary: bool, tokens_a_word: float = 1.0) -> None:
        self.canary, self._tokens_a_word = canary, tokens_a_word

    def text(self, choice: int, tokens: int) -> str:
        """It begins with a space. For one `choice`, a shorter text is the start of a longer one."""
        text, starts = _pool(self.canary)
        first, wanted, pieces = choice % _POOL_WORDS, round(tokens / self._tokens_a_word), []
        while wanted > 0:
            last = min(first + wanted, _POOL_WORDS)
            pieces.append(text[starts[first] : starts[last]])
            first, wanted = 0, wanted - (last - first)
        return "".join(pieces)


def number_from(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def counting(first: int, numbers: int) -> tuple[str, str]:
    """A request for a count, and its answer."""
    last = first + numbers - 1
    asked = f"Count from {first} to {last}, with commas between the numbers, and write nothing else."
    return asked, ", ".join(map(str, range(first, last + 1)))


class Traffic(ABC):
    """A step's id is its number in the whole load. Its history is written ahead, so all arms get the same."""

    sessions: int | None = None  # None if there is no end to them
    most_turns = 1  # of one session
    has_answers = False  # its steps `expect` something, but for cancelled ones and open questions

    def __init__(self, seed: int) -> None:
        self.seed = seed

    @abstractmethod
    def session(self, index: int) -> Scenario:
        """Its first steps make a scenario too."""

    def turns(self, index: int) -> int:
        return self.most_turns

    def session_of(self, number: int) -> int:
        return number // self.most_turns

    def starts_at_s(self, index: int) -> float:
        return 0.0

    def written(self, step: Step) -> Step:
        """The step as it is sent. Traffic with very long prompts writes them only now."""
        return step

    def step(self, number: int) -> Step:
        steps: Sequence[Step] = self.session(self.session_of(number)).steps
        return self.written(next(step for step in steps if step.id == str(number)))

    def leaked(self, step: Step, text: str) -> int | None:
        """The other session whose marker a reply to `step` holds."""
        return None
