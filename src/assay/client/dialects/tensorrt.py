"""TensorRT-LLM's trtllm-serve. Written from its source; it has not been run."""

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.records import Request


class TensorRt(Dialect):
    name = "tensorrt-llm"
    owners = ("tensorrt_llm",)
    about_paths = ("/version",)
    answers_any_model = True
    top_k_off = 0

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/version", "version"))

    def read_counters(self) -> Request | None:
        # /metrics hands out each iteration's statistics once, so reading it would take them from its owner.
        return Request("/prometheus/metrics/")
