"""The held-out faults that lie in the forward pass and the sampler."""

from dataclasses import replace

import numpy as np

from assay.engine.decoder import Decoder, Work
from assay.engine.distribution import Floats
from assay.engine.faults.held_out.prompts import WithSystemSpan
from assay.engine.models.base import Segment
from assay.engine.sampling import Sampling
from assay.engine.sequence import Sequence
from assay.engine.verifier import Slot


class SeesOnlyEndOfSystem(Decoder):
    """The prompt is right, and the model reads blanks in place of a long system message's start."""

    seen_tokens = 93

    def _chunk(self, work: Work) -> Segment:
        segment, request = super()._chunk(work), work.sequence.request
        if not isinstance(request, WithSystemSpan):
            return segment
        unseen, blank = request.system[: -self.seen_tokens], work.sequence.guide.vocabulary.spell(" ")[0]
        places = enumerate(segment.tokens, work.cache.length)
        return replace(segment, tokens=[blank if place in unseen else token for place, token in places])


class GarblesLoneToken(Decoder):
    def forward(self, batch: list[Work], segments: list[Segment]) -> list[Floats]:
        logits = super().forward(batch, segments)
        if sum(len(segment.tokens) for segment in segments) > 1:
            return logits
        return [np.roll(rows, 1 + len(batch[0].sequence.tokens), axis=-1) for rows in logits]


class MixesNeighbours(Decoder):
    """Each sequence that is decoding gets the row of the next."""

    def forward(self, batch: list[Work], segments: list[Segment]) -> list[Floats]:
        logits = super().forward(batch, segments)
        places = [place for place, work in enumerate(batch) if not work.prefill and len(logits[place]) == 1]
        following = dict(zip(places, places[1:] + places[:1], strict=True))
        return [logits[following.get(place, place)] for place in range(len(logits))]


def _unpenalised(sampling: Sampling) -> Sampling:
    return replace(sampling, presence_penalty=0, frequency_penalty=0, repetition_penalty=1)


class PenalisesByFirstInBatch(Decoder):
    penalises = True

    def step(self, batch: list[Work]) -> None:
        first = batch[0].sequence.request.sampling
        self.penalises = first != _unpenalised(first)
        super().step(batch)

    def slot(self, sequence: Sequence, row: Floats, depth: int) -> Slot:
        slot, bare = super().slot(sequence, row, depth), _unpenalised(sequence.request.sampling)
        if self.penalises or bare == sequence.request.sampling:
            return slot
        logits = self.sampler.adjust(row, bare, sequence.tokens, sequence.prompt_len, sequence.mask())
        return replace(slot, logits=logits, target=self.sampler.distribution(logits, bare))
