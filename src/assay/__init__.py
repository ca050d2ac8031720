"""Assay tells you whether a faster LLM server still gives the right answers."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from assay.asks import Ask, Turn
    from assay.audit.bisecting.bisect import bisect
    from assay.audit.fuzzing import fuzz
    from assay.audit.reporting import render
    from assay.audit.runner import check, compare, judge
    from assay.audit.shrinking.shrink import shrink
    from assay.audit.soak import soak
    from assay.audit.target import Target
    from assay.audit.verification import verify
    from assay.canary.checkpoint import write_canary
    from assay.errors import AssayError
    from assay.evidence.seal import seal_folder
    from assay.probes.framework.registry import build_settings
    from assay.records import Finding, Result, Status, Verdict
    from assay.scenariofile import read_scenario, write_scenario
    from assay.scenarios import Scenario, Step
    from assay.settings import Settings
    from assay.suites.samples import Scores
    from assay.suites.scoring import score

__all__ = [
    "Ask",
    "AssayError",
    "Finding",
    "Result",
    "Scenario",
    "Scores",
    "Settings",
    "Status",
    "Step",
    "Target",
    "Turn",
    "Verdict",
    "bisect",
    "build_settings",
    "check",
    "compare",
    "fuzz",
    "judge",
    "read_scenario",
    "render",
    "score",
    "seal_folder",
    "shrink",
    "soak",
    "verify",
    "write_canary",
    "write_scenario",
]

# Loaded on use, so that importing `assay.chat` or the engine does not load the auditor.
_HOMES = {
    "asks": ("Ask", "Turn"),
    "scenariofile": ("read_scenario", "write_scenario"),
    "scenarios": ("Scenario", "Step"),
    "audit.runner": ("check", "compare", "judge"),
    "audit.soak": ("soak",),
    "audit.fuzzing": ("fuzz",),
    "audit.shrinking.shrink": ("shrink",),
    "audit.bisecting.bisect": ("bisect",),
    "audit.reporting": ("render",),
    "audit.verification": ("verify",),
    "evidence.seal": ("seal_folder",),
    "audit.target": ("Target",),
    "canary.checkpoint": ("write_canary",),
    "errors": ("AssayError",),
    "probes.framework.registry": ("build_settings",),
    "records": ("Finding", "Result", "Status", "Verdict"),
    "settings": ("Settings",),
    "suites.samples": ("Scores",),
    "suites.scoring": ("score",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"assay.{home}"), name)
    raise AttributeError(f"module 'assay' has no attribute {name!r}")
