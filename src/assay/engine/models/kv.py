"""One sequence's keys, values and tapped hidden states, in buffers that grow."""

from collections.abc import Sequence

import torch
from torch import Tensor

from assay.engine.models.base import Segment

_E4M3, _FP8_MAX = torch.float8_e4m3fn, 448.0
_GROWTH = 128


class KVCache:
    """`store` is [layers, 2, heads, capacity, head size]; E4M3 values are held as their bytes."""

    def __init__(self, store: Tensor, tapped: Tensor, taps: tuple[int, ...], length: int = 0) -> None:
        self.store, self.tapped, self.taps, self.length = store, tapped, taps, length

    @property
    def features(self) -> Tensor:
        return self.tapped[: self.length]

    def reserve(self, count: int) -> None:
        """Make room for `count` more entries."""
        if (needed := self.length + count) > len(self.tapped):
            self.store, self.tapped = self._resized(self.length, needed + max(_GROWTH, needed // 4))

    def _resized(self, length: int, capacity: int) -> tuple[Tensor, Tensor]:
        layers, _, heads, _, size = self.store.shape
        store = self.store.new_empty(layers, 2, heads, capacity, size)
        tapped = self.tapped.new_empty(capacity, self.tapped.shape[1])
        store[:, :, :, :length], tapped[:length] = self.store[:, :, :, :length], self.tapped[:length]
        return store, tapped

    @torch.inference_mode()
    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        self.length = length + len(path)
        if path and path[-1] != self.length - 1:
            self.store[:, :, :, length : self.length] = self.store[:, :, :, list(path)]
            self.tapped[length : self.length] = self.tapped[list(path)]

    @torch.inference_mode()
    def copy(self, length: int) -> "KVCache":
        return KVCache(*self._resized(length, length), self.taps, length)


class Extension:
    """Room for `count` more entries of a cache. Its views are made once, since slicing in every layer for
    every sequence would cost as much as the attention itself."""

    def __init__(self, cache: KVCache, count: int) -> None:
        cache.reserve(count)
        held = cache.store.narrow(3, 0, cache.length + count)
        self.fp8 = held.dtype == torch.uint8
        self.room = held.narrow(3, cache.length, count).unbind()
        self.keys, self.values = (half.unbind() for half in held.chunk(2, dim=1))

    def write(self, layer: int, fresh: Tensor) -> tuple[Tensor, Tensor]:
        """Store `fresh` [2, heads, count, size], and return all the layer's keys and values.

        The fresh ones are read back from the store too, so that FP8 rounds a token the same way whether
        it arrives in a prompt, in a draft or alone.
        """
        keys, values = self.keys[layer], self.values[layer]
        if not self.fp8:
            self.room[layer].copy_(fresh)
            return keys, values
        self.room[layer].copy_(fresh.clamp(-_FP8_MAX, _FP8_MAX).to(_E4M3).view(torch.uint8))
        return keys.view(_E4M3).to(fresh.dtype), values.view(_E4M3).to(fresh.dtype)


def layout(segment: Segment) -> tuple[list[int], Tensor | None]:
    """Each token's position, and which entries it may see: [count, length + count], or None for all."""
    start, count = segment.cache.length, len(segment.tokens)
    if count == 1:
        return segment.positions(), None
    visible = torch.ones(count, start + count, dtype=torch.bool)
    if segment.parents is None:
        return segment.positions(), visible.tril_(start)
    paths = segment.ancestry()
    visible[:, start:] = torch.tensor([[index in path for index in range(count)] for path in paths])
    return segment.positions(), visible
