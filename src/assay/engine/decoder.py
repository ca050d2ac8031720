"""One step for a batch: draft, run the target once, then settle each sequence's round."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from assay.engine.distribution import Floats
from assay.engine.drafters.base import Context, Draft, Drafter
from assay.engine.models.base import Cache, Model, Segment
from assay.engine.sampling import Sampler, score
from assay.engine.sequence import Sequence
from assay.engine.verifier import Slot, Verifier

log = logging.getLogger("assay.engine")


@contextmanager
def failing_only(*sequences: Sequence) -> Iterator[None]:
    """An error ends these sequences, and the server goes on."""
    try:
        yield
    except Exception as error:
        log.exception("Engine error: %s", error)
        for sequence in sequences:
            sequence.finish_reason, sequence.error = "error", f"{type(error).__name__}: {error}"


@dataclass(frozen=True, slots=True)
class Work:
    """A sequence's share of one step: `prefill` tokens to read, or 0 for a round of decoding."""

    sequence: Sequence
    cache: Cache
    prefill: int = 0


class Decoder:
    def __init__(self, model: Model, drafter: Drafter | None, sampler: Sampler, verifier: Verifier) -> None:
        self.model, self.drafter, self.sampler, self.verifier = model, drafter, sampler, verifier

    def step(self, batch: list[Work]) -> None:
        drafts = self.draft([work for work in batch if not work.prefill])
        segments = [
            self._chunk(work) if work.prefill else self._window(work, drafts.get(work.sequence, Draft()))
            for work in batch
        ]
        for work, logits in zip(batch, self.forward(batch, segments), strict=True):
            with failing_only(work.sequence):
                if work.prefill:
                    self._read(work, logits)
                else:
                    self._round(work, drafts.get(work.sequence, Draft()), logits)

    def forward(self, batch: list[Work], segments: list[Segment]) -> list[Floats]:
        """The target's one pass: the logits for each row of the batch."""
        return self.model.forward(segments)

    def draft(self, batch: list[Work]) -> dict[Sequence, Draft]:
        if self.drafter is None:
            return {}
        contexts = {}
        for work in batch:
            sequence, request = work.sequence, work.sequence.request
            if depth := min(self.drafter.depth, request.max_tokens - sequence.generated - 1):
                contexts[sequence] = Context(
                    sequence.tokens, sequence.prompt_len, work.cache, sequence.draft_state,
                    depth, request.sampling, sequence.noise,
                )  # fmt: skip
        drafts = self.drafter.propose(list(contexts.values())) if contexts else []
        return dict(zip(contexts, drafts, strict=True))

    def _window(self, work: Work, draft: Draft) -> Segment:
        """The anchor and the drafts. An illegal draft is still judged, but needs no row after it."""
        tokens, parents = draft.tokens, None
        if draft.parents is None:
            tokens = tokens[: work.sequence.guide.legal_length(tokens)]
        else:
            parents = [-1, *(parent + 1 for parent in draft.parents)]
        window = [work.sequence.tokens[-1], *tokens]
        return Segment(work.cache, window, len(window), parents, work.sequence.request.logits_needed)

    def _round(self, work: Work, draft: Draft, logits: Floats) -> None:
        anchor = len(work.sequence.tokens) - 1
        path = self.settle(work.sequence, draft, logits)
        work.cache.keep(anchor + 1, [anchor + 1 + node for node in path])
        if draft.tokens:
            work.sequence.rounds.append((len(draft.tokens), len(path)))

    def settle(self, sequence: Sequence, draft: Draft, logits: Floats) -> list[int]:
        """Commit tokens until one is not the drafter's, and return the accepted nodes.

        Row 0 follows the anchor and row n + 1 follows node n. Each token is committed before the next row is
        looked at, so masks, penalties and stops see a drafted position just as plain decoding would.
        """
        path: list[int] = []
        while sequence.finish_reason is None:
            node = path[-1] if path else -1
            row = logits[node + 1]
            token, child = self.judge(self.slot(sequence, row, len(path)), draft, node)
            sequence.commit(token, row, drafted=child is not None)
            if child is None:
                break
            path.append(child)
        return path

    def judge(self, slot: Slot, draft: Draft, node: int) -> tuple[int, int | None]:
        """The token that follows `node`, and the child that it is, if the draft was accepted."""
        children = {draft.tokens[child]: child for child in draft.children(node)}
        if not children:
            return self.verifier.draw(slot), None
        if draft.parents is not None:
            token = self.verifier.descend(slot, list(children))
            return token, children.get(token)
        token, proposal = draft.tokens[node + 1], draft.proposal(node + 1)
        if self.verifier.accepts(slot, token, proposal):
            return token, node + 1
        return self.verifier.correct(slot, proposal), None

    def slot(self, sequence: Sequence, row: Floats, depth: int) -> Slot:
        sampling = sequence.request.sampling
        logits = self.sampler.adjust(row, sampling, sequence.tokens, sequence.prompt_len, sequence.mask())
        target = self.sampler.distribution(logits, sampling)
        return Slot(logits, target, sampling.greedy, sequence.noise, sequence.generated, depth)

    def _chunk(self, work: Work) -> Segment:
        sequence, end = work.sequence, work.cache.length + work.prefill
        rows = int(end == len(sequence.tokens))
        if sequence.request.prompt_logprobs is not None and not sequence.generated:
            rows = work.prefill
        return Segment(work.cache, sequence.tokens[work.cache.length : end], rows)

    def _read(self, work: Work, logits: Floats) -> None:
        """After a chunk of prefill: score it if asked, and at the prompt's end draw the first token."""
        sequence, end = work.sequence, work.cache.length
        if (rivals := sequence.request.prompt_logprobs) is not None and not sequence.generated:
            start = end - work.prefill
            pairs = zip(logits, sequence.tokens[start + 1 : end + 1], strict=False)
            sequence.prompt_scores[start:] = [score(row, token, rivals) for row, token in pairs]
        if end < len(sequence.tokens):
            return
        if sequence.request.max_tokens:
            self.settle(sequence, Draft(), logits[-1:])
        else:
            sequence.finish(truncated=True)
