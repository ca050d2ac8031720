"""Plants each fault, audits the engine over HTTP, and rewrites the tables in docs/measurements.md.

    python benchmarks/detection_matrix.py                  each fault x 20 seeds, by its own probes alone
    python benchmarks/detection_matrix.py --whole --seeds 2    the same, by whole default audits
    python benchmarks/detection_matrix.py --healthy 300    whole audits with no fault: the false-alarm rate
    python benchmarks/detection_matrix.py --real           each fault once on SmolLM2
    python benchmarks/detection_matrix.py --real --healthy 5

Each audit is appended to --results as it ends, and a second run carries on from there.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import median

from detection_cases import CASES, HEALTHY, REAL_MODEL, Case
from resumable import read
from scipy.stats import binomtest

import assay
from assay.client.reply import parse
from assay.engine.api.server import in_background
from assay.engine.assembly import Loaded, assemble, load
from assay.engine.config import EngineConfig
from assay.evidence.run import Run

PAGE = Path(__file__).parents[1] / "docs" / "measurements.md"
TARGET_SHARE, TARGET_EACH, FALSE_ALARM_RATE = 0.97, 17 / 20, 0.01
# A whole audit fills the window several times, which takes a CPU minutes. Some faults need the longer one.
FAULTY_WINDOW_TOKENS, HEALTHY_WINDOW_TOKENS = 4096, 2048


@lru_cache(8)
def loaded(model: str, draft: str | None) -> Loaded:
    return load(EngineConfig(model, draft=draft))


def audit(case: Case, seed: int, keep: Path) -> dict:
    """One audit. Its run folder is kept under `keep` if the outcome is not the one wanted."""
    real_window = FAULTY_WINDOW_TOKENS if case.fault else HEALTHY_WINDOW_TOKENS
    window = None if case.model.startswith("scripted") else real_window
    config = EngineConfig(case.model, draft=case.draft, max_model_len=window)
    engine = assemble(replace(config, fault=case.fault or None), loaded(case.model, case.draft))
    started = time.process_time()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        settings = {"seeds": [seed], "probes": case.probes.split(",") if case.probes else []}
        if case.with_sibling:
            sibling = assemble(EngineConfig(case.draft), loaded(case.draft, None))
            settings |= {"thorough": True, "sibling": stack.enter_context(in_background(sibling))}
        result = assay.check(stack.enter_context(in_background(engine)), out=folder, page=False, **settings)
        failed = {finding.check: finding.summary for finding in result.findings if finding.status == "fail"}
        undecided = {f.check: f.summary for f in result.findings if f.status == "inconclusive"}
        caught = [check for check in case.checks if check in failed]
        if not caught if case.fault else result.verdict != "pass":
            shutil.copytree(folder, keep / f"{case.fault or 'healthy'}-{seed}", dirs_exist_ok=True)
        cost = spent(folder)
    outcome = {"caught": caught, "failed": failed, "inconclusive": undecided}
    return identity(case, seed) | outcome | cost | {"cpu_s": round(time.process_time() - started, 1)}


def identity(case: Case, seed: int) -> dict:
    server = {"fault": case.fault, "model": case.model, "draft": case.draft}
    return {"format": 1, **server, "seed": seed, "probes": case.probes}


def spent(folder: Path) -> dict:
    with Run.open(folder) as run:
        journal = run.exchanges
        ids = [one for probe, arm in journal.groups() for one in journal.ids_of(probe, arm)]
        usages = [parse(journal.by_id(one)).usage for one in ids]
    return {
        "requests": len(usages),
        "prompt_tokens": sum(usage.prompt_tokens or 0 for usage in usages),
        "completion_tokens": sum(usage.completion_tokens or 0 for usage in usages),
    }


def wanted(options: argparse.Namespace) -> list[tuple[Case, int]]:
    """Seed by seed, so that a run which is cut short has covered every fault equally."""
    if options.healthy:
        servers = [(REAL_MODEL, "ngram"), (REAL_MODEL, None)] if options.real else HEALTHY
        turns = ((servers[(seed - 1) % len(servers)], seed) for seed in range(1, options.healthy + 1))
        return [(Case("", "", (), draft, model), seed) for (model, draft), seed in turns]
    cases = [case for case in CASES if not options.faults or case.fault in options.faults]
    if options.whole:
        cases = [replace(case, probes="") for case in cases]
    if options.real:
        return [(case.on_real_model(), 1) for case in cases if not case.beyond_small_models]
    return [(case, seed) for seed in range(1, options.seeds + 1) for case in cases]


def rows_of(results: list[dict], case: Case) -> list[dict]:
    return [
        r for r in results if (r["fault"], r["model"], r["draft"]) == (case.fault, case.model, case.draft)
    ]


def on_real_model(results: list[dict], case: Case) -> str:
    real = ["caught" if row["caught"] else "missed" for row in rows_of(results, case.on_real_model())]
    return case.beyond_small_models or (real[-1] if real else "not run")


def matrix(results: list[dict]) -> tuple[str, bool]:
    lines = [
        "| Fault | Caught by | Model, drafter | Rate | Requests | Tokens in / out | On SmolLM2 |",
        "|---" * 7 + "|",
    ]
    counts = []
    for case in CASES:
        if not (rows := rows_of(results, case)):
            lines.append(f"| `{case.fault}` | not run |{' |' * 4} {on_real_model(results, case)} |")
            continue
        counts.append((sum(bool(row["caught"]) for row in rows), len(rows)))
        checks = Counter(check for row in rows for check in row["caught"])
        cost = [
            f"{median(row[name] for row in rows):,.0f}"
            for name in ("requests", "prompt_tokens", "completion_tokens")
        ]
        cells = (
            f"`{case.fault}`" + " (`--thorough --sibling`)" * case.with_sibling,
            ", ".join(f"`{check}`" for check, _ in checks.most_common()) or "nothing",
            f"{case.model}, {case.draft or 'none'}",
            "{}/{}".format(*counts[-1]),
            cost[0],
            f"{cost[1]} / {cost[2]}",
            on_real_model(results, case),
        )
        lines.append(f"| {' | '.join(cells)} |")
    caught, total = sum(count[0] for count in counts), sum(count[1] for count in counts)
    worst = min(counts, key=lambda count: count[0] / count[1], default=(0, 0))
    met = caught >= TARGET_SHARE * total and worst[0] >= TARGET_EACH * worst[1]
    met &= all(on_real_model(results, case) != "missed" for case in CASES)
    summary = f"Caught in all: {caught} of {total}. The worst fault: {worst[0]} of {worst[1]}."
    if all(row["model"].startswith("scripted") for row in results):
        lines = [line.rsplit("|", 2)[0] + "|" for line in lines]
    return "\n".join([*lines, "", summary]), met


def false_alarms(results: list[dict]) -> tuple[str, bool]:
    lines = [
        "| Model | Whole audits | Failed | Inconclusive | False alarms, 95% interval |",
        "|---" * 5 + "|",
    ]
    met = True
    for name, scripted in (("scripted (five set-ups in turn)", True), ("SmolLM2-135M", False)):
        rows = [
            row for row in results if not row["fault"] and row["model"].startswith("scripted") == scripted
        ]
        if rows:
            failed = sum(bool(row["failed"]) for row in rows)
            undecided = sum(bool(row["inconclusive"]) and not row["failed"] for row in rows)
            low, high = binomtest(failed, len(rows)).proportion_ci()
            met &= low <= FALSE_ALARM_RATE if scripted else not failed
            lines.append(f"| {name} | {len(rows)} | {failed} | {undecided} | {low:.1%} to {high:.1%} |")
    return "\n".join(lines), met


def publish(name: str, table: str) -> None:
    between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(between.sub(lambda _: table + "\n", PAGE.read_text()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--faults", nargs="+", choices=[case.fault for case in CASES], metavar="ID")
    parser.add_argument("--healthy", type=int, metavar="AUDITS")
    parser.add_argument("--whole", action="store_true", help="Run every default probe on each fault.")
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("assay-runs/detection/results.jsonl"))
    parser.add_argument("--minutes", type=float, help="Start no audit after this long (28; --real: 8).")
    parser.add_argument("--no-docs", action="store_true", help="Print the table, and leave the page alone.")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    usual = 8 if options.real else 28  # One real audit can take 20 minutes.
    minutes = usual if options.minutes is None else options.minutes
    deadline, left = time.monotonic() + 60 * minutes, 0
    for case, seed in wanted(options):
        if any(identity(case, seed).items() <= row.items() for row in read(options.results)):
            continue
        if time.monotonic() > deadline:
            left += 1
            continue
        row = audit(case, seed, options.results.parent)
        with options.results.open("a") as file:
            file.write(json.dumps(row) + "\n")
        shown = row["caught"] or row["failed"] or row["inconclusive"] or "nothing found"
        print(f"{case.fault or 'healthy'} on {case.model}, seed {seed}: {shown}", file=sys.stderr)
    name, build = ("false alarms", false_alarms) if options.healthy else ("matrix", matrix)
    table, met = build(read(options.results))
    if not options.no_docs:
        publish(name, table)
    print(table, f"{left} audits are left: run again" if left else "pass" if met else "miss", sep="\n")
    return 0 if met and not left else 1


if __name__ == "__main__":
    sys.exit(main())
