"""Plants the reported faults with thresholds and wording drawn by seed, and audits the engine over HTTP.

    python benchmarks/fuzz_detection.py --seeds 10            each fault, by the brief fuzz probe alone
    python benchmarks/fuzz_detection.py --seeds 2 --whole     the same, by whole default audits
    python benchmarks/fuzz_detection.py --healthy 100         no fault: the false alarms
    python benchmarks/fuzz_detection.py --seeds 5 --hidden    as plain OpenAI, with no token ids or prompts

Each audit is appended to --results as it ends, and a second run carries on from there.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from detection_cases import HEALTHY
from detection_matrix import loaded, spent
from resumable import each_once

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble
from assay.engine.config import EngineConfig
from assay.engine.faults.reported import drawn, faults_of
from assay.engine.parts import Parts

# Any other failure does not count as a catch.
CHECKS = {
    "prompt-of-draft-length": {"fuzz.prompt_length", "fuzz.rescored"},
    "long-reply": {"fuzz.long_reply"},
    "min-tokens-ignored": {"protocol.min_tokens"},
    "developer-dropped": {"fuzz.reach"},
    "choices-share-parser": {"fuzz.answer"},
    "closing-tag-in-argument": {"tools.strict", "fuzz.text"},
    "tool-stream-usage-zero": {"protocol.usage"},
    "window-cache-trimmed": {"fuzz.answer"},
    "unseeded-same-sample": {"fuzz.variety"},
}


def audit(fault_id: str, seed: int, whole: bool, hidden: bool) -> dict:
    model, draft = ("scripted", None) if fault_id else HEALTHY[seed % len(HEALTHY)]
    replaces = next((fault.replaces for fault in faults_of(drawn(seed)) if fault.id == fault_id), {})
    engine = assemble(EngineConfig(model, draft=draft), loaded(model, draft), Parts(**replaces))
    started = time.process_time()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        url = stack.enter_context(in_background(engine))
        settings = {
            "seeds": [seed],
            "probes": [] if whole else ["fuzz"],
            "dialect": "openai" if hidden else None,
        }
        result = assay.check(url, out=folder, page=False, **settings)
        cpu_s, cost = round(time.process_time() - started, 1), spent(folder)
    alarms = {f.check: f.summary for f in result.findings if f.status in ("fail", "inconclusive")}
    failed = {finding.check for finding in result.findings if finding.status == "fail"}
    return {"caught": sorted(failed & CHECKS.get(fault_id, set())), "alarms": alarms, "cpu_s": cpu_s, **cost}


def report(rows: list[dict]) -> bool:
    """Prints a line for each fault, and says whether the targets are met."""
    by_fault, met = defaultdict(list), True
    for row in rows:
        by_fault[row["job"][0]].append(row)
    for fault_id, own in by_fault.items():
        missed = [row["job"][1] for row in own if not row["caught"]]
        alarmed = [row["job"][1] for row in own if row["alarms"]]
        outcome = f"{len(own) - len(missed)} of {len(own)} caught, missed seeds {missed}"
        if not fault_id:
            outcome = f"{len(alarmed)} alarms in {len(own)} audits, at seeds {alarmed}"
        met &= not missed if fault_id else len(alarmed) <= len(own) // 100
        cost = (
            f"{median(row[name] for row in own):g} {name}"
            for name in ("requests", "completion_tokens", "cpu_s")
        )
        print(f"{fault_id or 'healthy':24} {outcome}; median {', '.join(cost)}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--healthy", type=int, default=0, metavar="AUDITS")
    parser.add_argument("--faults", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--hidden", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("assay-runs/fuzz-detection.jsonl"))
    options = parser.parse_args()
    seeds, faults = (options.healthy, [""]) if options.healthy else (options.seeds, options.faults)
    jobs = [[fault, seed, options.whole, options.hidden] for seed in range(1, seeds + 1) for fault in faults]
    sys.exit(0 if report(each_once(options.results, jobs, audit)) else 1)


if __name__ == "__main__":
    main()
