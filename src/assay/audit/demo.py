"""The demo: honest speculation, a verifier that accepts too much, and a fault that needs load."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from assay.audit.launch import Server, engine_command, launch
from assay.audit.runner import compare
from assay.audit.shrinking.result import Shrunk
from assay.audit.shrinking.shrink import shrink
from assay.audit.soak import soak
from assay.audit.target import Target
from assay.evidence.run import refuse_occupied
from assay.probes.framework.session import Progress
from assay.records import Result, Verdict

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ARMS = {
    "plain": (),
    "honest": ("--draft", "ngram"),
    "lenient": ("--draft", "ngram", "--fault", "spec-lenient"),
}
_TITLES = {
    "honest": "1. Plain decoding against honest n-gram speculation",
    "lenient": "2. Plain decoding against a verifier that accepts drafts twice as often as it should",
}
# Sized for two cores. Prompt lookup helps where a reply repeats its prompt, so speed is taken on copied code.
_SETTINGS: dict[str, Any] = {
    "probes": "completion,speed,distribution,acceptance",
    "only": "code-fix,prose-fact",
    "max_tokens": 128,
    "temperature": 0,  # A small model copies reliably only when greedy. The distribution test sets its own.
    "workloads": "code",
    "input_tokens": 256,
    "output_tokens": 64,
    "distribution_tokens": 700,
}
# A real model is too slow for a soak on two cores.
_LOAD_TITLE = "3. A soak of a scripted model, whose replies break while a neighbour's long prompt is read"
_LOAD: dict[str, Any] = {"requests": 240, "concurrency": 12}
_SHRINKING_MINUTES = 0.4


def demo(folder: Path, progress: Progress, model: str = MODEL) -> Iterator[Result]:
    """Yields the honest arm's result, then the lenient arm's. The auditor is told of no fault."""
    refuse_occupied(folder)
    with contextlib.ExitStack() as stack:
        progress.say(f"Starting three engines on {model} (downloaded on first use)...")
        servers: dict[str, Server] = {}
        for name, flags in _ARMS.items():
            # One at a time: the first fetches the model, and two that load at once fight over the cores.
            command, log = engine_command(model, "--max-model-len", "1000", *flags), folder / f"{name}.log"
            servers[name] = stack.enter_context(launch(command, log, ready_timeout_s=3600))
        targets = {
            name: Target(server.url, name, command=tuple(server.command)) for name, server in servers.items()
        }
        for name, title in _TITLES.items():
            progress.say(f"\n{title}")
            yield compare(targets["plain"], targets[name], out=folder / name, progress=progress, **_SETTINGS)


def under_load(folder: Path, progress: Progress) -> Iterator[Result | Shrunk]:
    """Yields the result of the soak and, if it failed, the smallest scenario that shows why."""
    progress.say(f"\n{_LOAD_TITLE}")
    command = engine_command("scripted-plain", "--fault", "load-prefill-spills")
    with launch(command, folder / "scripted.log") as server:
        result = soak(server.url, out=folder / "load", progress=progress, **_LOAD)
        yield result
        if result.verdict is Verdict.FAIL:
            progress.say("\n4. That failure, shrunk")
            out = folder / "shrunk"
            yield shrink(result.run, "load.answers", out=out, minutes=_SHRINKING_MINUTES, progress=progress)
