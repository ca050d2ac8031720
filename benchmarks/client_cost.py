"""What the client costs, beside aiperf and `vllm-rs bench serve`, on an unpaced mock. About 3 minutes.

python -m benchmarks.client_cost --aiperf PATH --vllm-rs PATH

Install each peer in an environment of its own; one that is not given is left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from assay.evidence.run import Run
from benchmarks.mock import cost_of, mock_server, report

MODEL, TOKENS, CONCURRENCY, MANY = "mock-model", 1000, 16, 400
# Exits as the first request leaves, with the CPU time spent until then.
FIRST_REQUEST = """
import os, time
from assay.client.plain_route import PlainRoute
PlainRoute.fetch = lambda *_, **__: (print(time.process_time(), flush=True), os._exit(0))
from assay.cli import main
main()
"""


def assay_command(url, out, requests, tokens, concurrency):
    return [
        sys.executable, "-m", "assay", "check", url, "--probes", "speed", "--workloads", "prose",
        "--repeats", 1, "--input-tokens", 64, "--output-tokens", tokens, "--round-requests", requests,
        "--concurrency", concurrency, "--out", out, "--waive", "speed=the mock is unpaced",
    ]  # fmt: skip


def aiperf_command(program, url, tokenizer, requests):
    return [
        program, "profile", "--url", url, "--model", MODEL, "--tokenizer", tokenizer, "--streaming",
        "--endpoint-type", "chat", "--isl", 64, "--osl", TOKENS, "--extra-inputs", "ignore_eos:true",
        "--ui-type", "none", "--request-count", requests, "--concurrency", min(requests, CONCURRENCY),
        "--no-gpu-telemetry", "--no-server-metrics",
    ]  # fmt: skip


def rust_command(program, url, tokenizer, requests):
    return [
        program, "bench", "serve", "--base-url", url, "--backend", "openai-chat", "--model", MODEL,
        "--endpoint", "/v1/chat/completions", "--tokenizer", tokenizer, "--dataset-name", "random",
        "--input-len", 64, "--output-len", TOKENS, "--ignore-eos", "--disable-tqdm",
        "--num-prompts", requests, "--max-concurrency", CONCURRENCY,
    ]  # fmt: skip


def peer_costs(command, folder):
    """A four-request run, and the CPU seconds that a million more chunks add."""
    few, many = (cost_of(command(requests), folder) for requests in (4, MANY))
    return few, (many.cpu_s - few.cpu_s) / ((MANY - 4) * TOKENS) * 1e6


def against_peers(url, folder, aiperf, rust):
    few = cost_of(assay_command(url, folder / "few", 4, TOKENS, 4), folder)
    whole = cost_of(assay_command(url, folder / "many", MANY, TOKENS, CONCURRENCY), folder)
    with Run.open(folder / "many") as run:
        note = run.notes.get("speed", "candidate", f"round/{CONCURRENCY}/prose/0")
    own = note.value["client_cpu_s"] / (MANY * TOKENS) * 1e6
    judged = (whole.cpu_s - few.cpu_s) / ((MANY - 4) * TOKENS) * 1e6
    print(
        f"Assay, CPU-s a million chunks: {own:.2f} while collecting, {judged:.2f} with judging and the report"
    )
    tokenizer = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt"], ignore_patterns=["onnx/*"]
    )
    if aiperf:
        theirs, chunks = peer_costs(lambda n: aiperf_command(aiperf, url, tokenizer, n), folder)
        for name, ours, other, limit in (
            ("CPU-s a million chunks", own, chunks, 1 / 8),
            ("CPU-s for four requests", few.cpu_s, theirs.cpu_s, 1 / 5),
            ("Peak MB for four requests", few.peak_mb, theirs.peak_mb, 1 / 5),
        ):
            figure = f"{ours:.2f} against {other:.2f}, a ratio of {ours / other:.3f}"
            yield report(f"{name}, against aiperf", f"at most {limit:.3f}", figure, ours <= limit * other)
    if rust:
        _, chunks = peer_costs(lambda n: rust_command(rust, url, tokenizer, n), folder)
        figure = f"{own:.2f} against {chunks:.2f}, a ratio of {own / chunks:.2f}"
        yield report("CPU-s a million chunks, against vllm-rs", "at most 2", figure, own <= 2 * chunks)


def alone(url, folder):
    command = [sys.executable, "-c", FIRST_REQUEST, "check", url]
    start_s = min(float(subprocess.check_output(command, cwd=folder)) for _ in range(3))
    yield report("CPU-s until the first request", "at most 0.7", f"{start_s:.2f}", start_s <= 0.7)
    small, large = (
        cost_of(assay_command(url, folder / str(n), n, 32, CONCURRENCY), folder) for n in (1000, 10_000)
    )
    figure = f"{small.peak_mb:.0f} MB and {large.peak_mb:.0f} MB"
    yield report(
        "Peak memory at 1,000 and 10,000 requests", "within 20%", figure, large.peak_mb < 1.2 * small.peak_mb
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aiperf")
    parser.add_argument("--vllm-rs")
    given = parser.parse_args()
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Every tool is measured with its bytecode cached.
    with tempfile.TemporaryDirectory() as name, mock_server(Path(name)) as server:
        met = [
            *alone(server.url, Path(name)),
            *against_peers(server.url, Path(name), given.aiperf, given.vllm_rs),
        ]
    sys.exit(not all(met))
