"""Where replicas differ, every comparison of two replies may have met two servers."""

from msgspec.structs import replace

from assay.records import CANDIDATE, Finding, Status

REPLICAS = "load.replicas"
_CAUSE = f"Replicas behind this URL differ (see {REPLICAS}), which may explain this. Audit each on its own."


def blame_replicas(findings: list[Finding]) -> list[Finding]:
    """Their finding comes first, and replaces the causes of the candidate's other failures."""
    failed = [f for f in findings if f.status is Status.FAIL and f.arm == CANDIDATE]
    replicas = [f for f in failed if f.check == REPLICAS]
    if not replicas:
        return findings
    others = (f for f in findings if f.check != REPLICAS)
    return replicas + [replace(f, cause=_CAUSE) if f in failed else f for f in others]
