"""What the state probe catches, and how often it cries wolf.

    python benchmarks/state_detection.py faults [--runs 20]         the engine's state faults, with a canary
    python benchmarks/state_detection.py faults --model MODEL       the same with a trained model
    python benchmarks/state_detection.py changed                    llama.cpp with a wrong rotary base or q4_0
    python benchmarks/state_detection.py healthy [--runs 100]       whole audits of canaries on llama.cpp
    python benchmarks/state_detection.py rounding --model MODEL     a trained model in bfloat16, on the engine

`changed` and `healthy` need llama-server on the PATH. A second run carries on from --results.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from resumable import each_once

import assay
from assay.audit.launch import PORT, launch
from assay.client.reply import parse
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.evidence.run import Run
from assay.oracles.schemas import breach
from assay.records import Finding, Reply, Status

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.canary.configs import CONFIGS, saved

# By fault: its drafter, and the checks that name it.
FAULTS = {
    "state-block-wrong": (None, {"state.cache_hit"}),
    "state-position-shift": (None, {"state.cold"}),
    "state-row-crossed": (None, {"state.batch"}),
    "state-not-rolled-back": ("ngram", {"state.rejected_draft"}),
}
CHANGES = {
    "a rotary base 2% too high": ("--rope-freq-base", "10200"),
    "a q4_0 KV cache": ("-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0"),
}
FAMILIES = {  # with the flags that avoid a real fault of b9222
    "dense": (),
    "sliding": ("--ctx-checkpoints", "0"),  # It restores one prompt's first token for another.
    "experts": (),
    "hybrid": ("--no-cache-prompt",),  # It aborts on a prompt that it has just answered with one token.
}
WINDOW, SLOTS = 768, 4
DEEP_WINDOW = 1300  # past the depth at which positions shift
SMALL_BUDGET_TOKENS = 6000
# Faults that llama.cpp b9222 really has: docs/findings.md. Any other failure counts as a false alarm.
REAL_FAULTS = (
    "structured.json_object",
    "stream.text",
    "routes.rules",
    "routes.ending",
    "tools.choice",
    "protocol.echo",
)
CAUGHT_SHARE, MOST_SECONDS = 19 / 20, 60
scratch = Path(tempfile.mkdtemp())


@cache
def canary(family: str) -> Path:
    like = saved(scratch, CONFIGS[family]) if family in CONFIGS else None
    return assay.write_canary(scratch / family, like=like, gguf=True)


@cache
def loaded(model: str, draft: str | None, dtype: str):
    return load(EngineConfig(model, draft=draft, dtype=dtype))


def engine(model: str, draft: str | None = None, dtype: str = "auto", **config):
    whole = EngineConfig(model, draft=draft, dtype=dtype, **config)
    return in_background(assemble(whole, loaded(model, draft, dtype)))


def comes_of_bad_utf8(check: str, reply: Reply) -> bool:
    """Its grammar takes ill-formed bytes for one character. They break its parser, or arrive as several."""
    if check == "completion.finished":
        return "Failed to parse input" in reply.failure and "\ufffd" in reply.failure
    if check != "structured.schema" or "\ufffd" not in reply.answer:
        return False
    return breach(re.sub("\ufffd+", "?", reply.answer), reply.ask.format.schema) is None


def is_real_fault(finding: Finding, folder: str) -> bool:
    """Bad UTF-8 excuses a finding only if each of its failures comes of that."""
    if finding.check in REAL_FAULTS:
        return True
    if finding.status is not Status.FAIL or finding.figures.get("failed") != len(finding.exchanges):
        return False
    with Run.open(folder) as run:
        replies = (parse(run.exchanges.by_id(cited)) for cited in finding.exchanges)
        return all(comes_of_bad_utf8(finding.check, reply) for reply in replies)


def audit(url: str, seed: int, probes=("state",), **settings) -> dict:
    started = time.monotonic()
    folder = tempfile.mkdtemp(dir=scratch)
    result = assay.check(url, probes=probes, seeds=[seed], out=folder, page=False, **settings)
    by_status = defaultdict(dict)
    for finding in result.findings:
        if not is_real_fault(finding, folder):
            by_status[finding.status.value][finding.check] = finding.summary
    passed = [check for check in by_status["pass"] if check.startswith("state.")]
    outcome = {"failed": by_status["fail"], "undecided": by_status["inconclusive"], "passed": passed}
    return outcome | {"seconds": round(time.monotonic() - started, 1), "run": folder}


def planted(model: str | None, fault: str, seed: int) -> dict:
    window = DEEP_WINDOW if fault == "state-position-shift" else WINDOW
    with engine(model or str(canary("dense")), FAULTS[fault][0], fault=fault, max_model_len=window) as url:
        return audit(url, seed)


def on_llama_cpp(name: str, seed: int) -> dict:
    """A changed server has llama.cpp's usual window, and its time includes starting the reference."""
    folder = canary(name if name in FAMILIES else "dense")
    command = ["llama-server", "-m", str(folder / "canary.gguf"), "--host", "127.0.0.1", "--port", PORT]
    command += ["--offline", "-t", "1", "--poll", "0"]
    command += CHANGES.get(name) or ("-np", str(SLOTS), "-c", str(SLOTS * WINDOW), *FAMILIES[name])
    with ExitStack() as stack:
        server = stack.enter_context(launch(command, scratch / "llama-server.log"))
        if name in CHANGES:
            return audit(server.url, seed, reference=str(folder))
        return audit(server.url, seed, probes=(), reference=stack.enter_context(engine(str(folder))))


def rounded(model: str, seed: int) -> dict:
    with engine(model, dtype="bfloat16", max_model_len=WINDOW) as url:
        return audit(url, seed, token_budget=SMALL_BUDGET_TOKENS)


def report(mode: str, name: str, rows: list[dict]) -> bool:
    slowest = max(row["seconds"] for row in rows)
    if mode in ("faults", "changed"):
        checks = FAULTS[name][1] if mode == "faults" else {"state.reference"}
        caught = sum(bool(checks & row["failed"].keys()) for row in rows)
        print(f"{name}: caught in {caught} of {len(rows)}; the slowest audit took {slowest:.0f} s")
        return caught >= CAUGHT_SHARE * len(rows) and (mode == "faults" or slowest <= MOST_SECONDS)
    failed, undecided = (sum(bool(row[kind]) for row in rows) for kind in ("failed", "undecided"))
    always = set.intersection(*(set(row["passed"]) for row in rows))
    print(f"{name}: {failed} failed and {undecided} inconclusive of {len(rows)}; all passed {sorted(always)}")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["faults", "changed", "healthy", "rounding"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--model")
    parser.add_argument("--results", type=Path, default=Path("assay-runs/state-detection"))
    given = parser.parse_args()
    names, runs, measure = {
        "faults": (FAULTS, 20, partial(planted, given.model)),
        "changed": (CHANGES, 1, on_llama_cpp),
        "healthy": (FAMILIES, 100, on_llama_cpp),
        "rounding": ([given.model], 3, rounded),
    }[given.mode]
    seeds = (given.runs or runs) // (len(FAMILIES) if given.mode == "healthy" else 1)
    jobs = [[name, seed] for seed in range(1, seeds + 1) for name in names]
    rows = each_once(
        given.results / f"{given.mode}-{Path(given.model or 'canary').name}.jsonl", jobs, measure
    )
    met = [report(given.mode, name, [row for row in rows if row["job"][0] == name]) for name in names]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
