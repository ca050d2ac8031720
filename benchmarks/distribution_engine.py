"""Plants each lossy fault in the engine and audits it over HTTP, one server alone, with three seeds.

python benchmarks/distribution_engine.py --out FOLDER --data wiki.test.raw

About 15 CPU-minutes, or three with --scripted. It resumes: finished runs in FOLDER are only judged again.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import assay
from assay.audit.launch import engine_command, launch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NGRAM = (MODEL, "--draft", "ngram")
# Shared random numbers need 10,000 tokens from a sampling drafter; only the scripted pair makes that cheap.
SCRIPTED = ("scripted-plain", "--draft", "scripted-plain-draft")
CASES = {
    "spec-lenient": (NGRAM, {}),
    "spec-redraw-from-target": (NGRAM, {}),
    "spec-greedy-verify": (NGRAM, {}),
    "top-p-ignored": ((MODEL,), {}),
    "top-k-ignored": ((MODEL,), {}),
    "temperature-hot": ((MODEL,), {}),
    "temperature-cold": ((MODEL,), {}),
    "spec-lenient-greedy": (NGRAM, {"distribution_tokens": 100}),
    "spec-lenient-mild": (NGRAM, {"distribution_tokens": 5000}),
    "spec-biased-sampling": (SCRIPTED, {"thorough": True, "sibling": SCRIPTED[-1]}),
    "none": (NGRAM, {}),
}


def on_scripted(fault):
    """The scripted drafter's errors have no pattern, so the subtle faults get it as their sibling."""
    subtle = fault in ("spec-lenient-mild", "spec-redraw-from-target")
    server, settings = CASES[fault]
    return SCRIPTED if len(server) > 1 else SCRIPTED[:1], settings | (
        {"sibling": SCRIPTED[-1]} if subtle else {}
    )


def audited(folder, audit, *arms, **settings):
    if (folder / "verdict.json").exists():
        return assay.judge(folder)
    return audit(*arms, out=folder, resume=True, page=False, **settings)


def outcome(result):
    failed = [f for f in result.findings if f.status == "fail" and f.check.startswith("distribution.")]
    if not failed:
        return result.verdict.value, ""
    return f"{failed[0].figures['tokens']:,}", failed[0].summary.partition(":")[0]


def row(out, fault, case, seeds, text):
    server, settings = case
    healthy = out / f"healthy-{Path(server[0]).name}"
    if not (healthy / "verdict.json").exists():
        with launch(engine_command(server[0]), out / "healthy.log") as plain:
            audited(healthy, assay.check, plain.url, **text)
    planted = () if fault == "none" else ("--fault", fault)
    with launch(engine_command(*server, *planted), out / f"{fault}.log") as live:

        def seeded(seed):
            folder = out / f"{fault}-{seed}"
            return audited(folder, assay.check, live.url, probes="distribution", seeds=seed, **settings)

        with ThreadPoolExecutor(seeds) as pool:  # Side by side, so that the engine batches them.
            runs = list(pool.map(seeded, range(1, seeds + 1)))
        paired = audited(out / f"{fault}-perplexity", assay.compare, healthy, live.url, **text)
    tokens, readings = zip(*map(outcome, runs), strict=True)
    perplexity = paired.find("perplexity.paired").status.value
    return f"| `{fault}` | {' / '.join(tokens)} | {'; '.join(dict.fromkeys(readings))} | {perplexity} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", help="a local copy of WikiText-2")
    parser.add_argument("--scripted", action="store_true", help="the scripted model; give it its own --out")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("faults", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    text = {"probes": "perplexity", "segments": 4, "segment_tokens": 128, "data": arguments.data or ()}
    print("| Fault | Tokens to catch, by seed | What Assay said | Perplexity |\n|---|---|---|---|")
    for fault in arguments.faults:
        case = on_scripted(fault) if arguments.scripted else CASES[fault]
        print(row(arguments.out, fault, case, arguments.seeds, text), flush=True)


if __name__ == "__main__":
    main()
