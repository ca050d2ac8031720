"""What the client costs on a paced load, beside `vllm-rs bench serve` and aiperf. It needs two idle cores.

    python -m benchmarks.client_cost [--vllm-rs PATH] [--aiperf PATH] [--runs 3]
    python -m benchmarks.client_cost --footprint

The load is 256 streams of 50 tokens a second, a token to a chunk. Each tool plays it with short replies and
with long ones, and the difference in its CPU time gives the cost of a million more chunks, with its judging
and its report. Assay also plays it through aiohttp, which it otherwise uses only for TLS and proxies.
A run takes about half a minute a tool. `--footprint` measures start-up and memory instead.

Install each peer in an environment of its own. `vllm-rs` is the file vllm/vllm-rs of vLLM's wheel.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import uuid
from functools import partial
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download

from benchmarks.mock import cost_of, mock_server, report
from tests.support import hub

MODEL = "mock-model"
STREAMS, TPOT_S, SHORT_TOKENS, LONG_TOKENS = 256, 0.02, 50, 1000
ASSAY, OVER_AIOHTTP, RUST, AIPERF = "Assay", "Assay over aiohttp", "vllm-rs", "aiperf"
AS_RELEASED = "from assay.cli import main; main()"
WITH_AIOHTTP = f"""
from assay.client import transport
from assay.client.session_route import SessionRoute
transport._route = SessionRoute
{AS_RELEASED}
"""
# Exits as the first request leaves, with the CPU time spent until then.
FIRST_REQUEST = f"""
import os, time
from assay.client.plain_route import PlainRoute
PlainRoute.fetch = lambda *_, **__: (print(time.process_time(), flush=True), os._exit(0))
{AS_RELEASED}
"""


def assay_command(program, url, tokens, requests=STREAMS, streams=STREAMS):
    return [
        sys.executable, "-c", program, "check", url, "--probes", "speed", "--workloads", "prose",
        "--repeats", 1, "--input-tokens", 64, "--output-tokens", tokens, "--round-requests", requests,
        "--concurrency", streams, "--out", uuid.uuid4().hex, "--waive", "speed=only its cost is measured",
    ]  # fmt: skip


def aiperf_command(program, tokenizer, url, tokens):
    return [
        program, "profile", "--url", url, "--model", MODEL, "--tokenizer", tokenizer, "--streaming",
        "--endpoint-type", "chat", "--isl", 64, "--osl", tokens, "--extra-inputs", "ignore_eos:true",
        "--ui-type", "none", "--request-count", STREAMS, "--concurrency", STREAMS,
        "--no-gpu-telemetry", "--no-server-metrics",
    ]  # fmt: skip


def rust_command(program, tokenizer, url, tokens):
    return [
        program, "bench", "serve", "--base-url", url, "--backend", "openai-chat", "--model", MODEL,
        "--endpoint", "/v1/chat/completions", "--tokenizer", tokenizer, "--dataset-name", "random",
        "--input-len", 64, "--output-len", tokens, "--ignore-eos", "--disable-tqdm",
        "--num-prompts", STREAMS, "--max-concurrency", STREAMS,
    ]  # fmt: skip


def tools(rust, aiperf):
    """For each, its command for a URL and a length of reply."""
    found = {ASSAY: partial(assay_command, AS_RELEASED), OVER_AIOHTTP: partial(assay_command, WITH_AIOHTTP)}
    if rust or aiperf:
        tokenizer = snapshot_download(hub.MODEL, revision=hub.COMMIT, allow_patterns=["*.json", "merges.txt"])
    if rust:
        found[RUST] = partial(rust_command, rust, tokenizer)
    if aiperf:
        found[AIPERF] = partial(aiperf_command, aiperf, tokenizer)
    return found


def million_chunks_s(name, command, url, folder):
    short, long = (cost_of(command(url, tokens), folder) for tokens in (SHORT_TOKENS, LONG_TOKENS))
    cpu_s = (long.cpu_s - short.cpu_s) / (STREAMS * (LONG_TOKENS - SHORT_TOKENS)) * 1e6
    print(
        f"{name}: {cpu_s:.1f} CPU-s a million chunks; short replies {short.cpu_s:.2f} CPU-s, long ones "
        f"{long.cpu_s:.2f} CPU-s, {long.wall_s:.1f} s and {long.peak_mb:.0f} MB",
        flush=True,
    )
    return cpu_s


def side_by_side(folder, commands, runs):
    costs = {name: [] for name in commands}
    with mock_server(folder, tpot_s=TPOT_S) as server:
        for _ in range(runs):  # The tools take turns, so that drift favours none.
            for name, command in commands.items():
                costs[name].append(million_chunks_s(name, command, server.url, folder))
    ours = median(costs.pop(ASSAY))
    for name, theirs in costs.items():
        figure = f"{ours:.1f} against {median(theirs):.1f}, a ratio of {ours / median(theirs):.2f}"
        yield report(f"CPU-s a million chunks, against {name}", "at most 1", figure, ours <= median(theirs))


def footprint(folder):
    with mock_server(folder) as server:
        command = [sys.executable, "-c", FIRST_REQUEST, "check", server.url]
        start_s = median(float(subprocess.check_output(command, cwd=folder)) for _ in range(3))
        few, small, large = (
            cost_of(assay_command(AS_RELEASED, server.url, 32, requests, min(requests, 16)), folder)
            for requests in (4, 1000, 10_000)
        )
    print(f"A run of four requests, with its page: {few.cpu_s:.2f} CPU-s and {few.peak_mb:.0f} MB")
    yield report("CPU-s until the first request", "at most 0.7", f"{start_s:.2f}", start_s <= 0.7)
    figure = f"{small.peak_mb:.0f} MB and {large.peak_mb:.0f} MB"
    yield report(
        "Peak memory at 1,000 and 10,000 requests", "within 20%", figure, large.peak_mb < 1.2 * small.peak_mb
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--vllm-rs", type=os.path.abspath)
    parser.add_argument("--aiperf", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=3, help="The figures are their medians.")
    parser.add_argument("--footprint", action="store_true")
    given = parser.parse_args()
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Every tool is measured with its bytecode cached.
    with tempfile.TemporaryDirectory() as name:
        if given.footprint:
            met = list(footprint(Path(name)))
        else:
            met = list(side_by_side(Path(name), tools(given.vllm_rs, given.aiperf), given.runs))
    sys.exit(not all(met))
