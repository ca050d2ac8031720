"""Records the replies that text_power.py resamples: SmolLM2-135M on llama.cpp, three ways.

python benchmarks/text_record.py --gguf FOLDER --replies FOLDER [--each 384] [--arms f16 q4_0]

Needs llama-server on the PATH. A second run carries on, and a larger --each adds to what is there.
"""

import argparse
import json
import urllib.error
import urllib.request
from collections import defaultdict
from pathlib import Path

import resumable

from assay.audit.launch import PORT, launch
from assay.probes.text.prompts import PROMPTS, REPLY_TOKENS

ARMS = {"f16": ("F16", 1.0), "q4_0": ("Q4_0", 1.0), "cold": ("F16", 0.8)}
AT_ONCE = 96  # choices of one request, which share the reading of its prompt


def recorded(folder: Path, arm: str) -> dict[str, list[str]]:
    replies = defaultdict(list)
    for row in resumable.read(folder / f"{arm}.jsonl"):
        replies[row["prompt"]] += row["replies"]
    return replies


def sample(url: str, prompt: str, temperature: float) -> list[str]:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": REPLY_TOKENS, "n": AT_ONCE}
    body |= {"temperature": temperature, "samplers": ["temperature"]}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request) as response:
            return [choice["message"]["content"] for choice in json.load(response)["choices"]]
    except urllib.error.HTTPError:  # llama.cpp answers 500 to a reply that is not UTF-8.
        return []


def record(gguf: Path, folder: Path, arm: str, each: int, prompts: list[str]) -> None:
    weights, temperature = ARMS[arm]
    command = ["llama-server", "-m", str(gguf / f"SmolLM2-135M-Instruct-{weights}.gguf"), "--port", PORT]
    command += f"--host 127.0.0.1 -t 1 --poll 0 -np {AT_ONCE} -c 1024 -kvu -fa off".split()
    command += ["--cache-ram", "0"]
    replies = recorded(folder, arm)
    with launch(command, folder / f"{arm}.log") as server, (folder / f"{arm}.jsonl").open("a") as file:
        for prompt in prompts:
            while len(replies[prompt]) < each:
                fresh = sample(server.url, prompt, temperature)
                replies[prompt] += fresh
                print(json.dumps({"prompt": prompt, "replies": fresh}), file=file, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gguf", type=Path, required=True, help="folder that .ci/install-servers filled")
    parser.add_argument("--replies", type=Path, required=True, help="folder to write, outside the repository")
    parser.add_argument("--each", type=int, default=384, help="replies to each prompt, on each arm")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--prompts", nargs="+", type=int, default=range(len(PROMPTS)), help="their numbers")
    arguments = parser.parse_args()
    prompts = [PROMPTS[number] for number in arguments.prompts]
    for arm in arguments.arms:
        record(arguments.gguf, arguments.replies, arm, arguments.each, prompts)


if __name__ == "__main__":
    main()
