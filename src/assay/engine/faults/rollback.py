"""A fault between rounds of speculation: the cache's length goes back, and its entries stay."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from assay.engine.distribution import Floats
from assay.engine.faults.base import Fault
from assay.engine.models.base import Cache, Model, Segment


@dataclass(slots=True)
class UnclearedCache:
    """Counts only the entries that were kept, while attention sees all that were ever written."""

    written: Cache
    kept: list[int] = field(default_factory=list)  # indices into `written`
    length: int = 0

    @property
    def features(self) -> Any:
        return self.written.features[self.kept]

    def note_new_entries(self, count: int) -> None:
        self.kept += range(self.written.length - count, self.written.length)
        self.length += count

    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        self.kept[length:] = [self.kept[index] for index in path]
        self.length = len(self.kept)

    def copy(self, length: int) -> "UnclearedCache":
        end = self.kept[length - 1] + 1 if length else 0
        return UnclearedCache(self.written.copy(end), self.kept[:length], length)


class NeverClears:
    """Positions stay right, so a rejected token and the one that replaced it share theirs."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.vocab_size, self.max_len = model.vocab_size, model.max_len
        self.bytes_per_token, self.precision = model.bytes_per_token, model.precision

    def new_cache(self, taps: tuple[int, ...] = ()) -> UnclearedCache:
        return UnclearedCache(self.model.new_cache(taps))

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        logits = self.model.forward(
            [replace(each, cache=each.cache.written, position=each.cache.length) for each in segments]
        )
        for segment in segments:
            segment.cache.note_new_entries(len(segment.tokens))
        return logits


FAULTS = (
    Fault(
        "state-not-rolled-back",
        "Rejected drafts stay in the KV cache, where later tokens attend to them.",
        {"model": NeverClears},
        "drafts",
    ),
)
