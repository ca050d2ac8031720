"""Model state kept from earlier requests, keyed by salt and token prefix."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from assay.engine.distribution import Ids
from assay.engine.models.base import Cache

BLOCK = 128
"""Text between two cuts, and a prompt with no template, can be resumed at multiples of this."""

_MAX_ENTRIES = 256


@dataclass(slots=True, eq=False)
class Entry:
    """One snapshot serves all its cuts, because attention state can be cropped."""

    salt: str | None
    tokens: Ids
    cuts: set[int]
    cache: Cache

    def shared_length(self, tokens: Ids) -> int:
        length = min(len(self.tokens), len(tokens))
        differs = self.tokens[:length] != tokens[:length]
        return first if length and differs[first := int(differs.argmax())] else length


class PrefixCache:
    """Holds at most `capacity` tokens, and evicts the entry that was used longest ago."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.entries: list[Entry] = []  # the most recently used is last

    @property
    def size(self) -> int:
        return sum(len(entry.tokens) for entry in self.entries)

    def clear(self) -> None:
        self.entries = []

    def find(self, tokens: list[int], salt: str | None) -> tuple[Entry | None, int]:
        """The entry with the longest cut that is a prefix of `tokens`, and that cut."""
        wanted, found, longest = np.array(tokens), None, 0
        for entry in self.entries:
            if entry.salt == salt and (shared := entry.shared_length(wanted)) > longest:
                cut = max((cut for cut in entry.cuts if cut <= shared), default=0)
                if cut > longest:
                    found, longest = entry, cut
        return found, longest

    def restore(self, tokens: list[int], salt: str | None) -> Cache | None:
        """A private copy. The last token is always left to compute, since its logits are needed."""
        entry, cut = self.find(tokens, salt)
        if entry is None:
            return None
        self.entries = [*(other for other in self.entries if other is not entry), entry]
        return entry.cache.copy(min(cut, len(tokens) - 1))

    def store(self, tokens: list[int], salt: str | None, cuts: Iterable[int], cache: Cache) -> None:
        length = min(cache.length, len(tokens), self.capacity)
        if not length:
            return
        held = np.array(tokens[:length])
        points = {cut for cut in (*cuts, *range(BLOCK, length, BLOCK), length) if cut <= length}
        kept = []
        for entry in self.entries:
            shared = entry.shared_length(held) if entry.salt == salt else 0
            if shared == length:
                entry.cuts |= points
                return
            if shared == len(entry.tokens):
                points |= entry.cuts
            else:
                kept.append(entry)
        self.entries = [*kept, Entry(salt, held, points, cache.copy(length))]
        while self.size > self.capacity or len(self.entries) > _MAX_ENTRIES:
            del self.entries[0]
