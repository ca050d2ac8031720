"""Plants the twenty held-out faults, and counts those that the default `check` and `fuzz` catch.

    python benchmarks/held_out_detection.py check
    python benchmarks/held_out_detection.py fuzz

To measure an older auditor, unpack its commit with `git archive`, copy src/assay/engine and benchmarks over
it, and run this there. Each audit is appended to --results as it ends, and a second run carries on.
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path

from detection_matrix import loaded, spent
from resumable import each_once

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble
from assay.engine.config import EngineConfig
from assay.engine.faults.held_out.reports import FAULTS, drawn, faults_of
from assay.engine.parts import Parts

# A shorter fuzz sends the first cases of a longer one, so only a miss needs the full time.
FUZZ_MINUTES = (0.5, 5)


def audit(runs: Path, command: str, fault_id: str, seed: int) -> dict:
    """With no fault it is the control: a check that fails there is no catch."""
    fault = next((fault for fault in faults_of(drawn(seed)) if fault.id == fault_id), None)
    draft = "ngram" if fault and fault.needs else None
    folder = runs / f"{command}-{fault_id or 'healthy'}-{seed}"
    for minutes in FUZZ_MINUTES if command == "fuzz" else (None,):
        parts = Parts(**fault.replaces) if fault else Parts()
        engine = assemble(EngineConfig("scripted", draft=draft), loaded("scripted", draft), parts)
        shutil.rmtree(folder, ignore_errors=True)
        started = time.process_time()
        with in_background(engine) as url:
            result = getattr(assay, command)(url, out=folder, page=False, seeds=[seed], minutes=minutes)
        failed = {finding.check: finding.summary for finding in result.findings if finding.status == "fail"}
        if failed:
            break
    cost = {"minutes": minutes, "cpu_s": round(time.process_time() - started, 1), **spent(folder)}
    return {"verdict": result.verdict, "failed": failed, **cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("check", "fuzz"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", nargs="+", default=[fault.id for fault in FAULTS], metavar="ID")
    parser.add_argument("--results", type=Path, default=Path("assay-runs/held-out/results.jsonl"))
    options = parser.parse_args()
    jobs = [[options.command, fault_id, options.seed] for fault_id in options.faults]
    rows = each_once(options.results, jobs, partial(audit, options.results.parent))
    for row in rows:
        print(f"{row['job'][1] or 'healthy':26} {', '.join(row['failed']) or row['verdict']}")
    print(f"{sum(bool(row['failed']) for row in rows)} of {len(rows)} failed")


if __name__ == "__main__":
    main()
