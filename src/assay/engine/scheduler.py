"""Continuous batching: who runs in each step, within the KV budget."""

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from assay.engine.config import EngineConfig
from assay.engine.decoder import Decoder, Work, failing_only
from assay.engine.models.base import Cache
from assay.engine.prefix_cache import PrefixCache
from assay.engine.sequence import Sequence

_IDLE_WAIT_S = 0.2


class QueueFull(Exception):
    pass


@dataclass(slots=True)
class Totals:
    prompt_tokens: int = 0
    generation_tokens: int = 0
    cache_queries: int = 0
    cache_hits: int = 0
    preemptions: int = 0
    drafted: int = 0
    rounds_by_accepted: Counter[int] = field(default_factory=Counter)
    finished: Counter[str] = field(default_factory=Counter)


class Scheduler:
    """`submit` and `stop` may be called from any thread; the rest belongs to the one that calls `run`."""

    def __init__(self, decoder: Decoder, prefixes: PrefixCache, config: EngineConfig, capacity: int) -> None:
        self.decoder, self.prefixes, self.config, self.capacity = decoder, prefixes, config, capacity
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.totals = Totals()
        self.lock = threading.Condition()  # guards `waiting`, `totals` and `prefixes`
        self.stopped = False

    @property
    def tokens_in_use(self) -> int:
        return sum(len(sequence.tokens) for sequence in self.running)

    def submit(self, sequences: list[Sequence]) -> None:
        with self.lock:
            live = sum(not sequence.cancelled for sequence in (*self.waiting, *self.running))
            if live + len(sequences) > self.config.max_running + self.config.max_queued:
                raise QueueFull
            self.waiting += sequences
            self.lock.notify()

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            self.lock.notify()

    def run(self) -> None:
        try:
            while not self.stopped:
                with self.lock:
                    if not (self.waiting or self.running):
                        self.lock.wait(_IDLE_WAIT_S)
                self.step()
                time.sleep(0)  # Quick steps would otherwise keep the GIL from the thread that takes requests.
        finally:
            self.stopped = True

    def step(self) -> None:
        with self.lock:
            self._drop_cancelled()
            self._fit()
            batch = self._plan()
        if not batch:
            return
        with failing_only(*(work.sequence for work in batch)):
            self.decoder.step(batch)
        for work in batch:
            self._report(work)

    def _drop_cancelled(self) -> None:
        for sequence in [s for s in (*self.waiting, *self.running) if s.cancelled]:
            sequence.finish_reason = "abort"
            self._retire(sequence)

    def _fit(self) -> None:
        """Over budget, the newest sequence gives up its cache and is read again later."""
        while self.tokens_in_use > self.capacity and len(self.running) > 1:
            sequence = self.running.pop()
            sequence.cache = None
            self.waiting.appendleft(sequence)
            self.totals.preemptions += 1
        while self.waiting and len(self.running) < self.config.max_running:
            if self.running and self.tokens_in_use + len(self.waiting[0].tokens) > self.capacity:
                break
            self.running.append(self.waiting.popleft())

    def _plan(self) -> list[Work]:
        """Every decoding sequence, and one chunk's worth of prefill."""
        batch: list[Work] = []
        room = self.config.prefill_chunk
        for sequence in self.running:
            if sequence.cache is None:
                # Choices of one request wait for the first, and then find its prompt in the prefix cache.
                twin = any(work.prefill > 1 and work.sequence.request is sequence.request for work in batch)
                if not room or twin:
                    continue
                sequence.cache = self.begin(sequence)
            unread = len(sequence.tokens) - bool(sequence.generated) - sequence.cache.length
            if room or not unread:
                batch.append(Work(sequence, sequence.cache, min(unread, room)))
                room -= batch[-1].prefill
        return batch

    def begin(self, sequence: Sequence) -> Cache:
        """The sequence's cache, holding as much of its tokens as an earlier request left."""
        request, drafter, cache = sequence.request, self.decoder.drafter, None
        if self.prefixes.capacity and request.prompt_logprobs is None:
            cache = self.prefixes.restore(sequence.tokens, request.cache_salt)
        cache = cache or self.decoder.model.new_cache(drafter.taps if drafter else ())
        if sequence.times.started is None:
            sequence.times.started = time.perf_counter()
            sequence.cached_tokens = cache.length
            sequence.draft_state = drafter and drafter.start()
            self.totals.prompt_tokens += sequence.prompt_len
            self.totals.cache_queries += sequence.prompt_len if self.prefixes.capacity else 0
            self.totals.cache_hits += cache.length
        return cache

    def _report(self, work: Work) -> None:
        sequence, request = work.sequence, work.sequence.request
        update = sequence.update()
        if update is None:
            return
        with self.lock:
            self.totals.generation_tokens += len(update.tokens)
            reusable = sequence.error is None and request.prompt_logprobs is None
            if reusable and (work.prefill or sequence.finish_reason):
                cuts = (*request.cuts, sequence.prompt_len)
                self.prefixes.store(sequence.tokens, request.cache_salt, cuts, work.cache)
            if sequence.finish_reason:
                self._retire(sequence)
        # Last, so that a client which has its reply finds the counters and the cache up to date.
        sequence.on_update(update)

    def _retire(self, sequence: Sequence) -> None:
        (self.running if sequence in self.running else self.waiting).remove(sequence)
        sequence.cache = sequence.draft_state = None
        self.totals.finished[str(sequence.finish_reason)] += 1
        self.totals.drafted += sum(drafted for drafted, _ in sequence.rounds)
        self.totals.rounds_by_accepted.update(accepted for _, accepted in sequence.rounds)
