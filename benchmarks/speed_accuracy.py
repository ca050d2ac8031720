"""Holds the speed probe against mock servers with known timing. About two minutes; needs idle cores.

python -m benchmarks.speed_accuracy
"""

import json
import socket
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import assay
from benchmarks.mock import mock_server, report

TPOT_S, PACED_TPOT_S = 0.01, 0.02


def tpot(folder, concurrency, chunk_tokens, output_tokens):
    with mock_server(folder, tpot_s=TPOT_S, ttft_s=0.05, chunk_tokens=chunk_tokens) as server:
        result = assay.check(
            server.url,
            probes="speed",
            concurrency=concurrency,
            output_tokens=output_tokens,
            repeats=2,
            out=folder / f"tpot-{concurrency}-{chunk_tokens}",
        )
    measured = result.find("speed.decode").figures["tpot_ms"]
    error = measured and measured / (TPOT_S * 1000) - 1
    name = f"TPOT at concurrency {concurrency}, {chunk_tokens} a chunk, {output_tokens} tokens"
    return report(
        name,
        "within 1%",
        "withheld" if error is None else f"{error:+.2%}",
        error is not None and abs(error) < 0.01,
    )


def bare_ttft_ms(url):
    """By a blocking socket, which no client can beat. It includes the mock's own accepting and parsing."""
    request = {"model": "mock-model", "messages": [], "stream": True, "max_tokens": 1}
    body, address = json.dumps(request).encode(), urlsplit(url)
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: mock\r\ncontent-length: %d\r\n\r\n" % len(body)
    started, received = time.perf_counter(), b""
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(head + body)
        while received.count(b"data:") < 2:  # The first event holds only the role.
            received += connection.recv(4096)
        return 1000 * (time.perf_counter() - started)


def paced_check(url, out, **sizes):
    return assay.check(url, probes="speed", workloads="prose", input_tokens=64, out=out, **sizes)


def ttft(folder):
    """Of one stream, since many would queue in the mock."""
    ttft_s = 0.2
    with mock_server(folder, tpot_s=PACED_TPOT_S, ttft_s=ttft_s, spin_s=0.003) as server:
        result = paced_check(server.url, folder / "ttft", concurrency=1, output_tokens=16, repeats=5)
        bare_ms = median(bare_ttft_ms(server.url) for _ in range(21))
    ours_ms, set_ms = result.find("speed.prefill").figures["ttft_ms"], 1000 * (ttft_s + PACED_TPOT_S)
    figure = f"{ours_ms - bare_ms:+.2f} ms, and {ours_ms - set_ms:+.2f} ms beside the mock's setting"
    return report("TTFT beside a bare socket", "within 1 ms", figure, abs(ours_ms - bare_ms) <= 1)


def paced_tpot(folder):
    """On the load of `client_cost`."""
    with mock_server(folder, tpot_s=PACED_TPOT_S, ttft_s=0.2) as server:
        result = paced_check(server.url, folder / "paced", concurrency=256, output_tokens=300, repeats=2)
    error = result.find("speed.decode").figures["tpot_ms"] / (1000 * PACED_TPOT_S) - 1
    return report("TPOT of 256 streams at 50 tokens/s", "within 0.2%", f"{error:+.3%}", abs(error) <= 0.002)


def speedup(folder, ratio):
    with mock_server(folder, tpot_s=TPOT_S) as base, mock_server(folder, tpot_s=TPOT_S / ratio) as candidate:
        result = assay.compare(
            base.url, candidate.url, probes="speed", output_tokens=128, out=folder / f"x{ratio}"
        )
    figures = result.find("speed.speedup").figures
    low, high = figures["low"], figures["high"]
    shown = f"{figures['speedup']:.4f} ({low:.4f} to {high:.4f})"
    if ratio == 1:
        return report("Identical arms", "the interval covers 1", shown, low <= 1 <= high)
    return report(f"A true speed-up of {ratio}", "the interval excludes 1", shown, low > 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met = [ttft(folder), paced_tpot(folder)]
        met += [tpot(folder, *case) for case in ((1, 1, 256), (64, 1, 256), (1, 3, 30), (64, 3, 255))]
        met += [speedup(folder, ratio) for ratio in (1.04, 1)]
    sys.exit(not all(met))
