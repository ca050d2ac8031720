"""Holds the speed probe against mock servers with known timing. About 60 seconds; needs idle cores.

python -m benchmarks.speed_accuracy
"""

import sys
import tempfile
from pathlib import Path

import assay
from benchmarks.mock import mock_server, report

TPOT_S = 0.01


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


def paced(folder, streams, output_tokens):
    """The pace of `client_cost`. Many streams queue in the mock, so only one alone shows TTFT."""
    ttft_s, tpot_s = 0.2, 0.02
    with mock_server(folder, tpot_s=tpot_s, ttft_s=ttft_s) as server:
        sizes = {"concurrency": streams, "output_tokens": output_tokens, "input_tokens": 64, "repeats": 2}
        result = assay.check(
            server.url, probes="speed", workloads="prose", out=folder / f"paced-{streams}", **sizes
        )
    if streams == 1:
        late_ms = result.find("speed.prefill").figures["ttft_ms"] - 1000 * (ttft_s + tpot_s)
        return report("TTFT of one stream", "within 1 ms", f"{late_ms:+.2f} ms", abs(late_ms) <= 1)
    error = result.find("speed.decode").figures["tpot_ms"] / (1000 * tpot_s) - 1
    return report(
        f"TPOT of {streams} streams at 50 tokens/s", "within 0.2%", f"{error:+.3%}", abs(error) <= 0.002
    )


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
        met = [paced(folder, 1, 16), paced(folder, 256, 300)]
        met += [tpot(folder, *case) for case in ((1, 1, 256), (64, 1, 256), (1, 3, 30), (64, 3, 255))]
        met += [speedup(folder, ratio) for ratio in (1.04, 1)]
    sys.exit(not all(met))
