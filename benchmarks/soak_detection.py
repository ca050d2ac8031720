"""What a load catches on the scripted engine, and how often it cries wolf.

    python benchmarks/soak_detection.py race       soaks of 10,000 requests, with 4 in 10,000 spoilt
    python benchmarks/soak_detection.py healthy    the same with no fault; every fifth has a weak model
    python benchmarks/soak_detection.py audits     default audits of two load faults, with drawn thresholds

A second run carries on from --results.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from detection_matrix import loaded
from resumable import each_once

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble
from assay.engine.config import EngineConfig
from assay.engine.faults.load import SEED_VARIABLE

FAULTS = {
    "race": ["load-rare-race"],
    "healthy": [None],
    "audits": ["load-crowded-start", "load-prefill-spills"],
}
REQUESTS, CONCURRENCY, CAUGHT_SHARE = 10_000, 64, 0.9


def measure(mode: str, fault: str | None, seed: int) -> dict:
    os.environ[SEED_VARIABLE] = (
        "" if (mode, seed) == ("audits", 1) else str(seed)
    )  # The first is as reported.
    model = "scripted-weak" if mode == "healthy" and seed % 5 == 2 else "scripted-plain"
    engine, started = assemble(EngineConfig(model, fault=fault), loaded(model, None)), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, in_background(engine) as url:
        how = {"seeds": [seed], "out": folder, "page": False}
        if mode == "audits":
            result = assay.check(url, **how)
        else:
            result = assay.soak(url, requests=REQUESTS, concurrency=CONCURRENCY, **how)
    answers = result.find("load.answers")
    outcome = {"verdict": result.verdict, "reason": result.reason, "answers": answers.status, "model": model}
    return outcome | {"summary": answers.summary, "seconds": round(time.monotonic() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=FAULTS)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--results", type=Path, default=Path("assay-runs/soak-detection.jsonl"))
    given = parser.parse_args()
    jobs = [[given.mode, fault, seed] for seed in range(1, given.runs + 1) for fault in FAULTS[given.mode]]
    rows = each_once(given.results, jobs, measure)
    for row in rows:
        print(
            f"{row['job'][1] or row['model']}, seed {row['job'][2]}: {row['verdict']}; {row['summary'][:150]}"
        )
    right = sum(
        row["verdict"] == "pass" if given.mode == "healthy" else row["answers"] == "fail" for row in rows
    )
    print(f"{right} of {len(rows)} {'passed' if given.mode == 'healthy' else 'were caught'}")
    sys.exit(right < len(rows) * (CAUGHT_SHARE if given.mode == "race" else 1))


if __name__ == "__main__":
    main()
