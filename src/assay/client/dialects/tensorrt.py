"""TensorRT-LLM's trtllm-serve. Written from its source; it has not been run."""

from typing import Any

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.dialects.counters import sole_gauge
from assay.records import Request, Speculation

# /metrics hands out each iteration's statistics once, so reading it would take them from its owner.
_PROMETHEUS = "/prometheus/metrics/"


def _setting(says: Fields, group: str, label: str) -> str | None:
    """It shows its settings only with `return_perf_metrics`, as labels on its Prometheus page."""
    return text(dig(says, _PROMETHEUS, f"trtllm_{group}_config_info", label))


def _number(label: str | None) -> int | None:
    return int(label) if label and label.isdecimal() else None


class TensorRt(Dialect):
    name = "tensorrt-llm"
    owners = ("tensorrt_llm",)
    about_paths = ("/version", _PROMETHEUS)
    answers_any_model = True
    top_k_off = 0

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/version", "version"))

    def configuration(self, says: Fields) -> Fields:
        return says.get(_PROMETHEUS) or {}

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        return super().context_tokens(entry, says) or _number(_setting(says, "model", "max_model_len"))

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        blocks = sole_gauge(metrics, "trtllm_kv_cache_max_blocks")
        size = sole_gauge(metrics, "trtllm_kv_cache_tokens_per_block")
        return blocks * size if blocks and size else None

    def speculation(self, says: Fields) -> Speculation:
        method = _setting(says, "speculative", "spec_method")
        if method is None:
            return Speculation()
        return Speculation(True, method, _number(_setting(says, "speculative", "spec_num_tokens")))

    def draft_model(self, says: Fields) -> str | None:
        return _setting(says, "speculative", "spec_draft_model")

    def read_counters(self) -> Request | None:
        return Request(_PROMETHEUS)
