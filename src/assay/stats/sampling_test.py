"""One sequential test of a sampler, from token ids and a reference's scores of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay.stats import bets, learner, repeats
from assay.stats.bets import Lean
from assay.stats.effects import Tallies
from assay.stats.ledger import Ledger
from assay.stats.sampler import Floats, Ints, Sampler, Scores, support, tempered

_STRAYS = 2  # barred tokens that say nothing of which filter let them through
_IGNORED_SHARE = 1 / 3  # of the barred tokens that would come with no filter at all


class Place(NamedTuple):
    reply: int  # in the order that they were added
    at: int


class Excess(NamedTuple):
    """The token that came most in excess at a repeated choice."""

    token: int
    came: int
    draws: int
    due: float


class _Settled(NamedTuple):
    scores: Scores
    tokens: Ints
    gains: Floats  # of each bet on each token


@dataclass(slots=True)
class Barred:
    """Tokens that one filter should have removed: how many came, and how many would without the filter."""

    seen: int = 0
    unfiltered: float = 0.0

    @property
    def is_ignored(self) -> bool:
        return self.seen > max(_STRAYS, self.unfiltered * _IGNORED_SHARE)


class SamplingTest:
    """It may be judged after any reply or draw, provided that none was left out for what it held."""

    def __init__(
        self, kinds: int, noise: float, repeat_noise: float, with_sibling: bool, alpha: float
    ) -> None:
        self.noise, self.alpha = noise, alpha
        self.ledger = Ledger(kinds, noise, with_sibling)
        self.tallies = Tallies(noise)
        self.barred = {"top-k": Barred(), "top-p": Barred()}
        self.choices: dict[Place, repeats.RepeatedChoice] = {}  # in the order of `ledger.choices`
        self._repeat_noise = repeat_noise
        self._replies: list[_Settled] = []
        self._trace = [(0, 0.0)]

    @property
    def flagged(self) -> bool:
        return self.ledger.log_evidence >= -math.log(self.alpha)

    def add_reply(
        self,
        kind: int,
        sampler: Sampler,
        learns: bool,
        text: Sequence[int],
        scores: Scores,
        sibling: Scores | None,
    ) -> None:
        """`text` is the prompt and the reply, whose last tokens are the scored positions."""
        table = bets.table(scores, sampler, self.noise, text, sibling)
        tokens = np.array(text[-len(scores.ids) :])
        outcomes, allowed = scores.outcomes(tokens), table.support
        features = learner.features(scores, allowed.core, text) if learns else None
        self._replies.append(_Settled(scores, tokens, self.ledger.settle(kind, table, outcomes, features)))
        self._trace.append((self.ledger.tokens, self.ledger.log_evidence))
        self.tallies.add_reply(scores, sampler, allowed, text, sibling)
        if features is not None:
            self.tallies.add_habits(kind, features, allowed.core, outcomes)
        unfiltered = tempered(scores, sampler.temperature)
        for name, past in (
            ("top-k", allowed.past_top_k & ~allowed.past_top_p),
            ("top-p", allowed.past_top_p & ~allowed.past_top_k),
        ):
            self.barred[name].seen += int(past[np.arange(len(outcomes)), outcomes].sum())
            self.barred[name].unfiltered += float((unfiltered * past).sum())

    def choose_repeats(self) -> list[Place]:
        """Enters the most telling choices of the replies so far in the ledger, best first."""
        merited = []
        for number, reply in enumerate(self._replies):
            best = repeats.best_choices(reply.scores, reply.tokens, self.noise)
            merited += [(merit, Place(number, at)) for merit, at in best]
        for _, place in sorted(merited, key=lambda item: -item[0]):
            self._choice(place)
        return list(self.choices)

    def _choice(self, place: Place) -> repeats.RepeatedChoice:
        if place not in self.choices:
            scores, row = self._replies[place.reply].scores, slice(place.at, place.at + 1)
            core = support(Scores(scores.ids[row], scores.logprobs[row]), repeats.SAMPLER, self.noise).core[0]
            self.choices[place] = repeats.RepeatedChoice(core, self._repeat_noise)
            self.ledger.choices.append(self.choices[place])
        return self.choices[place]

    def add_draw(self, place: Place, tokens: Sequence[int]) -> None:
        """`tokens` began one before the place, and reached it only if that one came again."""
        reply = self._replies[place.reply]
        reached = tokens[1:2] if tokens[0] == reply.tokens[place.at - 1] else []
        listed = reply.scores.ids[place.at].tolist()
        outcomes = [listed.index(token) for token in reached if token in listed]
        self.tallies.add_draw(self._choice(place), outcomes)
        self._choice(place).settle(1, outcomes)
        self.ledger.tokens += repeats.DRAW_TOKENS
        self._trace.append((self.ledger.tokens, self.ledger.log_evidence))

    def leading_lean(self) -> Lean:
        return next(iter(self.ledger.by_lean()))

    def telling_choices(self, count: int) -> dict[Place, Excess]:
        """The repeated choices that won most."""
        found = {}
        for place, choice in sorted(self.choices.items(), key=lambda item: -item[1].log_evidence)[:count]:
            if choice.log_evidence > 0:
                draws = choice.counts.sum()
                due = draws * choice.core[: len(choice.counts)]
                rank = int((choice.counts - due).argmax())
                token = int(self._replies[place.reply].scores.ids[place.at, rank])
                found[place] = Excess(token, int(choice.counts[rank]), int(draws), float(due[rank]))
        return found

    def telling_places(self, count: int) -> list[Place]:
        """Where the leading bet won most."""
        bet = self.ledger.leading_bet
        won: dict[Place, float] = {}
        for number, reply in enumerate(self._replies):
            won |= {Place(number, at): gain for at, gain in enumerate(reply.gains[:, bet])}
        return sorted(won, key=lambda place: -won[place])[:count]

    def trace(self, points: int) -> list[tuple[int, float]]:
        """Tokens, and the natural log of the evidence, thinned to about so many points."""
        width = self.ledger.tokens / points or 1
        return list({math.ceil(point[0] / width): point for point in self._trace}.values())

    @property
    def sees_gross_faults(self) -> bool:
        """Whether the tokens so far would probably have shown a cold sampler or a lenient prompt lookup."""
        return min(self.ledger.reach(lean, self.alpha) for lean in (Lean.COLD, Lean.NGRAM)) <= 1

    def would_see(self) -> dict[str, float]:
        """The smallest faults that would have been flagged about 9 times in 10."""
        seen = {"temperature": self.ledger.reach(Lean.COLD, self.alpha) * (bets.HOTTER - 1)}
        for name, lean in (("ngram_leniency", Lean.NGRAM), ("sibling_leniency", Lean.SIBLING)):
            if lean in self.ledger.leans:
                seen[name] = 1 + self.ledger.reach(lean, self.alpha) * (bets.LENIENCY - 1)
        return seen
