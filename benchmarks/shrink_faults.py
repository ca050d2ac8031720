"""Plants each fault, audits the engine, shrinks the failure, and runs its script.

    python benchmarks/shrink_faults.py                      every fault
    python benchmarks/shrink_faults.py stop-overrun --keep DIR

It exits 1 unless nine in ten of the faults that one request can show end as one request of under 1 KB, within
two minutes, with a script that exits 1 on a newly started faulty engine and 0 on a healthy one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from detection_cases import CASES, Case

import assay
from assay.audit.shrinking.shrink import shrink
from assay.engine.api.server import in_background
from assay.engine.assembly import Loaded, assemble, load
from assay.engine.config import EngineConfig

TARGET_SHARE, MOST_BYTES, MOST_SECONDS = 0.9, 1000, 120
FURTHER_CASES = tuple(
    Case(fault, "template", ("template.history",), None)
    for fault in ("history-rewritten-null", "history-rewritten-empty")
)
# No one reply shows these: each takes an earlier request, or statistics over many. Every other fault counts.
SEVERAL_REQUESTS = {
    *("spec-greedy-verify", "spec-biased-sampling", "spec-acceptance-collapse", "spec-silently-off"),
    *("cross-request-leak", "cache-hit-corrupt"),
}


@cache
def loaded(model: str, draft: str | None) -> Loaded:
    return load(EngineConfig(model, draft=draft))


def engine(case: Case, fault: str | None) -> AbstractContextManager[str]:
    config = EngineConfig(case.model, draft=case.draft, fault=fault)
    return in_background(assemble(config, loaded(case.model, case.draft)))


def script_exit(case: Case, fault: str | None, script: Path) -> int:
    with engine(case, fault) as url:
        return subprocess.run([sys.executable, "-I", "-S", script, url], capture_output=True).returncode


def measure(case: Case, seed: int, folder: Path) -> tuple[bool, list[str]]:
    """Whether it met the target, and its row."""
    with engine(case, case.fault) as url:
        result = assay.check(url, probes=case.probes, seeds=[seed], out=folder / "run", page=False)
        failed = [f.check for f in result.findings if f.status == "fail" and f.check in case.checks]
        if not failed:
            return False, ["the audit missed it", *[""] * 5]
        started = time.monotonic()
        shrunk = shrink(result.run, failed[0], out=folder / "shrunk", minutes=MOST_SECONDS / 60)
        seconds = time.monotonic() - started
    if shrunk.scenario is None:
        return False, [f"`{shrunk.check}`", shrunk.reached.value, "", "", f"{seconds:.0f}", ""]
    script = folder / "shrunk" / "reproduce.py"
    exits = [script_exit(case, fault, script) for fault in (case.fault, None)] if script.exists() else []
    is_small = len(shrunk.scenario.steps) == 1 and shrunk.request_bytes < MOST_BYTES
    row = [f"`{shrunk.check}`", str(len(shrunk.scenario.steps)), f"{shrunk.request_bytes:,}"]
    row += [f"{shrunk.hits}/{shrunk.tries}", f"{seconds:.0f}", ", ".join(map(str, exits)) or "none"]
    return is_small and seconds <= MOST_SECONDS and exits == [1, 0], row


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("faults", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the runs and the shrunk files")
    options = parser.parse_args()
    cases = [case for case in (*CASES, *FURTHER_CASES) if not case.with_sibling]
    print("| Fault | Check | Requests | Bytes | Hit rate | Seconds | Script: faulty, mended | Target |")
    print("|---" * 8 + "|")
    counted = []
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for case in cases if not options.faults or case.fault in options.faults):
            met, row = measure(case, options.seed, (options.keep or Path(scratch)) / case.fault)
            counts = case.fault not in SEVERAL_REQUESTS
            counted += [met] * counts
            verdict = ("met" if met else "missed") if counts else "not one request"
            print(f"| `{case.fault}` | {' | '.join(row)} | {verdict} |", flush=True)
    print(f"\n{sum(counted)} of {len(counted)} met the target, which is {TARGET_SHARE:.0%}.")
    return int(sum(counted) < TARGET_SHARE * len(counted))


if __name__ == "__main__":
    sys.exit(main())
