"""What a server has counted for all of its clients, as one reading of its Prometheus page."""

from dataclasses import dataclass
from typing import Any

from assay.client.dialects.drafting import Drafting, generated_tokens, of_counters
from assay.client.metrics import samples, total

_CACHE_HITS = ("prefix_cache_hits_total", "cached_tokens_total", "prompt_tokens_cached_total")
_LARGEST_EXACT = 2**53  # A gauge is a float, and beyond this it is a placeholder for "no limit".


def sole_gauge(page: Any, name: str) -> int | None:
    """None where several models or ranks each have their own."""
    values = [sample.value for sample in samples(page, name) if sample.name == name]
    return int(values[0]) if len(values) == 1 and 0 < values[0] < _LARGEST_EXACT else None


def stated_settings(page: str) -> dict[str, dict[str, str]]:
    """The labels of the series that describe the server. Unlike its counts, they do not change."""
    return {sample.name: sample.labels for sample in samples(page, "_config_info")}


@dataclass(frozen=True, slots=True)
class Counters:
    """Each difference is None where the server does not count it."""

    page: str | None = None  # None if it was not read

    @property
    def count_drafts(self) -> bool:
        return "spec_" in (self.page or "")

    @property
    def has_drafted(self) -> bool:
        return any(sample.value for sample in samples(self.page, "spec_decode", "spec_verify"))

    def drafting_since(self, before: "Counters") -> Drafting | None:
        return of_counters(before.page, self.page)

    def tokens_generated_since(self, before: "Counters") -> int | None:
        earlier, later = generated_tokens(before.page), generated_tokens(self.page)
        return None if earlier is None or later is None else later - earlier

    def tokens_from_cache_since(self, before: "Counters") -> float | None:
        for name in _CACHE_HITS:
            earlier, later = (total(samples(page, name), name) for page in (before.page, self.page))
            if earlier is not None and later is not None:
                return later - earlier
        return None
