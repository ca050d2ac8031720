"""Reads draft counts from replies and counters. Each server defines acceptance length in its own way."""

import itertools
from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import fmean
from typing import Any

from msgspec import Struct

from assay.client.metrics import samples, total
from assay.client.protocols.wire import count, dig
from assay.records import Reply

_SURE_RATE = 0.95
_RATE_OF_EASY_TEXT = 0.75  # A real drafter may be this sure to the end of its draft.
_RATE_THAT_IMPLIES_RUNS = 0.3  # A real drafter that is right this often is sometimes right twice running.
_STEPS_TO_SEE_A_SCHEDULE, _STEPS_TO_SEE_NO_RUNS = 40, 100
_GENERATED = (":generation_tokens_total", ":tokens_predicted_total", "trtllm_generation_tokens_total")
_POSITION_LABELS = ("position", "token_position")
_TENSORRT_ACCEPTED = "trtllm_spec_decode_accepted_tokens_total"
_TENSORRT_DRAFTED = "trtllm_spec_decode_drafted_tokens_total"


class Definition(StrEnum):
    PER_DRAFT = "1 + accepted / drafts"
    PER_VERIFY = "completion tokens / verify calls"
    ESTIMATE = "tokens / (tokens - accepted)"


class Drafting(Struct, frozen=True):
    """Counts for one request, or summed over several. The acceptance length is `tokens / steps`."""

    definition: Definition
    tokens: int
    steps: int
    drafted: int | None = None
    accepted: int | None = None
    by_position: tuple[int, ...] = ()  # drafts accepted at least this far

    @property
    def length(self) -> float | None:
        return self.tokens / self.steps if self.ran else None

    @property
    def ran(self) -> bool:
        return self.steps > 0 and self.drafted != 0

    @property
    def estimated(self) -> bool:
        return self.definition is Definition.ESTIMATE

    @property
    def position_rates(self) -> list[float]:
        return [accepted / self.steps for accepted in self.by_position] if self.ran else []


def _by_position(histogram: Any) -> tuple[int, ...]:
    if not isinstance(histogram, list) or not all(type(steps) is int for steps in histogram):
        return ()
    return tuple(sum(histogram[position:]) for position in range(1, min(len(histogram), 257)))


def of_reply(reply: Reply) -> Drafting | None:
    """None if the reply says nothing of drafting."""
    vllm = dig(reply.body, "metrics", "speculative_decoding")
    steps, accepted = count(vllm, "num_spec_steps"), count(vllm, "num_accepted_draft_tokens")
    if steps is not None and accepted is not None:
        drafted, positions = count(vllm, "num_draft_tokens"), _by_position(vllm.get("acceptance_histogram"))
        return Drafting(Definition.PER_DRAFT, steps + accepted, steps, drafted, accepted, positions)
    sglang = dig(reply.body, "sglext", "spec_tokens_details")
    if (steps := count(sglang, "spec_verify_ct")) is not None and reply.usage.completion_tokens:
        return Drafting(
            Definition.PER_VERIFY,
            reply.usage.completion_tokens,
            steps,
            count(sglang, "spec_num_proposed_drafts"),
            count(sglang, "spec_num_correct_drafts"),
            _by_position(sglang.get("spec_correct_drafts_histogram")),
        )
    timings = dig(reply.body, "timings")
    tokens, accepted = count(timings, "predicted_n"), count(timings, "draft_n_accepted")
    if tokens and accepted is not None:
        return Drafting(
            Definition.ESTIMATE, tokens, max(1, tokens - accepted), count(timings, "draft_n"), accepted
        )
    return _of_tensorrt(dig(reply.body, "choices", 0), reply.usage.completion_tokens)


def _of_tensorrt(choice: Any, tokens: int | None) -> Drafting | None:
    """Older builds give only the mean, which is 1 where nothing is drafted, and where nothing is accepted."""
    counts = dig(choice, "speculative_decoding")
    steps, accepted = count(counts, "num_spec_steps"), count(counts, "total_accepted_draft_tokens")
    if steps is not None and accepted is not None:
        drafted, positions = (
            count(counts, "total_draft_tokens"),
            _by_position(counts.get("acceptance_histogram")),
        )
        return Drafting(Definition.PER_DRAFT, steps + accepted, steps, drafted, accepted, positions)
    mean = dig(choice, "avg_decoded_tokens_per_iter")
    if tokens and isinstance(mean, int | float) and 1 < mean <= tokens:
        return Drafting(Definition.PER_VERIFY, tokens, round(tokens / mean))
    return None


def generated_tokens(metrics: Any) -> int | None:
    """The server's count of all tokens that it has generated, for anyone."""
    series = samples(metrics, "generation_tokens_total", "tokens_predicted_total")
    values = (total(series, name) for name in _GENERATED)
    return next((round(value) for value in values if value is not None), None)


def of_counters(before: Any, after: Any) -> Drafting | None:
    """The change between two /metrics pages. None without counters, or if the server restarted."""
    old, new = (samples(page, "spec_", "generation_tokens_total") for page in (before, after))

    def change(suffix: str, position: int | None = None) -> int | None:
        def at(series: list[Any]) -> list[Any]:
            if position is None:
                return series
            return [s for s in series if str(position) in map(s.labels.get, _POSITION_LABELS)]

        value = total(at(new), suffix)
        return None if value is None else round(value - (total(at(old), suffix) or 0))

    def by_position(suffix: str) -> tuple[int, ...]:
        changes = (change(suffix, position) for position in itertools.count())
        return tuple(one or 0 for one in itertools.takewhile(lambda one: one is not None, changes))

    if not isinstance(before, str):
        return None
    steps, accepted = change("spec_decode_num_drafts_total"), change("spec_decode_num_accepted_tokens_total")
    if steps is not None and accepted is not None and min(steps, accepted) >= 0:
        drafted = change("spec_decode_num_draft_tokens_total")
        positions = by_position("accepted_tokens_per_pos_total")
        return Drafting(Definition.PER_DRAFT, steps + accepted, steps, drafted, accepted, positions)
    # TensorRT-LLM counts no steps, but every step that drafts has a token at the first position.
    steps, accepted = change(_TENSORRT_DRAFTED, 0), change(_TENSORRT_ACCEPTED) or 0
    if steps is not None and min(steps, accepted) >= 0:
        drafted, positions = change(_TENSORRT_DRAFTED), by_position(_TENSORRT_ACCEPTED)
        return Drafting(Definition.PER_DRAFT, steps + accepted, steps, drafted, accepted, positions)
    steps, tokens = change(":spec_verify_calls_total"), change(":generation_tokens_total")
    if steps is not None and tokens is not None and min(steps, tokens) >= 0:
        return Drafting(Definition.PER_VERIFY, tokens, steps)
    return None


def pooled(parts: Sequence[Drafting]) -> Drafting | None:
    """The sum. None if there is nothing to add, or the definitions differ."""
    if len({part.definition for part in parts}) != 1:
        return None

    def add(values: list[int | None]) -> int | None:
        return None if None in values else sum(value or 0 for value in values)

    return Drafting(
        parts[0].definition,
        sum(part.tokens for part in parts),
        sum(part.steps for part in parts),
        add([part.drafted for part in parts]),
        add([part.accepted for part in parts]),
        tuple(map(sum, itertools.zip_longest(*(part.by_position for part in parts), fillvalue=0))),
    )


def request_mean(parts: Iterable[Drafting]) -> float | None:
    """The mean acceptance length of the requests that drafted."""
    lengths = [part.length for part in parts if part.length is not None]
    return fmean(lengths) if lengths else None


def looks_pinned(total: Drafting) -> bool:
    """A synthetic schedule accepts either n or n + 1 drafts at every step, on code and prose alike."""
    drafted = round(total.drafted / total.steps) if total.drafted else len(total.by_position)
    rates = total.position_rates[:drafted]
    if rates and rates[0] >= _SURE_RATE:
        rates += [0.0] * (drafted - len(rates))  # SGLang's histogram ends at the longest run accepted.
    if total.steps < _STEPS_TO_SEE_A_SCHEDULE or len(rates) < 2:
        return False
    sure = next((place for place, rate in enumerate(rates) if rate < _SURE_RATE), len(rates))
    if sure == len(rates) or any(rates[sure + 1 :]):
        return False
    if sure:
        return rates[-1] < _RATE_OF_EASY_TEXT
    return rates[0] > _RATE_THAT_IMPLIES_RUNS and total.steps >= _STEPS_TO_SEE_NO_RUNS
