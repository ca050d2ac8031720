"""The distribution probe, with no sibling, on trained drafters: healthy, and under a lenient verifier.

Run: python benchmarks/drafters_lenient.py drafters/dflash2 drafters/mtp --seeds 3 --out runs/lenient
Each drafter is a folder, then any draft options after commas. A run costs about one CPU-minute; finished
runs in --out are kept.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from assay.audit.launch import engine_command, launch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def audit(drafter: str, fault: str, seed: int, out: Path) -> dict:
    folder, *options = drafter.split(",")
    run = out / "-".join([Path(folder).name, *options, fault, str(seed)])
    if not (run / "verdict.json").exists():
        flags = [
            "--draft",
            folder,
            "--draft-tokens",
            "3",
            *(f"--draft-option={option}" for option in options),
        ]
        flags += [] if fault == "none" else ["--fault", fault]
        with launch(engine_command(MODEL, *flags), out / f"{run.name}.log") as server:
            check = ["check", server.url, "--probes", "distribution", "--seeds", str(seed), "--out", str(run)]
            subprocess.run([sys.executable, "-m", "assay", *check], stdout=subprocess.DEVNULL, check=False)
    return json.loads((run / "verdict.json").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drafters", nargs="+")
    parser.add_argument("--faults", default="none,spec-lenient")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    missed = False
    for seed in range(1, arguments.seeds + 1):
        for drafter in arguments.drafters:
            for fault in arguments.faults.split(","):
                result, due = (
                    audit(drafter, fault, seed, arguments.out),
                    "pass" if fault == "none" else "fail",
                )
                figures = next(f for f in result["findings"] if f["check"] == "distribution.sampling")[
                    "figures"
                ]
                missed |= result["verdict"] != due
                print(
                    f"{drafter}, fault {fault}, seed {seed}: {result['verdict']} (target {due}) after "
                    f"{figures['tokens']} tokens and {figures['drill_draws']} repeated draws, "
                    f"evidence 10^{figures['log10_evidence']:.1f}",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
