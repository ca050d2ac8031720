"""What each reply, or the counters around it, says about drafting."""

from dataclasses import dataclass

from assay.client.dialects.drafting import Definition, Drafting
from assay.probes.acceptance.collect import LONG, copied
from assay.probes.framework import ArmView
from assay.records import Reply

_MIN_TOKENS = 24
_OWN_EXTRA_TOKENS = 16  # A counter may include tokens that were drafted past the end of a reply.
_REPLIES_SEARCHED = 12


@dataclass(frozen=True, slots=True)
class Reading:
    reply: Reply
    counts: Drafting | None  # None where nothing shows whether it drafted
    from_counters: bool
    other_traffic: bool
    draftable: bool  # a working drafter must have had something to offer

    @property
    def ran(self) -> bool:
        return self.counts is not None and self.counts.ran


def drafted_elsewhere(arm: ArmView) -> Reply | None:
    """An earlier reply of the run that drafted."""
    for probe in ("pilot", "completion", "speed"):
        other = arm.of_probe(probe)
        for reply in filter(None, map(other.reply, other.keys()[:_REPLIES_SEARCHED])):
            if (counts := arm.dialect.drafting(reply)) and counts.ran:
                return reply
    return None


def read(arm: ArmView) -> dict[str, Reading]:
    replies = [
        reply
        for key in arm.keys("")
        if not key.startswith(("counters/", "switch/")) and (reply := arm.reply(key))
    ]
    # Some servers leave the figures out when nothing was drafted.
    speculation, dialect = arm.server.speculation, arm.dialect
    silence_means_none = (
        any(map(dialect.drafting, replies))
        or (dialect.omits_counts_without_drafts and bool(speculation.enabled))
        or drafted_elsewhere(arm) is not None
    )
    readings = {}
    for reply in filter(lambda reply: reply.ok, replies):
        before, after = (arm.counters(f"counters/{when}/{reply.key}") for when in ("before", "after"))
        own, counted = dialect.drafting(reply), after.drafting_since(before)
        tokens = reply.usage.completion_tokens or 0
        crowded = (after.tokens_generated_since(before) or 0) > tokens + _OWN_EXTRA_TOKENS
        from_counters = counted is not None and (own is None or (own.estimated and not crowded))
        counts = counted if from_counters else own
        if counts is None and silence_means_none:
            counts = Drafting(Definition.ESTIMATE, 0, 0, 0, 0)
        draftable = tokens >= _MIN_TOKENS and (dialect.always_drafts(speculation) or copied(reply))
        readings[LONG if reply.key.startswith(LONG) else reply.key] = Reading(
            reply, counts, from_counters, crowded and from_counters, draftable
        )
    return readings
