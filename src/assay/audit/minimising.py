"""Delta debugging (Zeller and Hildebrandt, 2002): removes halves, then quarters, down to single items."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Minimiser(Generic[Item]):
    """Test each of `candidates`, and set `kept` to any that passes. The rest are then made from that."""

    def __init__(self, items: Sequence[Item], least: int = 0, most_pieces: int | None = None) -> None:
        """`most_pieces` ends the search early, where cutting finer would cost too many tests."""
        self.kept = list(items)
        self._least, self._most_pieces = least, most_pieces

    def candidates(self) -> Iterator[list[Item]]:
        size = len(self.kept)
        while size and (self._most_pieces is None or len(self.kept) <= size * self._most_pieces):
            start = 0
            while start < len(self.kept):
                before = self.kept
                shorter = before[:start] + before[start + size :]
                if len(shorter) >= self._least:
                    yield shorter
                if self.kept is before:
                    start += size
            size = 0 if size == 1 else (min(size, len(self.kept)) + 1) // 2
