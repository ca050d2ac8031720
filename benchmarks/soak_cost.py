"""What a soak costs the client, and whether its figures are aiperf's. It needs two idle cores.

    python -m benchmarks.soak_cost [--requests 100000]
    python -m benchmarks.soak_cost --aiperf PATH --trace mooncake.jsonl [--rows 150]

The server is a mock that gives every question its right answer, so each reply is judged in full.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.mock import cost_of, mock_server, report
from tests.support import hub

MODULE = "tests.load.servers"

PACE = {"ttft_s": 0.5, "tpot_s": 0.02, "answer_tokens": 100_000}


def soaked(url, folder, *flags):
    cost = cost_of([sys.executable, "-m", "assay", "soak", url, "--out", folder / "run", *flags], folder)
    findings = json.loads((folder / "run/verdict.json").read_text())["findings"]
    return cost, next(one for one in findings if one["check"] == "load.figures")["figures"]["levels"][0]


def alone(folder, requests):
    with mock_server(folder, MODULE) as server:
        cost, level = soaked(server.url, folder, "--requests", requests, "--concurrency", 64)
    rate, tokens = requests / cost.cpu_s, level["output_tokens_per_s"] / level["requests_per_s"]
    figure = f"{rate:,.0f}, at {tokens:.0f} chunks a reply, with start-up and the report"
    yield report("Judged requests a CPU-second", "at least 500", figure, rate >= 500)
    yield report(
        f"Peak memory for {requests:,}", "under 200 MB", f"{cost.peak_mb:.0f} MB", cost.peak_mb < 200
    )


def beside_aiperf(folder, program, trace, rows):
    (part := folder / "trace.jsonl").write_text("\n".join(trace.read_text().splitlines()[:rows]))
    snapshot_download(hub.MODEL, revision=hub.COMMIT)  # aiperf takes a name, and needs all its files.
    with mock_server(folder, MODULE, **PACE) as server:
        cost, level = soaked(server.url, folder, "--trace", part)
        command = [
            program, "profile", "--url", server.url, "--model", "mock-model", "--tokenizer", hub.MODEL,
            "--streaming", "--endpoint-type", "chat", "--input-file", part, "--fixed-schedule",
            "--custom-dataset-type", "mooncake_trace", "--use-server-token-count", "--ui-type", "none",
            "--extra-inputs", "ignore_eos:true", "--no-gpu-telemetry", "--no-server-metrics",
        ]  # fmt: skip
        their_cost = cost_of(command, folder)
    theirs = json.loads(next(folder.rglob("profile_export_aiperf.json")).read_text())
    figures = {
        "request_throughput": level["requests_per_s"],
        "output_token_throughput": level["output_tokens_per_s"],
        "time_to_first_token": level["ttft_ms"]["mean"],
        "inter_token_latency": level["tpot_ms"]["mean"],
        "request_latency": level["e2el_ms"]["mean"],
    }
    for name, ours in figures.items():
        other = theirs[name]["avg"]
        figure = f"{ours:,.2f} against {other:,.2f}, {ours / other - 1:+.2%}"
        yield report(name, "within 2%", figure, abs(ours / other - 1) <= 0.02)
    figure = f"{cost.cpu_s:.1f} s against {their_cost.cpu_s:.1f} s, {cost.cpu_s / their_cost.cpu_s:.2f}"
    yield report("CPU", "at most a third", figure, 3 * cost.cpu_s <= their_cost.cpu_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--aiperf")
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--rows", type=int, default=150)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if given.aiperf:
            met = list(beside_aiperf(Path(name), given.aiperf, given.trace, given.rows))
        else:
            met = list(alone(Path(name), given.requests))
    sys.exit(not all(met))
