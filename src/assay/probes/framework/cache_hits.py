"""Whether a prompt came from the prefix cache. No check of reuse passes without that."""

from assay.probes.framework.view import ArmView
from assay.records import Reply


def counted_hits(arm: ArmView, before: str, after: str) -> float | None:
    """Tokens, between two readings of the server's counters."""
    return arm.counters(after).tokens_from_cache_since(arm.counters(before))


def tokens_from_cache(arm: ArmView, reply: Reply, before: str, after: str) -> float | None:
    """By the reply's own count, or else by the counters that were read around it."""
    return arm.dialect.cached_tokens(reply) or counted_hits(arm, before, after)
