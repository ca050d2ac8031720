"""How long a default `assay check` takes on a server that decodes 100 tokens/s for each stream.

    python -m benchmarks.audit_length [--probes A,B] [--server N]

The engine runs the scripted model, and each step is held to the time that such a server would need.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from weakref import WeakKeyDictionary

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.decoder import Decoder
from assay.engine.parts import Parts
from assay.probes.framework.pacing import Progress

DECODED_A_SECOND, PREFILLED_A_SECOND = 100, 5000
TARGET_S = 180
SERVERS = (
    ("no drafts", "scripted-plain", None),
    ("a draft model", "scripted-plain", "scripted-plain-draft"),
    ("n-gram drafts, brief reasoning", "scripted", "ngram"),
)


class Paced(Decoder):
    """A step lasts one token's time. A stream whose drafts were accepted sits out a step for each."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.steps_decoding = WeakKeyDictionary()

    def is_ahead(self, sequence):
        steps = self.steps_decoding[sequence] = self.steps_decoding.get(sequence, 0) + 1
        return sequence.generated > steps  # Its first token came with the prefill.

    def step(self, batch):
        started = time.perf_counter()
        if ready := [work for work in batch if work.prefill or not self.is_ahead(work.sequence)]:
            super().step(ready)
        due = 1 / DECODED_A_SECOND + sum(work.prefill for work in batch) / PREFILLED_A_SECOND
        time.sleep(max(0, started + due - time.perf_counter()))


class Stopwatch(Progress):
    def __init__(self):
        self.starts = [("pilot", time.perf_counter())]

    def probe(self, name, number, total):
        self.starts.append((name, time.perf_counter()))


def serve(model, draft, auditor):
    config = EngineConfig(model, draft=draft)
    with in_background(assemble(config, load(config), Parts(decoder=Paced))) as url:
        auditor.send(url)
        auditor.recv()


def seconds_by_probe(model, draft, probes):
    """The last probe's time includes judging and the report."""
    engine, auditor = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(model, draft, auditor), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        url, watch = engine.recv(), Stopwatch()
        result = assay.check(url, out=Path(folder) / "run", probes=probes, progress=watch)
        marks = [*watch.starts, ("end", time.perf_counter())]
    engine.send("done")
    if result.verdict != "pass":
        sys.exit(f"The audit of {model} did not pass, so its length says nothing: {result.reason}")
    return {name: end - start for (name, start), (_, end) in pairwise(marks)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--probes", default="")
    parser.add_argument("--server", type=int, choices=range(len(SERVERS)), help="Only this one, from 0.")
    given, longest = parser.parse_args(), 0
    for name, model, draft in SERVERS if given.server is None else [SERVERS[given.server]]:
        seconds = seconds_by_probe(model, draft, given.probes)
        parts = ", ".join(f"{probe} {spent:.0f}" for probe, spent in seconds.items())
        print(f"{name}: {sum(seconds.values()):.0f} s ({parts})", flush=True)
        longest = max(longest, sum(seconds.values()))
    print(f"{'met' if longest <= TARGET_S else 'missed'}: {longest:.0f} s (target: at most {TARGET_S})")
    return longest > TARGET_S


if __name__ == "__main__":
    sys.exit(main())
