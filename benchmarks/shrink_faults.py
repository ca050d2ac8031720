"""Plants each fault that one request can show, audits the engine, shrinks the failure, and runs its script.

    python benchmarks/shrink_faults.py                      every such fault
    python benchmarks/shrink_faults.py stop-overrun --keep DIR

It exits 1 unless nine in ten end as one request of under 1 KB, within two minutes, with a script that
exits 1 on a newly started faulty engine and 0 on a healthy one. CPU seconds are those of Assay and the engine
together. A second run carries on from --results.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path

from detection_cases import CASES, Case
from fuzz_detection import CHECKS
from resumable import each_once

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import Loaded, assemble, load
from assay.engine.config import EngineConfig
from assay.engine.faults import catalogue

TARGET_SHARE, MOST_BYTES, MOST_SECONDS = 0.9, 1000, 120
FURTHER_CASES = (
    Case("history-rewritten-null", "template", ("template.history",), None),
    Case("history-rewritten-empty", "template", ("template.history",), None),
    Case("responses-cut-completed", "routes", ("routes.ending",), None),
    Case("responses-events-unindexed", "routes", ("routes.rules",), None),
    Case("responses-instructions-dropped", "routes", ("routes.prompt",), None),
    Case("messages-named-tool-lost", "routes", ("routes.rules",), None),
    Case("top-k-ignored", "distribution", ("distribution.sampling",), None),
    Case("top-p-ignored", "distribution", ("distribution.sampling",), None),
    Case("spec-lenient-greedy", "distribution", ("distribution.greedy",), "scripted-draft"),
)
# No one reply shows these. Every other fault of the catalogue counts, and is sought by three general probes.
SEVERAL_REQUESTS = {
    "statistics": "spec-greedy-verify spec-biased-sampling spec-lenient spec-lenient-mild temperature-cold "
    "temperature-hot spec-redraw-from-target spec-acceptance-collapse spec-silently-off",
    "an earlier request": "cross-request-leak cache-hit-corrupt state-block-wrong window-cache-trimmed "
    "messages-cache-counted-twice degenerate-repeat",
    "a neighbour": "state-row-crossed load-crowded-start load-prefill-spills load-rare-race neighbours-mixed "
    "penalty-lost-in-batch",
    "a second reply": "unseeded-same-sample messages-temperature-dropped seed-ignored default-top-k-greedy",
    "a reference": "state-position-shift state-not-rolled-back",
}
COLUMNS = ("check", "requests", "bytes", "hit rate", "seconds", "CPU seconds", "script: faulty, mended")


def case_of(fault: str) -> Case:
    listed = (case for case in (*CASES, *FURTHER_CASES) if case.fault == fault)
    checks, draft = tuple(CHECKS.get(fault, ())), "ngram" if catalogue()[fault].needs else None
    return next(listed, Case(fault, "fuzz,routes,template", checks, draft))


@cache
def loaded(model: str, draft: str | None) -> Loaded:
    return load(EngineConfig(model, draft=draft))


def engine(case: Case, fault: str | None) -> AbstractContextManager[str]:
    config = EngineConfig(case.model, draft=case.draft, fault=fault)
    return in_background(assemble(config, loaded(case.model, case.draft)))


def script_exit(case: Case, fault: str | None, script: Path) -> int:
    with engine(case, fault) as url:
        return subprocess.run([sys.executable, "-I", "-S", script, url], capture_output=True).returncode


def measure(scratch: Path, fault: str, seed: int) -> dict:
    case, folder = case_of(fault), scratch / f"{fault}-{seed}"
    with engine(case, fault) as url:
        for name, probes in (("run", case.probes), ("whole", ())):
            result = assay.check(url, probes=probes, seeds=[seed], out=folder / name, page=False)
            failed = [finding.check for finding in result.findings if finding.status == "fail"]
            if own := [check for check in failed if check in case.checks or not case.checks]:
                break
        else:
            return {"check": "the audit missed it", "met": False}
        started, cpu_started = time.monotonic(), time.process_time()
        shrunk = assay.shrink(result.run, own[0], out=folder / "shrunk", minutes=MOST_SECONDS / 60)
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
    row = {"check": f"`{shrunk.check}`", "seconds": round(seconds), "CPU seconds": round(cpu_seconds, 1)}
    if shrunk.scenario is None:
        return row | {"requests": shrunk.reached.value, "met": False}
    script = folder / "shrunk" / "reproduce.py"
    exits = [script_exit(case, planted, script) for planted in (fault, None)] if script.exists() else []
    is_small = len(shrunk.scenario.steps) == 1 and shrunk.request_bytes < MOST_BYTES
    return row | {
        "requests": len(shrunk.scenario.steps),
        "bytes": shrunk.request_bytes,
        "hit rate": f"{shrunk.hits}/{shrunk.tries}",
        "script: faulty, mended": ", ".join(map(str, exits)) or "none",
        "met": is_small and seconds <= MOST_SECONDS and exits == [1, 0],
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("faults", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the runs and the shrunk files")
    parser.add_argument("--results", type=Path, default=Path("assay-runs/shrink-faults.jsonl"))
    options = parser.parse_args()
    excluded = " ".join(SEVERAL_REQUESTS.values()).split()
    faults = options.faults or sorted(catalogue().keys() - excluded)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [[fault, options.seed] for fault in faults]
        rows = each_once(options.results, jobs, partial(measure, options.keep or Path(scratch)))
    print(f"| fault | {' | '.join(COLUMNS)} | target |\n" + "|---" * (len(COLUMNS) + 2) + "|")
    for row in rows:
        cells = " | ".join(str(row.get(column, "")) for column in COLUMNS)
        print(f"| `{row['job'][0]}` | {cells} | {'met' if row['met'] else 'missed'} |")
    met = sum(row["met"] for row in rows)
    print(f"\n{met} of {len(rows)} met the target, which is {TARGET_SHARE:.0%}.")
    return int(met < TARGET_SHARE * len(rows))


if __name__ == "__main__":
    sys.exit(main())
