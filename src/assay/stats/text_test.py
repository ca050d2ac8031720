"""A sequential test of whether two arms draw their replies from one distribution, from the text alone."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator

from assay.stats.text_bets import Clue, Forecaster, Memory, Words, log_payoff
from assay.stats.word_shares import WordShares

ROUND_PAIRS = 8
PLACES = 4  # of words whose shares are measured. The first alone would show only the prefill.
_WORD = re.compile(r"\w+|[^\w\s\ufffd]")  # Servers differ on spaces, and on a character that a limit cut.
_MOST_WORDS = 8

_HABITS = {Clue.USUAL_OPENING: 0.15, Clue.USUAL_WORDS: 0.1, Clue.SHAPE: 0.1}
_PRIORS = (
    _HABITS,  # another temperature, or a filter
    _HABITS | {Clue.FIRST_WORD: 0.3, Clue.OPENING: 0.4, Clue.WORD: 0.25},  # the same weights, rounded
    _HABITS | {Clue.FIRST_WORD: 0.8, Clue.OPENING: 1.2, Clue.WORD: 0.6},  # another model
)
_SURVEY_PAIRS = 3  # of each prompt, before any is favoured
_FAVOURITES, _EXPLORING_PAIRS = 3, 2


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text)[:_MOST_WORDS])


def word_at(words: Words, place: int) -> str:
    return words[place] if place < len(words) else ""


class TextTest:
    """It may be judged after any pair: equal arms are ever flagged with a chance of at most `alpha`."""

    def __init__(self, prompts: int, alpha: float) -> None:
        self.prompts, self.alpha = prompts, alpha
        self.places = [WordShares() for _ in range(PLACES)]
        self.asked = Counter[int]()
        self.log_evidence = 0.0  # the highest so far
        self._memory = Memory()
        self._forecasters = [Forecaster(prior) for prior in _PRIORS]
        self._log_wealth = [0.0] * len(_PRIORS)
        self._won = [0.0] * prompts

    @property
    def pairs(self) -> int:
        return self.places[0].pairs

    @property
    def widest_place(self) -> int:
        return max(range(PLACES), key=lambda place: self.places[place].estimate)

    def interval(self) -> tuple[float, float]:
        """Of the largest shift at any place. Only one end can be wrong about a margin, so each has all of
        alpha. The upper one is wrong only if it is at the place that truly shifts most.
        """
        low = max(shares.interval(self.alpha / PLACES)[0] for shares in self.places)
        return low, max(shares.interval(self.alpha)[1] for shares in self.places)

    @property
    def has_surveyed(self) -> bool:
        """Every prompt has had its first few pairs."""
        return self.pairs >= _SURVEY_PAIRS * self.prompts

    @property
    def flagged(self) -> bool:
        return self.log_evidence >= -math.log(self.alpha)

    def add(self, prompt: int, baseline: Words, candidate: Words) -> None:
        contrast = self._memory.contrast(prompt, baseline, candidate)
        odds = [forecaster.settle(contrast) for forecaster in self._forecasters]
        self._log_wealth = [
            wealth + log_payoff(one) for wealth, one in zip(self._log_wealth, odds, strict=True)
        ]
        self.log_evidence = max(self.log_evidence, _log_mean_exp(self._log_wealth))
        self._won[prompt] += odds[1]
        self.asked[prompt] += 1
        for place, shares in enumerate(self.places):
            shares.add(prompt, word_at(baseline, place), word_at(candidate, place))
        for reply in (baseline, candidate):
            self._memory.add(prompt, reply)

    def rounds(self, evenly: bool = False) -> Iterator[list[int]]:
        """The prompts of each round. Add its pairs before asking for the next."""
        rota = itertools.cycle(range(self.prompts))
        while True:
            if evenly or not self.has_surveyed:
                yield list(itertools.islice(rota, ROUND_PAIRS))
                continue
            best = sorted(range(self.prompts), key=self._promise, reverse=True)[:_FAVOURITES]
            favoured = itertools.islice(itertools.cycle(best), ROUND_PAIRS - _EXPLORING_PAIRS)
            yield [*favoured, *itertools.islice(rota, _EXPLORING_PAIRS)]

    def _promise(self, prompt: int) -> float:
        return self._won[prompt] / (self.asked[prompt] + 10)


def _log_mean_exp(values: list[float]) -> float:
    most = max(values)
    return most + math.log(sum(math.exp(value - most) for value in values) / len(values))
