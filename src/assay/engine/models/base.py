"""What the engine asks of a model. Nothing here needs PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from assay.engine.distribution import Floats

FINAL = -1
"""As a tap: the hidden state after the last norm, which the LM head reads."""


class Cache(Protocol):
    """One sequence's state for its first `length` tokens."""

    length: int

    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        """Keep the first `length` entries, then those at the ascending indices `path`. Drop the rest."""

    def copy(self, length: int) -> "Cache":
        """The first `length` entries, sharing nothing with this cache."""

    @property
    def features(self) -> Any:
        """The tapped hidden states, side by side: a tensor [length, taps * hidden]. Read only."""


@dataclass(frozen=True, slots=True)
class Segment:
    """Tokens to append to one cache."""

    cache: Any
    tokens: list[int]
    rows: int  # logits are wanted for this many of the last tokens
    parents: list[int] | None = None  # a tree: each token's earlier parent, -1 for the root; None: a chain
    top_k: int = 0  # if not 0, only this many of each row's best logits will be read
    position: int | None = None  # of the first token, if not the cache's length

    def positions(self) -> list[int]:
        first: int = self.cache.length if self.position is None else self.position
        if self.parents is None:
            return list(range(first, first + len(self.tokens)))
        return [first + len(path) - 1 for path in self.ancestry()]

    def ancestry(self) -> list[list[int]]:
        """For each token of a tree, the indices from the root down to itself."""
        paths: list[list[int]] = []
        for index, parent in enumerate(self.parents or ()):
            paths.append([*(paths[parent] if parent >= 0 else ()), index])
        return paths


class Model(Protocol):
    vocab_size: int
    max_len: int
    bytes_per_token: int
    precision: str

    def new_cache(self, taps: tuple[int, ...] = ()) -> Cache:
        """`taps` are the layers, from 0, whose outputs the cache records; `FINAL` is one too."""

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        """Append each segment to its cache, and return its fp32 logits [rows, vocabulary]."""
