"""transformers' caches, made so that they can be cut back and copied."""

from collections.abc import Sequence
from typing import Any

import transformers
from torch import Tensor


class AttentionCache:
    """Sliding layers keep their whole past too, or a rejected draft could not be undone."""

    features = None

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]] = (), length: int = 0) -> None:
        self.past, self.length = transformers.DynamicCache(), length
        for index, (keys, values) in enumerate(layers if length else ()):
            self.past.update(keys[..., :length, :], values[..., :length, :], index)

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return _keys_and_values(self.past)

    def append(self, tokens: list[int]) -> list[int]:
        """Counts the tokens in, and returns those that the model must read."""
        self.length += len(tokens)
        return tokens

    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        self.length = length + len(path)  # Without trees, a path is always the next few entries.
        for layer in self.past.layers:
            layer.keys, layer.values = layer.keys[..., : self.length, :], layer.values[..., : self.length, :]

    def copy(self, length: int) -> "AttentionCache":
        return AttentionCache(self.layers, length)


class RecurrentCache:
    """A recurrent state cannot be cut back. So it is dropped, and the kept tokens are read again."""

    features = None

    def __init__(self, config: Any, tokens: Sequence[int] = ()) -> None:
        self.config = config
        self._start_over(tokens)

    def _start_over(self, tokens: Sequence[int]) -> None:
        self.past = transformers.DynamicCache(config=self.config)
        self.tokens, self.length, self.read = list(tokens), len(tokens), 0

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return _keys_and_values(self.past)

    def append(self, tokens: list[int]) -> list[int]:
        """Counts the tokens in, and returns those that the model must read."""
        self.tokens += tokens
        unread = self.tokens[self.read :]
        self.read = self.length = len(self.tokens)
        return unread

    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        if length + len(path) < self.length:
            self._start_over(self.tokens[: length + len(path)])

    def copy(self, length: int) -> "RecurrentCache":
        """Without the state, whose size no limit in tokens would bound."""
        return RecurrentCache(self.config, self.tokens[:length])


def _keys_and_values(past: Any) -> list[tuple[Tensor, Tensor]]:
    return [(layer.keys, layer.values) for layer in past.layers if getattr(layer, "keys", None) is not None]
