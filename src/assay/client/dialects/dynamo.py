"""The frontend of NVIDIA Dynamo. Written from its documentation; it has not been run."""

from typing import Any

from assay.client.dialects.base import Dialect, Fields
from assay.client.dialects.counters import sole_gauge


class Dynamo(Dialect):
    name = "dynamo"
    owners = ("nvidia",)
    top_k_off = -1

    def recognises(self, entry: Fields) -> bool:
        return super().recognises(entry) and "context_window" in entry  # NVIDIA's hosted models have none.

    def evidence_fields(self, *, chat: bool, stream: bool) -> Fields:
        return {"nvext": {"extra_fields": ["completion_token_ids"]}}

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        """Of one worker."""
        blocks = sole_gauge(metrics, "dynamo_frontend_model_total_kv_blocks")
        size = sole_gauge(metrics, "dynamo_frontend_model_kv_cache_block_size")
        return blocks * size if blocks and size else None
