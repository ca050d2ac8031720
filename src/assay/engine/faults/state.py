"""Faults in what the model remembers: the prefix cache, a long context, and the rows of a batch."""

from dataclasses import replace
from typing import Any

from assay.engine.decoder import Decoder, Work
from assay.engine.distribution import Floats
from assay.engine.faults.base import Fault
from assay.engine.models.base import Model, Segment
from assay.engine.prefix_cache import BLOCK, PrefixCache
from assay.engine.scripted.model import ScriptedModel
from assay.errors import InputError

_CLIFF_TOKENS = 2048
_SHIFT_DEPTH_TOKENS = 1024
_PAGE_TOKENS = 16  # a block of a paged KV cache, as in vLLM
_LEAKING_HITS = 4  # one in so many


def overwrite(cache: Any, start: int, stop: int, source: int) -> None:
    """Entries `start` to `stop` become copies of those from `source` on, in a cache of any model."""
    size = stop - start
    if hasattr(cache, "cursors"):
        cache.tokens[start:stop] = cache.tokens[source : source + size]
        cache.cursors[start:] = [None] * (cache.length - start)
        return
    import torch

    tensors = [cache.store] if hasattr(cache, "store") else [half for pair in cache.layers for half in pair]
    with torch.inference_mode():
        for tensor in tensors:
            tensor[..., start:stop, :] = tensor[..., source : source + size, :].clone()


class StaleSlot(PrefixCache):
    """Now and then a hit is served from the slot that was used last, which holds another request."""

    hits = 0

    def restore(self, tokens: list[int], salt: str | None) -> Any:
        last = self.entries[-1] if self.entries else None
        own = super().restore(tokens, salt)
        if own is None or last is None or last is self.entries[-1] or 2 * own.length < len(tokens):
            return own
        self.hits += 1
        if self.hits % _LEAKING_HITS or last.cache.length < own.length:
            return own
        return last.cache.copy(own.length)


class ReadBeforeLoaded(PrefixCache):
    """An entry that has left the fast tier is read back before its later blocks have arrived."""

    def restore(self, tokens: list[int], salt: str | None) -> Any:
        resident = self.entries[-1] if self.entries else None
        cache = super().restore(tokens, salt)
        if cache is not None and self.entries[-1] is not resident:
            for start in range(2 * BLOCK, cache.length - 2 * BLOCK, BLOCK):
                overwrite(cache, start, start + BLOCK, BLOCK)
        return cache


class WrongPage(PrefixCache):
    """In the block table of a hit, the middle entry repeats the one before it."""

    def restore(self, tokens: list[int], salt: str | None) -> Any:
        cache = super().restore(tokens, salt)
        if cache is not None and cache.length >= 2 * _PAGE_TOKENS:
            start = cache.length // _PAGE_TOKENS // 2 * _PAGE_TOKENS
            overwrite(cache, start, start + _PAGE_TOKENS, start - _PAGE_TOKENS)
        return cache


class ShiftedPositions(Decoder):
    """The decoding kernel for long contexts takes a sequence's length for its last token's position."""

    def forward(self, batch: list[Work], segments: list[Segment]) -> list[Floats]:
        shifted = []
        for work, segment in zip(batch, segments, strict=True):
            deep = not work.prefill and work.cache.length >= _SHIFT_DEPTH_TOKENS
            shifted.append(replace(segment, position=work.cache.length + 1) if deep else segment)
        return super().forward(batch, shifted)


def _with_positions(model: Model) -> Model:
    if isinstance(model, ScriptedModel):
        raise InputError("A scripted model has no positions to shift. Serve a canary: see `assay canary`.")
    return model


class CrossedRows(Decoder):
    """The last decoding row of a batch writes its own cache, but reads that of the row before it."""

    def forward(self, batch: list[Work], segments: list[Segment]) -> list[Floats]:
        decoding = [row for row, work in enumerate(batch) if not work.prefill]
        if len(decoding) < 2:
            return super().forward(batch, segments)
        own, neighbour = segments[decoding[-1]], segments[decoding[-2]]
        read = neighbour.cache.copy(min(own.cache.length, neighbour.cache.length))
        crossed = replace(own, cache=read, position=own.cache.length)
        logits = super().forward(batch, segments)
        logits[decoding[-1]] = self.model.forward([crossed])[0]
        return logits


class WrappedPositions(Decoder):
    """The cache's write index wraps round, so entries past the cliff land on top of early ones."""

    def step(self, batch: list[Work]) -> None:
        starts = [work.cache.length for work in batch]
        super().step(batch)
        for work, start in zip(batch, starts, strict=True):
            start, stop = max(start, _CLIFF_TOKENS), work.cache.length
            if work.prefill and start < stop:
                # The first block, which draws most attention, is pinned.
                place = BLOCK + start % (_CLIFF_TOKENS - BLOCK)
                overwrite(work.cache, place, place + stop - start, start)


FAULTS = (
    Fault(
        "cross-request-leak",
        f"One cache hit in {_LEAKING_HITS} is served another request's state.",
        {"prefix_cache": StaleSlot},
    ),
    Fault(
        "cache-hit-corrupt",
        "A long prefix that another has displaced is read back before it has loaded.",
        {"prefix_cache": ReadBeforeLoaded},
    ),
    Fault(
        "state-block-wrong",
        f"After a cache hit, one block of {_PAGE_TOKENS} tokens holds the block before it.",
        {"prefix_cache": WrongPage},
    ),
    Fault(
        "state-position-shift",
        f"Tokens decoded past a depth of {_SHIFT_DEPTH_TOKENS:,} get a position one too high.",
        {"decoder": ShiftedPositions, "model": _with_positions},
    ),
    Fault(
        "state-row-crossed",
        "The last row that decodes in a batch reads its neighbour's cache.",
        {"decoder": CrossedRows},
    ),
    Fault(
        "long-context-corrupt",
        f"Cache entries past {_CLIFF_TOKENS:,} tokens overwrite earlier ones.",
        {"decoder": WrappedPositions},
    ),
)
