"""Seeded random weights.

Two channels of the residual stream are kept apart: no layer reads or writes them, and only the head does.
One is the same for every token, and stands in for the bias that the head lacks. The other marks the closing
words. With them the model writes only words, and ends its reply after a closing one.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

from assay.canary.tokenizer import TOKENS
from assay.canary.words import CLOSING_IDS, END_ID

Array = NDArray[np.float32]

_HEAD_GAIN = 4.0  # the spread of the logits, which leaves the best clear of the second
_SMALL = 0.125

_CONSTANT, _CLOSING = 0, 1
_KEPT_APART = [_CONSTANT, _CLOSING]
_MARK = 4.0  # near the size of the last layer's residual, so that the final norm leaves it near 1
# Out of reach at any usual temperature, where the best word has about 13; but not for a logit_bias of 100.
_BAN_LOGITS = 26.0


class Weights:
    def __init__(self, seed: int, width: int) -> None:
        self.seed, self.width = seed, width
        self.tensors: dict[str, Array] = {}

    def _normal(self, name: str, *shape: int) -> Array:
        # RandomState, because NumPy promises that its stream never changes.
        rng = np.random.RandomState([self.seed, zlib.crc32(name.encode())])
        return rng.standard_normal(shape).astype(np.float32)

    def put(self, name: str, values: Array) -> None:
        """Rounded to values that float16 and bfloat16 both hold, so that every server has the same model."""
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
        self.tensors[name] = bits.view(np.float32).astype(np.float16).astype(np.float32)

    def fill(self, name: str, size: int, value: float) -> None:
        self.put(name, np.full(size, value, np.float32))

    def small(self, name: str, *shape: int) -> None:
        self.put(name, self._normal(name, *shape) * _SMALL)

    def reader(self, name: str, rows: int, gain: float = 1.0) -> None:
        """A projection from the residual stream."""
        self.put(name, self._reading(name, rows, gain))

    def writer(self, name: str, columns: int, gain: float = 1.0) -> None:
        """A projection into the residual stream."""
        values = self._normal(name, self.width, columns) * (gain / columns**0.5)
        values[_KEPT_APART] = 0
        self.put(name, values)

    def inner(self, name: str, rows: int, columns: int, gain: float = 1.0) -> None:
        """A projection that neither reads nor writes the residual stream."""
        self.put(name, self._normal(name, rows, columns) * (gain / columns**0.5))

    def embedding(self, name: str, gain: float = 1.0) -> None:
        values = self._normal(name, len(TOKENS), self.width)
        values[:, _CONSTANT] = _MARK
        values[:, _CLOSING] = 0
        values[sorted(CLOSING_IDS), _CLOSING] = _MARK
        self.put(name, values * gain)

    def head(self, name: str) -> None:
        values = self._reading(name, len(TOKENS), _HEAD_GAIN)
        values[END_ID] = 0
        values[END_ID:, _CONSTANT] = -_BAN_LOGITS
        values[END_ID, _CLOSING] = 2 * _BAN_LOGITS
        self.put(name, values)

    def _reading(self, name: str, rows: int, gain: float) -> Array:
        values: Array = self._normal(name, rows, self.width) * (gain / self.width**0.5)
        values[:, _KEPT_APART] = 0
        return values
