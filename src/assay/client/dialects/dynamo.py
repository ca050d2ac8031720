"""The frontend of NVIDIA Dynamo. Written from its documentation; it has not been run."""

from typing import Any

from assay.client.dialects.base import Dialect, Fields
from assay.client.metrics import samples


def _gauge(metrics: Any, name: str) -> int | None:
    """None where several models each have their own."""
    found = samples(metrics, f"dynamo_frontend_model_{name}")
    return int(found[0].value) if len(found) == 1 and 0 < found[0].value < 2**53 else None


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
        blocks, size = _gauge(metrics, "total_kv_blocks"), _gauge(metrics, "kv_cache_block_size")
        return blocks * size if blocks and size else None
