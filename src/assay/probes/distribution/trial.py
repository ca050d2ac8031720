"""One sequential test: an arm's samples, bet on in the order that they were sent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.client.scoring import Position
from assay.probes.distribution.schedule import ALL_KINDS, DRILL_TOKENS
from assay.probes.distribution.stored import DRILL, SAMPLE, Stored, Text, as_scores
from assay.stats import bets, drills, learner
from assay.stats.greedy import Shortfalls
from assay.stats.ledger import Ledger
from assay.stats.sampler import Floats, support, tempered

SAMPLING_SHARE = 0.75  # of the probe's false-alarm budget; the other checks have the rest
_CONTEXT_TOKENS = 8


@dataclass(frozen=True, slots=True)
class Scored:
    text: Text
    positions: list[Position]

    def shown(self, at: int, token: int | None = None) -> dict[str, Any]:
        """One token in its context, with the reference's untempered probabilities."""
        position, tokens = self.positions[at], self.text.tokens

        token = tokens[at] if token is None else token
        logprob = dict(position.listed).get(token, position.logprob)

        def spelt(place: int, token: int) -> str:
            return self.positions[place].spellings.get(token, f"<{token}>")

        return {
            "exchange": self.text.reply.id,
            "position": at,
            "context": "".join(spelt(i, tokens[i]) for i in range(max(0, at - _CONTEXT_TOKENS), at)),
            "token": spelt(at, token),
            "probability": None if logprob is None else math.exp(min(logprob, 0)),
            "best": spelt(at, position.listed[0][0]),
            "best_probability": math.exp(min(position.listed[0][1], 0)),
        }


@dataclass(slots=True)
class Barred:
    """Tokens that one filter should have removed: how many came, and how many would without the filter."""

    seen: int = 0
    unfiltered: float = 0.0


class Trial:
    def __init__(
        self, subject: Stored, scorer: Stored, sibling: Stored | None, noise: float, alpha: float
    ) -> None:
        self.subject, self.scorer, self.sibling = subject, scorer, sibling
        self.noise, self.alpha = noise, alpha * SAMPLING_SHARE
        self.ledger = Ledger(len(ALL_KINDS), noise, sibling is not None)
        self.trace = [(0, 0.0)]  # tokens, and the natural log of the evidence
        self.settled: list[tuple[Scored, Floats]] = []  # each reply, and what each bet gained on its tokens
        self.barred = {"top-k": Barred(), "top-p": Barred()}
        self.choices: list[tuple[Scored, int]] = []  # the reply and position of each of the ledger's drills
        self._drawn = 0
        self.broken: tuple[str, str] | None = None  # the key at which the evidence gave out, and why

    @property
    def flagged(self) -> bool:
        return self.ledger.log_evidence >= -math.log(self.alpha)

    def catch_up(self, replies: int | None = None) -> "Trial":
        """Settles the stored samples. It stops at a missing one, because skipping it could hide a bias."""
        for key in self.subject.keys(SAMPLE)[len(self.settled) : replies]:
            if self.flagged or self.broken:
                break
            if isinstance(scored := read_scored(self.subject, self.scorer, key), str):
                self.broken = key, scored
            else:
                self._settle(scored)
        return self

    def _settle(self, scored: Scored) -> None:
        text, scores = scored.text, as_scores(scored.positions)
        number = next(n for n, kind in enumerate(ALL_KINDS) if kind.name == text.reply.tags["kind"])
        kind = ALL_KINDS[number]
        # Where the sibling gave no opinion, the reference stands in and those bets come to nothing.
        hint = (self.sibling.scores(text) or scores) if self.sibling else None
        table = bets.table(scores, kind.sampler, self.noise, text.ids, hint)
        outcomes = scores.outcomes(np.array(text.tokens))
        features = learner.features(scores, table.support.core, text.ids) if kind.learns else None
        self.settled.append((scored, self.ledger.settle(number, table, outcomes, features)))
        self.trace.append((self.ledger.tokens, self.ledger.log_evidence))
        allowed, unfiltered = table.support, tempered(scores, kind.sampler.temperature)
        for name, past in (
            ("top-k", allowed.past_top_k & ~allowed.past_top_p),
            ("top-p", allowed.past_top_p & ~allowed.past_top_k),
        ):
            self.barred[name].seen += int(past[np.arange(len(outcomes)), outcomes].sum())
            self.barred[name].unfiltered += float((unfiltered * past).sum())

    def choose_drills(self) -> None:
        """The most telling choices of the replies so far, best first."""
        merited = []
        for scored, _ in self.settled:
            best = drills.best_choices(as_scores(scored.positions), np.array(scored.text.tokens), self.noise)
            merited += [(merit, scored, at) for merit, at in best]
        for _, scored, at in sorted(merited, key=lambda item: -item[0]):
            self._drill(scored, at)

    def _drill(self, scored: Scored, at: int) -> drills.Drill:
        for (known, place), drill in zip(self.choices, self.ledger.drills, strict=True):
            if known is scored and place == at:
                return drill
        core = support(as_scores(scored.positions[at : at + 1]), drills.SAMPLER, self.noise).core[0]
        noise = self.scorer.noise.within_one_server if self.scorer is self.subject else self.noise
        self.choices.append((scored, at))
        self.ledger.drills.append(drills.Drill(core, noise))
        return self.ledger.drills[-1]

    def catch_up_drills(self, draws: int | None = None) -> "Trial":
        sources = {scored.text.reply.key: scored for scored, _ in self.settled}
        for key in self.subject.keys(DRILL)[self._drawn : draws]:
            if self.flagged or self.broken:
                break
            if (text := self.subject.sample(key)) is None:
                self.broken = key, f"the {self.subject.name} returned no token ids{self.subject.failure(key)}"
                break
            scored, at = sources[text.reply.tags["source"]], text.reply.tags["position"]
            reached = text.tokens[1:2] if text.tokens[0] == scored.text.tokens[at - 1] else []
            listed = [token for token, _ in scored.positions[at].listed]
            self._drill(scored, at).settle(1, [listed.index(token) for token in reached if token in listed])
            self._drawn += 1
            self.ledger.tokens += DRILL_TOKENS
            self.trace.append((self.ledger.tokens, self.ledger.log_evidence))
        return self

    def telling_choices(self, count: int) -> list[dict[str, Any]]:
        """The drills that won most, each with the token that came most in excess."""
        shown = []
        drilled = sorted(zip(self.ledger.drills, self.choices, strict=True), key=lambda d: -d[0].log_evidence)
        for drill, (scored, at) in drilled[:count]:
            total = drill.counts.sum()
            if drill.log_evidence > 0:
                rank = int((drill.counts - total * drill.core[: len(drill.counts)]).argmax())
                counts = {
                    "came": int(drill.counts[rank]),
                    "draws": int(total),
                    "due": float(total * drill.core[rank]),
                }
                shown.append(scored.shown(at, scored.positions[at].listed[rank][0]) | counts)
        return shown

    def telling_tokens(self, count: int) -> list[dict[str, Any]]:
        """The tokens on which the leading bet won most."""
        if next(iter(self.ledger.by_lean())) is bets.Lean.REPEATED:
            return self.telling_choices(count)
        bet = self.ledger.leading_bet
        won = [(gain, scored, at) for scored, gains in self.settled for at, gain in enumerate(gains[:, bet])]
        return [scored.shown(at) for _, scored, at in sorted(won, key=lambda item: -item[0])[:count]]


def read_scored(subject: Stored, scorer: Stored, key: str) -> Scored | str:
    """A sample with its scores, or why there is none."""
    if (text := subject.sample(key)) is None:
        return f"the {subject.name} returned no token ids{subject.failure(key)}"
    if (positions := scorer.positions(text)) is None:
        return f"the {scorer.name} did not score a reply{scorer.failure(text.score_key(0))}"
    return Scored(text, positions)


def shortfalls(replies: list[Scored], noise: float) -> Shortfalls:
    """A token that is not listed lies at least as low as the last that is."""
    positions = (position for scored in replies for position in scored.positions)
    nats = [p.listed[0][1] - (p.listed[-1][1] if p.logprob is None else p.logprob) for p in positions]
    return Shortfalls(np.array(nats), noise)
