"""Feeds an arm's stored samples to the sequential test, in the order that they were sent."""

import numpy as np

from assay.oracles.rescoring import gap_to_best
from assay.probes.distribution.schedule import ALL_KINDS
from assay.probes.distribution.stored import DRAW, GREEDY, SAMPLE, Scored, Stored, in_brackets
from assay.stats.greedy import Shortfalls
from assay.stats.sampling_test import Place, SamplingTest

SAMPLING_SHARE = 0.75  # of the probe's false-alarm budget; the other checks have the rest
_KIND_NUMBERS = {kind.name: number for number, kind in enumerate(ALL_KINDS)}


class Trial(SamplingTest):
    def __init__(
        self, subject: Stored, scorer: Stored, sibling: Stored | None, noise: float, alpha: float
    ) -> None:
        repeat_noise = scorer.noise.within_one_server if scorer is subject else noise
        super().__init__(len(ALL_KINDS), noise, repeat_noise, sibling is not None, alpha * SAMPLING_SHARE)
        self.subject, self.scorer, self.sibling = subject, scorer, sibling
        self.cut_short = subject.cut_short or scorer.cut_short
        self.settled: list[Scored] = []
        self.broken: tuple[str, str] | None = None  # the key at which the evidence gave out, and why

    def catch_up(self, replies: int | None = None) -> None:
        """Settles the stored samples. It stops at a missing one, because skipping it could hide a bias."""
        for key in self.subject.keys(SAMPLE)[len(self.settled) : replies]:
            if self.flagged or self.broken:
                return
            scored = self._read(key)
            if not isinstance(scored, Scored):
                self.broken = (key, scored) if scored else None
                return
            number = _KIND_NUMBERS[scored.text.reply.tags["kind"]]
            kind, scores = ALL_KINDS[number], scored.scores
            # Where the sibling gave no opinion, the reference stands in and those bets come to nothing.
            hint = (self.sibling.scores(scored.text) or scores) if self.sibling else None
            self.add_reply(number, kind.sampler, kind.learns, scored.text.ids, scores, hint)
            self.settled.append(scored)

    def catch_up_draws(self, draws: int | None = None) -> None:
        numbers = {scored.text.reply.key: number for number, scored in enumerate(self.settled)}
        for key in self.subject.keys(DRAW)[self.ledger.draws : draws]:
            if self.flagged or self.broken:
                return
            text = self.subject.sample(key)
            if text is None:
                self.broken = key, self.subject.no_ids(key)
                return
            number = numbers.get(text.reply.tags["source"])
            if number is not None:  # Else a later run was cut before it had scored that reply.
                self.add_draw(Place(number, text.reply.tags["position"]), text.tokens)

    def greedy_replies(self) -> tuple[list[Scored], list[str]]:
        """Those that were scored, and why each of the others was not."""
        read = list(map(self._read, self.subject.keys(GREEDY)))
        return [one for one in read if isinstance(one, Scored)], [one for one in read if isinstance(one, str)]

    def shortfalls(self, replies: list[Scored]) -> Shortfalls:
        gaps = [gap_to_best(position) for scored in replies for position in scored.positions]
        return Shortfalls(np.array(gaps), self.noise)

    def _read(self, key: str) -> Scored | str | None:
        """A sample with its scores, or why there is none. None if the run was cut before it was scored."""
        text = self.subject.sample(key)
        if text is None:
            return self.subject.no_ids(key)
        rescored = self.scorer.rescored(text)
        if rescored.positions:
            return Scored(text, rescored.positions)
        if rescored.pending and self.cut_short:
            return None
        return f"the {self.scorer.name} did not score a reply{in_brackets(rescored.failure)}"
