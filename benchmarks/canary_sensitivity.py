"""How far corrupt state moves a canary's replies, beside the noise between llama.cpp and transformers.

Needs llama-server on the PATH. Prints the least, median and most of each reply's mean gap to the best logit.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from assay import write_canary
from tests.canary.configs import CONFIGS, saved
from tests.canary.rescoring import corrupted, greedy_reply, llama_cpp, mean_gap, reference

CHANGED_SERVERS = {
    "q8_0 KV cache": ("-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"),
    "q4_0 KV cache": ("-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0"),
}


def replies_of(folder, flags, options):
    with llama_cpp(folder, *flags, window=options.prompt_tokens + 256) as server:
        return [greedy_reply(server.url, seed, options.prompt_tokens) for seed in range(options.replies)]


def measure(folder, options):
    model, healthy = reference(folder), replies_of(folder, (), options)
    cases = {"healthy": healthy}
    for tokens in (1, 16):
        cases[f"{tokens} replaced"] = [
            (corrupted(prompt, tokens, seed), reply) for seed, (prompt, reply) in enumerate(healthy)
        ]
    cases |= {name: replies_of(folder, flags, options) for name, flags in CHANGED_SERVERS.items()}
    for name, replies in cases.items():
        gaps = [mean_gap(model, *pair) for pair in replies]
        figures = " ".join(f"{gap:8.4f}" for gap in (min(gaps), statistics.median(gaps), max(gaps)))
        print(f"{folder.name:15} {name:14} {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=["dense", *CONFIGS])
    parser.add_argument("--replies", type=int, default=16)
    parser.add_argument("--prompt-tokens", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.families or ("dense", "sliding", "experts", "hybrid"):
            like = saved(Path(temporary), CONFIGS[name]) if name in CONFIGS else None
            measure(write_canary(Path(temporary, name), like=like, gguf=True), options)


if __name__ == "__main__":
    main()
