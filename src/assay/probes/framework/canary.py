"""Where known answers give way to rescoring.

On a trained model each sees faults that the other cannot: a server's own prefill agrees with a fault of
prefill, and a planted code outlives one wrong block. A canary knows no answers, so only rescoring judges it.
"""

from collections.abc import Iterator
from typing import Any

from assay.oracles.checks import Check
from assay.probes.framework.view import View
from assay.records import Finding, Status


def on_a_canary(view: View[Any]) -> bool:
    return any(arm.server.canary for arm in view.arms)


def left_to_state(view: View[Any], by: str, *checks: Check) -> Iterator[Finding]:
    """`by` names the check that stands for these on a canary."""
    summary = f"on a canary, this is left to {by}"
    if "state" not in view.manifest.probes:
        summary += "; add state to --probes"
    for check in checks:
        yield Finding(check.id, view.candidate.name, Status.SKIPPED, summary, expected=check.expected)
