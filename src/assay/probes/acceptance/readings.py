"""What each reply, or the counters around it, says about drafting."""

import re
from dataclasses import dataclass

from assay.client.speculation import Definition, Drafting, generated_tokens, of_counters, of_reply
from assay.probes.acceptance.collect import LONG, LOOKS_UP, copied
from assay.probes.framework import ArmView
from assay.records import Reply

_MIN_TOKENS = 24
# These draft only what has been seen before. llama.cpp's draft models, too, draft only when they are sure.
_CHOOSY = re.compile(rf"{LOOKS_UP.pattern}|draft-simple", re.IGNORECASE)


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
        for reply in filter(None, map(other.reply, other.keys()[:12])):
            if (counts := of_reply(reply)) and counts.ran:
                return reply
    return None


def read(arm: ArmView) -> dict[str, Reading]:
    replies = [
        reply
        for key in arm.keys("")
        if not key.startswith(("counters/", "switch/")) and (reply := arm.reply(key))
    ]
    # Some servers leave the figures out when nothing was drafted.
    silence_means_none = (
        any(map(of_reply, replies))
        or (arm.server.dialect == "llama.cpp" and bool(arm.server.speculation.enabled))
        or drafted_elsewhere(arm) is not None
    )
    method = arm.server.speculation.method
    always_drafts = method is not None and not _CHOOSY.search(method)
    readings = {}
    for reply in filter(lambda reply: reply.ok, replies):
        pages = [
            (page.body if (page := arm.reply(f"counters/{when}/{reply.key}")) else None)
            for when in ("before", "after")
        ]
        own, counted = of_reply(reply), of_counters(*pages)
        before, after = map(generated_tokens, pages)
        tokens = reply.usage.completion_tokens or 0
        crowded = before is not None and after is not None and after - before > tokens + 16
        from_counters = counted is not None and (own is None or (own.estimated and not crowded))
        counts = counted if from_counters else own
        if counts is None and silence_means_none:
            counts = Drafting(Definition.ESTIMATE, 0, 0, 0, 0)
        draftable = tokens >= _MIN_TOKENS and (always_drafts or copied(reply))
        readings[LONG if reply.key.startswith(LONG) else reply.key] = Reading(
            reply, counts, from_counters, crowded and from_counters, draftable
        )
    return readings
