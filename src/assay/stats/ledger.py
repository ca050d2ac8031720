"""Adds up the bets into one e-process.

An honest sampler ever lifts it past 1/alpha with probability at most alpha (Ville's inequality), so the test
may look after every reply and stop at will.
"""

import math
from collections import Counter

import numpy as np

from assay.stats import bets
from assay.stats.bets import Lean, Table
from assay.stats.learner import Learner
from assay.stats.repeats import RepeatedChoice
from assay.stats.sampler import Floats, Ints

_ON_REPEATS = 0.15  # of the purse
_STAKES = np.array([0.25, 0.55, 0.97])
# Faults that show in every token need no head start; these must be told from chance.
_WEIGHTS = {Lean.LEARNT: 4, Lean.HOT: 4, Lean.COLD: 4, Lean.NGRAM: 4, Lean.SIBLING: 6, Lean.TOP: 2}


def _log_mean(values: Floats, axis: int) -> Floats:
    result: Floats = np.logaddexp.reduce(values, axis) - math.log(values.shape[axis])
    return result


class Ledger:
    """`kinds` counts the kinds of request; a fault often shows in some kinds only."""

    def __init__(self, kinds: int, noise: float, with_sibling: bool) -> None:
        self.leans = [*bets.leans(with_sibling), Lean.LEARNT]
        self.tokens = 0
        self.choices: list[RepeatedChoice] = []
        self._learners = [Learner(noise) for _ in range(kinds)]
        self._log_wealth = np.zeros((kinds, len(self.leans), len(_STAKES)))
        self._information = np.zeros(len(self.leans) - 1)
        self._by_bet = np.zeros(len(self.leans))
        rows = Counter(self.leans)
        prior = np.array([_WEIGHTS.get(lean, 1) / rows[lean] for lean in self.leans])
        self._log_prior = np.log((1 - _ON_REPEATS) * prior / prior.sum())

    def settle(self, kind: int, table: Table, outcomes: Ints, features: Floats | None = None) -> Floats:
        """Pays out one reply, and returns each bet's gain on each token. The learner needs `features`."""
        gains = np.zeros((len(outcomes), len(self.leans)))
        gains[:, :-1] = table.gains[np.arange(len(outcomes)), :, outcomes]
        if features is not None:
            gains[:, -1] = self._learners[kind].gains(features, table.support.core, outcomes)
        self._log_wealth[kind] += np.log1p(gains[:, :, None] * _STAKES).sum(0)
        self._information += table.information
        self.tokens += len(outcomes)
        one_stake = _log_mean(self._log_wealth.sum(0), 1)
        kind_by_kind = (np.logaddexp(_log_mean(self._log_wealth, 2), 0) - math.log(2)).sum(0)
        self._by_bet = np.logaddexp(one_stake, kind_by_kind) - math.log(2)
        return gains

    @property
    def leading_bet(self) -> int:
        return int(self._by_bet.argmax())

    @property
    def log_evidence(self) -> float:
        fresh = np.logaddexp.reduce(self._by_bet + self._log_prior)
        return float(np.logaddexp(fresh, math.log(_ON_REPEATS) + self.repeated))

    @property
    def learnt(self) -> float:
        """The log evidence of the bet that learns."""
        return float(self._by_bet[-1])

    @property
    def repeated(self) -> float:
        """The log evidence of the repeated choices."""
        return sum(choice.log_evidence for choice in self.choices)

    @property
    def draws(self) -> int:
        return sum(choice.draws for choice in self.choices)

    # The released names of `repeated` and `choices`.
    drilled = repeated
    drills = property(lambda self: self.choices, lambda self, choices: setattr(self, "choices", choices))

    def by_lean(self) -> dict[Lean, float]:
        """The log evidence of the best bet on each lean, strongest first."""
        best = {Lean.REPEATED: self.repeated}
        for row in np.argsort(-self._by_bet):
            best.setdefault(self.leans[row], float(self._by_bet[row]))
        return dict(sorted(best.items(), key=lambda item: -item[1]))

    def best_kind(self) -> tuple[int, float]:
        """The kind of request on which some bet has won most, and that bet's log evidence there."""
        won = _log_mean(self._log_wealth, 2).max(1)
        return int(won.argmax()), float(won.max())

    def reach(self, lean: Lean, alpha: float) -> float:
        """The share of the way to a lean's alternative that would have been flagged about 9 times in 10."""
        row = self.leans.index(lean)
        needed = -math.log(alpha) - self._log_prior[row] + 1
        return (math.sqrt(2 * needed) + 1.28) / math.sqrt(max(self._information[row], 1e-12))
