"""How large a sampler's fault is: how often some sort of token came, beside how often it should have.

Each sort is named before its token is looked at, so its count has an anytime-valid interval. The one to show
is picked afterwards, so all the sorts share the 5% that the interval may miss.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.stats.bets import STRAY_RATE, Lean
from assay.stats.learner import Learner
from assay.stats.proportions import Effect
from assay.stats.repeats import RepeatedChoice
from assay.stats.sampler import Flags, Floats, Ints, Sampler, Scores, Support, nominal
from assay.stats.verifiers import NGRAM_RULES, ngram_guesses

_MISS_RATE = 0.05
_OPEN = 0.05  # A chance within this of 0 or 1 has little room to move, and would only dilute a share.
_UNLIKELY = 0.05


@dataclass(slots=True)
class _Tally:
    what: str
    hits: int = 0
    trials: int = 0
    due: float = 0.0

    def add(self, hits: Flags, chances: Floats) -> None:
        self.hits += int(hits.sum())
        self.trials += len(hits)
        self.due += float(chances.sum())

    def add_open(self, marked: Flags, core: Floats, outcomes: Ints) -> None:
        """`marked` is the sort's outcomes at each position. As in the bets, a filter's edge is left out."""
        rows, chances = np.arange(len(outcomes)), (core * marked).sum(1)
        counted = (core[rows, outcomes] > 0) & (chances > _OPEN) & (chances < 1 - _OPEN)
        self.add(marked[rows, outcomes][counted], chances[counted])

    def add_barred(self, barred: Flags, outcomes: Ints) -> None:
        hits = barred[np.arange(len(outcomes)), outcomes][barred.any(1)]
        self.add(hits, np.zeros(len(hits)))

    @property
    def surprise(self) -> float:
        """The log likelihood ratio of the observed share against the expected one."""
        due = max(self.due, STRAY_RATE * self.trials)
        cells = ((self.hits, due), (self.trials - self.hits, self.trials - due))
        return sum(came * math.log(came / expected) for came, expected in cells if came)


class Tallies:
    def __init__(self, noise: float) -> None:
        self._learners: dict[int, Learner] = defaultdict(lambda: Learner(noise))
        self._likelihood = [
            _Tally("the model's best token"),
            _Tally(f"tokens with a chance under {_UNLIKELY:.0%} each"),
        ]
        self._barred = [
            _Tally(f"tokens that {name} should remove") for name in ("top-k", "top-p", "a filter")
        ]
        self._lookup = [_Tally("the token that prompt lookup would propose") for _ in NGRAM_RULES]
        self._sibling = [_Tally("the sibling's best token"), _Tally("tokens that the sibling likes better")]
        self._learnt = _Tally("tokens that fit the server's earlier habits")
        self._repeated = _Tally("the token that was already in excess at a repeated choice")

    def add_reply(
        self, scores: Scores, sampler: Sampler, allowed: Support, text: Sequence[int], sibling: Scores | None
    ) -> None:
        """`text` is the prompt and the reply, whose last tokens are the scored positions."""
        core, outcomes = allowed.core, scores.outcomes(np.array(text[-len(scores.ids) :]))
        # The tail holds many tokens, each of them less likely than any that is listed.
        unlikely = _with_tail(core[:, :-1] < _UNLIKELY, True)
        sorts = [*zip(self._likelihood, [_only(scores, scores.ids[:, 0]), unlikely], strict=True)]
        guesses = [_only(scores, guess) for guess in ngram_guesses(text, len(outcomes))]
        sorts += zip(self._lookup, guesses, strict=True)
        if sibling is not None:
            theirs = sibling.aligned(nominal(sibling, sampler), scores.ids, 0.0)
            liked = _with_tail(theirs > nominal(scores, sampler)[:, :-1], False)
            sorts += zip(self._sibling, [_only(scores, sibling.ids[:, 0]), liked], strict=True)
        for tally, marked in sorts:
            tally.add_open(marked, core, outcomes)
        filters = (allowed.past_top_k, allowed.past_top_p, allowed.barred)
        for tally, barred in zip(self._barred, filters, strict=True):
            tally.add_barred(barred, outcomes)

    def add_habits(self, kind: int, features: Floats, core: Floats, outcomes: Ints) -> None:
        self._learnt.add_open(self._learners[kind].offers(features, core, outcomes) > 0, core, outcomes)

    def add_draw(self, choice: RepeatedChoice, outcomes: list[int]) -> None:
        """Call it before `choice` settles the draw."""
        excess = choice.counts - choice.counts.sum() * choice.core[: len(choice.counts)]
        if outcomes and excess.max() > 0:
            marked = np.arange(len(choice.core)) == excess.argmax()
            self._repeated.add_open(marked[None], choice.core[None], np.array(outcomes))

    def effect(self, lean: Lean) -> Effect | None:
        """The most telling count among those that measure `lean`. None if none of them had a trial."""
        groups = self._groups()
        candidates = [
            (tally, _MISS_RATE / len(groups) / len(tallies))
            for tallies, leans in groups
            for tally in tallies
            if lean in leans and tally.trials
        ]
        if not candidates:
            return None
        tally, alpha = max(candidates, key=lambda candidate: candidate[0].surprise)
        return Effect.counted(tally.what, tally.hits, tally.trials, tally.due / tally.trials, 1 - alpha)

    def _groups(self) -> list[tuple[list[_Tally], tuple[Lean, ...]]]:
        return [
            (self._likelihood, (Lean.HOT, Lean.COLD, Lean.TOP, Lean.OFF_TOP)),
            (self._barred, (Lean.FILTER, Lean.STRAY, Lean.HOT)),
            (self._lookup, (Lean.NGRAM,)),
            (self._sibling, (Lean.SIBLING, Lean.OFF_SIBLING)),
            ([self._learnt], (Lean.LEARNT,)),
            ([self._repeated], (Lean.REPEATED,)),
        ]


def _with_tail(listed: Flags, tail: bool) -> Flags:
    return np.column_stack([listed, np.full(len(listed), tail)])


def _only(scores: Scores, tokens: Ints) -> Flags:
    return _with_tail(scores.ids == tokens[:, None], False)
