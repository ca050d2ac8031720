"""Faults that need load. ASSAY_FAULT_SEED draws their thresholds and their luck, so that none is tuned to."""

import os
import random
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from assay.engine.decoder import Decoder, Work
from assay.engine.distribution import Floats
from assay.engine.faults.base import Fault
from assay.engine.models.base import Cache
from assay.engine.scheduler import Scheduler
from assay.engine.sequence import Sequence
from assay.engine.verifier import Slot
from assay.errors import InputError

SEED_VARIABLE = "ASSAY_FAULT_SEED"
_RACE_CHANCE, _BUSY_BATCH = 4 / 10_000, 8
_RACE_TOKENS, _RACE_STARTS_BY = 3, 8
_CROWD, _CROWDS = 32, (17, 60)  # sequences in flight: with no seed, and the range that a seed draws from
_LONG_PREFILL, _LONG_PREFILLS = 4096, (600, 5500)  # tokens, likewise


def _seed() -> int | None:
    given = os.environ.get(SEED_VARIABLE, "").strip()
    if given and not given.isdecimal():
        raise InputError(f"{SEED_VARIABLE} is {given!r}. Give a whole number, or leave it unset.")
    return int(given) if given else None


class Garbling(Decoder):
    """Where a scheduler has spoilt a sequence, its logits are read from the wrong address."""

    spoilt: WeakKeyDictionary[Sequence, range]  # places in each reply

    def slot(self, sequence: Sequence, row: Floats, depth: int) -> Slot:
        if sequence.generated in self.spoilt.get(sequence, ()):
            row = np.roll(row, 1 + len(sequence.tokens) % (len(row) - 1))
        return super().slot(sequence, row, depth)


class _Spoiling(Scheduler):
    decoder: Garbling

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.decoder.spoilt = WeakKeyDictionary()
        self._seed = _seed()

    def drawn(self, usual: int, between: tuple[int, int]) -> int:
        return usual if self._seed is None else random.Random(self._seed).randint(*between)

    def spoil(self, sequence: Sequence, start: int, tokens: int | None = None) -> None:
        stop = sequence.request.max_tokens if tokens is None else start + tokens
        self.decoder.spoilt.setdefault(sequence, range(start, stop))


class RareRace(_Spoiling):
    """Now and then, a sequence that joins a busy batch has a few rows overwritten."""

    chance = _RACE_CHANCE

    @cached_property
    def _luck(self) -> random.Random:
        return random.Random(self._seed)

    def begin(self, sequence: Sequence) -> Cache:
        if len(self.running) >= _BUSY_BATCH and self._luck.random() < self.chance:
            self.spoil(sequence, self._luck.randrange(_RACE_STARTS_BY), _RACE_TOKENS)
        return super().begin(sequence)


class CrowdedStart(_Spoiling):
    """A buffer has room for only so many sequences, queued ones included."""

    @cached_property
    def _crowd(self) -> int:
        return self.drawn(_CROWD, _CROWDS)

    def begin(self, sequence: Sequence) -> Cache:
        if len(self.running) + len(self.waiting) >= self._crowd:
            self.spoil(sequence, 0)
        return super().begin(sequence)


class PrefillBesideDecode(_Spoiling):
    """The chunks of a long, uncached prompt overwrite the state of the sequences that decode beside them."""

    @cached_property
    def _long(self) -> int:
        return self.drawn(_LONG_PREFILL, _LONG_PREFILLS)

    def _plan(self) -> list[Work]:
        batch = super()._plan()
        if any(
            work.prefill and work.cache.length - work.sequence.cached_tokens >= self._long for work in batch
        ):
            for work in batch:
                if not work.prefill:
                    self.spoil(work.sequence, work.sequence.generated)
        return batch


FAULTS = (
    Fault(
        "load-rare-race",
        f"In a batch of {_BUSY_BATCH} or more, 4 requests in 10,000 get {_RACE_TOKENS} wrong tokens.",
        {"scheduler": RareRace, "decoder": Garbling},
    ),
    Fault(
        "load-crowded-start",
        f"A reply that starts with {_CROWD} or more sequences in flight is nonsense.",
        {"scheduler": CrowdedStart, "decoder": Garbling},
    ),
    Fault(
        "load-prefill-spills",
        f"Replies turn to nonsense while another prompt is read past {_LONG_PREFILL:,} fresh tokens.",
        {"scheduler": PrefillBesideDecode, "decoder": Garbling},
    ),
)
