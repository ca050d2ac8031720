"""Two arms' largest gap in the share of any one word at one place, averaged over the prompts.

Both ends of its interval hold at every sample size at once, and however the prompts were chosen.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

# Two indicators differ with a variance of at most a half. The second figure is the variance, summed over
# the pairs, about ten to twenty times which the interval is at its best.
_VARIANCE_A_PAIR, _TUNING_VARIANCE = 0.5, 25.0


class Gap(NamedTuple):
    prompt: int
    word: str
    baseline: int  # replies that have it
    candidate: int
    pairs: int


class WordShares:
    def __init__(self) -> None:
        self.pairs = 0
        self._counts: dict[int, tuple[Counter[str], Counter[str]]] = defaultdict(
            lambda: (Counter(), Counter())
        )
        self._leaders: dict[int, tuple[str, int]] = {}  # the word with the largest gap, and that gap
        self._foreseen = 0

    def add(self, prompt: int, baseline: str, candidate: str) -> None:
        word, gap = self._leaders.get(prompt, ("", 0))
        if gap:
            self._foreseen += (1 if gap > 0 else -1) * ((candidate == word) - (baseline == word))
        theirs, ours = self._counts[prompt]
        theirs[baseline] += 1
        ours[candidate] += 1
        self.pairs += 1
        rivals = (*theirs, *ours) if word in (baseline, candidate) else (word, baseline, candidate)
        leader = max(rivals, key=lambda rival: abs(ours[rival] - theirs[rival]))
        self._leaders[prompt] = leader, ours[leader] - theirs[leader]

    @property
    def estimate(self) -> float:
        """Each pair is measured by the word that led before it, so this errs low, and is 0 for equal arms."""
        return min(max(self._foreseen / self.pairs, 0.0), self._observed)

    @property
    def _observed(self) -> float:
        return sum(abs(gap) for _, gap in self._leaders.values()) / self.pairs

    def interval(self, alpha: float) -> tuple[float, float]:
        """The word that truly differs most shows no more than the largest gap seen, so no word needs its own
        share of `alpha`. The radius is Robbins's normal mixture (Howard et al., "Time-uniform, nonparametric,
        nonasymptotic confidence sequences", 2021), and each end fails with a chance of at most `alpha`.
        """
        variance = _VARIANCE_A_PAIR * self.pairs + _TUNING_VARIANCE
        radius = math.sqrt(variance * math.log(variance / _TUNING_VARIANCE / alpha**2)) / self.pairs
        return max(self.estimate - radius, 0.0), min(self._observed + radius, 1.0)

    def starkest(self) -> Gap:
        """The gap that chance explains least."""
        gaps = (
            Gap(prompt, word, theirs[word], ours[word], theirs.total())
            for prompt, (theirs, ours) in self._counts.items()
            for word in theirs | ours
        )
        return max(gaps, key=lambda gap: (gap.candidate - gap.baseline) ** 2 / (gap.candidate + gap.baseline))

    def repeat_rates(self) -> tuple[float, float] | None:
        """How often two replies of the baseline to one prompt agree here, and two of the candidate."""
        sizes = [theirs.total() for theirs, _ in self._counts.values()]
        if not (couples := sum(size * (size - 1) for size in sizes)):
            return None
        theirs, ours = (
            sum(count * (count - 1) for both in self._counts.values() for count in both[arm].values())
            for arm in (0, 1)
        )
        return theirs / couples, ours / couples
