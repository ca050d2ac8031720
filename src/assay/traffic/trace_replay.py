"""Writes text for a trace: equal blocks get equal words, and every prompt ends by asking for a count."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, repeat

from msgspec.structs import replace

from assay.records import Ask, Turn
from assay.scenarios import Scenario, Step
from assay.traffic.load import Filler, Traffic, counting, number_from
from assay.traffic.trace_files import Traced, TracedSession

RUNS_TO_ITS_LIMIT = "runs_to_its_limit"  # a tag: the limit cuts the answer, so its start is all that can show
_QUESTION_TOKENS = 24
_OWN_TOKENS = 4  # make a canary's prompt its own
_SPARE_TOKENS = 32  # of the window, beside a share for error in the count of tokens
_SPARE_SHARE = 0.03
_LEAST_OUTPUT_TOKENS = 4
_FEWEST_TOKENS_A_NUMBER = 2
_LONGEST_PAUSE_S = 1e6  # that a step may have


@dataclass(frozen=True, slots=True)
class Scale:
    time: float = 1.0
    length: float = 1.0
    window: int | None = None
    template_tokens: int = 0  # what the chat template adds to a prompt


class TraceReplay(Traffic):
    def __init__(
        self, seed: int, filler: Filler, usual: Ask, trace: list[TracedSession], scale: Scale
    ) -> None:
        super().__init__(seed)
        self._filler, self._usual, self._trace, self._scale = filler, usual, trace, scale
        self._firsts = [0, *accumulate(len(session.requests) for session in trace)]
        self._ending_tokens = _OWN_TOKENS if filler.canary else _QUESTION_TOKENS
        self.sessions, self.has_answers = len(trace), not filler.canary
        self.most_turns = max(len(session.requests) for session in trace)

    def session(self, index: int) -> Scenario:
        first, steps = self._firsts[index], []
        for number, request in enumerate(self._trace[index].requests, first):
            after = None if request.after is None else str(first + request.after)
            pause_s = min(request.pause_s * self._scale.time, _LONGEST_PAUSE_S) if after else None
            steps.append(Step(str(number), Ask.chat(""), evidence=False, after=after, at_s=pause_s))
        return Scenario(steps=tuple(steps))

    def turns(self, index: int) -> int:
        return len(self._trace[index].requests)

    def session_of(self, number: int) -> int:
        return bisect_right(self._firsts, number) - 1

    def starts_at_s(self, index: int) -> float:
        return self._trace[index].at_s * self._scale.time

    def written(self, step: Step) -> Step:
        number = int(step.id)
        tokens = self._output_tokens(self._request(number))
        text = "".join(self._filler.text(block, size) for block, size in self._blocks(number))
        own = number_from(self.seed, "ending", number)
        if self._filler.canary:
            ending, expects = self._filler.text(own, _OWN_TOKENS), tuple[str, ...]()
        else:
            question, answer = counting(1 + own % 80, tokens // _FEWEST_TOKENS_A_NUMBER + 1)
            ending, expects = f"\n\n{question}", (answer,)
        limit = tokens + (self._usual.max_tokens or 0)
        ask = self._usual.but(turns=(Turn("user", text + ending),), max_tokens=limit)
        return replace(step, ask=ask, expects=expects, tags={RUNS_TO_ITS_LIMIT: True})

    def hit_rate_allowed(self, numbers: Iterable[int]) -> float:
        """The share of these prompts' tokens that an endless cache would hold, were they sent in turn."""
        longest: dict[int, int] = {}
        hits = total = 0
        for number in numbers:
            prefix = 0
            total += self._scale.template_tokens + self._ending_tokens
            for block, size in self._blocks(number):
                prefix = hash((prefix, block))
                hits, total = hits + min(size, longest.get(prefix, 0)), total + size
                longest[prefix] = max(size, longest.get(prefix, 0))
                prefix = hash((prefix, size))
        return hits / max(total, 1)

    def overflow(self, number: int) -> float:
        """How many times this request fills the window. Over 1, its prompt is cut."""
        request = self._request(number)
        tokens = (request.input_tokens + request.output_tokens) * self._scale.length
        return tokens / self._room if self._room else 0.0

    @property
    def _room(self) -> int | None:
        window, thought = self._scale.window, self._usual.max_tokens or 0
        return window and max(int(window * (1 - _SPARE_SHARE)) - _SPARE_TOKENS - thought, _SPARE_TOKENS)

    def _request(self, number: int) -> Traced:
        index = self.session_of(number)
        return self._trace[index].requests[number - self._firsts[index]]

    def _output_tokens(self, request: Traced) -> int:
        tokens = max(round(request.output_tokens * self._scale.length), _LEAST_OUTPUT_TOKENS)
        return min(tokens, self._room // 2) if self._room else tokens

    def _blocks(self, number: int) -> Iterator[tuple[int, int]]:
        """The choice of text and the length of each. What the trace's blocks leave over is fresh."""
        request, scale = self._request(number), self._scale
        tokens = round(request.input_tokens * scale.length)
        if self._room:
            tokens = min(tokens, self._room - self._output_tokens(request))
        tokens -= scale.template_tokens + self._ending_tokens
        scope, sizes, start = self._trace[self.session_of(number)].scope, request.block_tokens, 0
        ends = accumulate(repeat(sizes) if isinstance(sizes, int) else sizes)
        for block, unscaled in zip(request.blocks, ends, strict=False):
            end = min(round(unscaled * scale.length), tokens)
            if end > start:
                yield number_from(self.seed, scope, block), end - start
                start = end
        if tokens > start:
            yield number_from(self.seed, "rest", number), tokens - start
