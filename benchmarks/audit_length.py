"""How long a default `assay check` takes on a server that decodes 100 tokens/s.

    python -m benchmarks.audit_length

The engine runs the scripted model, and each step is held to the time that such a server would need: once with
100 tokens/s for each stream, as on a GPU, and once with 100 tokens/s shared among all streams.
"""

import sys
import tempfile
import time
from pathlib import Path

import assay
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.decoder import Decoder
from assay.engine.parts import Parts

DECODED_A_SECOND, PREFILLED_A_SECOND = 100, 5000
TARGET_S, ABOUT = 120, 1.25
SERVERS = (
    ("no drafts", "scripted-plain", None),
    ("a draft model", "scripted-plain", "scripted-plain-draft"),
    ("n-gram drafts, brief reasoning", "scripted", "ngram"),
)


def paced(combine):
    class Paced(Decoder):
        def step(self, batch):
            started, before = time.perf_counter(), [work.sequence.generated for work in batch]
            super().step(batch)
            decoded = combine(work.sequence.generated - old for work, old in zip(batch, before, strict=True))
            due = decoded / DECODED_A_SECOND + sum(work.prefill for work in batch) / PREFILLED_A_SECOND
            time.sleep(max(0, started + due - time.perf_counter()))

    return Paced


def audit_seconds(model, draft, combine):
    config = EngineConfig(model, draft=draft)
    engine = assemble(config, load(config), Parts(decoder=paced(combine)))
    with tempfile.TemporaryDirectory() as folder, in_background(engine) as url:
        started = time.perf_counter()
        result = assay.check(url, out=Path(folder) / "run")
        if result.verdict != "pass":
            sys.exit(f"The audit of {model} did not pass, so its length says nothing: {result.verdict}")
        return time.perf_counter() - started


def main():
    longest = 0
    for name, model, draft in SERVERS:
        each, shared = (audit_seconds(model, draft, combine) for combine in (max, sum))
        print(f"{name}: {each:.0f} s at 100 tokens/s a stream, {shared:.0f} s at 100 in all", flush=True)
        longest = max(longest, each)
    met = longest <= TARGET_S * ABOUT
    print(f"{'met' if met else 'missed'}: {longest:.0f} s (target: about {TARGET_S}, within a quarter)")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
