"""Bets on which of two replies to one prompt is the candidate's.

If both arms draw from one distribution, either order is as likely, so any forecast that was made without
knowing the order is a fair bet (Shekhar and Ramdas, "Nonparametric two-sample testing by betting", 2023).
The forecasts here are logistic regressions on the replies' words, learnt from the pairs before.
"""

import math
from collections import Counter
from collections.abc import Hashable
from enum import StrEnum

Words = tuple[str, ...]


class Clue(StrEnum):
    """What may give an arm away."""

    USUAL_OPENING = "usual-opening"  # how often the reply's first words have come before
    USUAL_WORDS = "usual-words"  # the same of its later words, after any prompt
    SHAPE = "shape"  # counts of kinds of words
    WORD = "word"  # one word, anywhere, after any prompt
    FIRST_WORD = "first-word"  # one first word, after any prompt
    OPENING = "opening"  # the first word or two, after one prompt


Features = dict[tuple[Clue, Hashable], float]
_OPENING_WORDS = 2
_MOST_LOG_ODDS = 3.0  # so that no one pair costs more than a factor of ten


class Memory:
    """What both arms have said so far, not told apart."""

    def __init__(self) -> None:
        self._openings = Counter[tuple[int, Words]]()
        self._words = Counter[str]()
        self._replies = 0

    def add(self, prompt: int, reply: Words) -> None:
        self._openings.update((prompt, reply[:length]) for length in range(1, len(reply) + 1))
        self._words.update(reply)
        self._replies += 1

    def features(self, prompt: int, reply: Words) -> Features:
        counts = [self._openings[prompt, reply[:length]] for length in range(1, len(reply) + 1)]
        found: Features = {
            (Clue.USUAL_OPENING, "first"): sum(map(math.log1p, counts[:1])),
            (Clue.USUAL_OPENING, "later"): sum(map(math.log1p, counts[1:])),
            (Clue.USUAL_WORDS, ""): sum(math.log1p(self._words[word]) for word in reply[1:]) / 3,
            (Clue.SHAPE, "new"): sum(not self._words[word] for word in reply),
            (Clue.SHAPE, "marks"): sum(not word.isalnum() for word in reply),
            (Clue.SHAPE, "words"): len(reply),
            (Clue.FIRST_WORD, reply[:1]): 1,
        }
        found |= {(Clue.WORD, word): 1 for word in reply[1:]}
        found |= {(Clue.OPENING, (prompt, reply[: n + 1])): 1 for n in range(_OPENING_WORDS)}
        return found

    def contrast(self, prompt: int, baseline: Words, candidate: Words) -> Features:
        """Swapping the two replies changes only its sign, which is what makes the bets fair."""
        found = self.features(prompt, candidate)
        for name, value in self.features(prompt, baseline).items():
            found[name] = found.get(name, 0) - value
        return {name: value for name, value in found.items() if value}


class Forecaster:
    """Keeps an independent normal belief about each weight, and updates it by one Newton step a pair."""

    def __init__(self, prior: dict[Clue, float]) -> None:
        """`prior` is the standard deviation of the weights of each kind of clue."""
        self._prior = {clue: deviation**2 for clue, deviation in prior.items()}
        self.weights: Features = {}
        self._variances: Features = {}

    def settle(self, contrast: Features) -> float:
        """The log odds that it gave to the true order. Only then does it learn that order."""
        weights, variances = self.weights, self._variances
        terms = [
            (name, value, variances.get(name) or self._prior[name[0]])
            for name, value in contrast.items()
            if name[0] in self._prior
        ]
        mean = sum(weights.get(name, 0.0) * value for name, value, _ in terms)
        doubt = sum(variance * value**2 for _, value, variance in terms)
        log_odds = max(-_MOST_LOG_ODDS, min(_MOST_LOG_ODDS, mean / math.sqrt(1 + math.pi * doubt / 8)))
        chance = 1 / (1 + math.exp(-log_odds))
        curvature = chance * (1 - chance)
        damping = 1 + doubt * curvature
        for name, value, variance in terms:
            weights[name] = weights.get(name, 0.0) + variance * value * (1 - chance) / damping
            variances[name] = variance * (1 - variance * value**2 * curvature / damping)
        return log_odds


def log_payoff(log_odds: float) -> float:
    """Twice the chance that was given to the true order, so its mean is 1 if the orders are even."""
    return math.log(2 / (1 + math.exp(-log_odds)))
