"""Wrong tokens. With top_p 0.5, a token with most of the probability is the only one that may be drawn."""

import random

from assay.probes.framework import ArmView, Check
from assay.probes.framework.documents import notebook
from assay.probes.framework.parting import parting, said
from assay.probes.framework.session import each
from assay.probes.sampling.experiment import STRONG, WEAK, Bench, Experiment, Reading, fetch, unusable

_SENTENCES = 8
_TOKENS = 96
_COPIES = 5  # one alone, and the rest in one batch
_SURE_LEAD = 0.8
_NEVER_LOST = "a token that the model is sure of is never lost"
TOKENS = Check(
    "sampling.tokens",
    f"{_NEVER_LOST}, alone or in a batch",
    "The sampler sometimes drops the best token or promotes a poor one: an approximate or miscompiled top-k, "
    "a precision mismatch, or rows mixed up within a batch. Retry with another sampler backend.",
)


def dictation(order: int, sentences: int = _SENTENCES) -> tuple[str, str]:
    """A request to copy, and the text to be copied."""
    lines = notebook(0, 200, order=order).split("\n\n")[1].split(". ")
    text = ". ".join(random.Random(order).sample(lines[:-1], sentences)) + "."
    return f"Repeat this text exactly, and write nothing else:\n\n{text}", text


async def _send(bench: Bench, attempt: int) -> None:
    prompt, text = dictation(bench.session.seed("copy", attempt))
    sampled = {"temperature": 1.0, "top_p": 0.5} | ({"top_k": 20} if bench.arm.accepts("top_k") else {})

    async def copy(number: int) -> None:
        await bench.send(f"copy/{attempt}/{number}", prompt, _TOKENS, **sampled)

    await bench.scored(f"copy/{attempt}/greedy", prompt, _TOKENS, tags={"text": text})
    await copy(0)
    await each(range(1, _COPIES), copy, _COPIES - 1)


def _read(arm: ArmView, attempt: int) -> Reading | None:
    keys = (f"copy/{attempt}/{number}" for number in ("greedy", *range(_COPIES)))
    if not (replies := fetch(arm, *keys)):
        return None
    if failed := unusable(replies):
        return failed
    greedy, *copies = replies
    dictated = len(said(greedy)) > 100 and greedy.tags["text"].startswith(said(greedy).strip())
    slips, agreed = {}, 0
    for copy in copies:
        parted = parting(greedy, copy)
        agreed += parted.at if parted else len(said(copy))
        if parted and (dictated if parted.lead is None else parted.lead > _SURE_LEAD):
            slips[parted.at] = (copy, parted)  # One place counts once: its odds may be misreported.
    for copy, parted in slips.values():
        weight = len(slips) * (WEAK if parted.lead is None else STRONG)
        return Reading((copy, greedy), f"with top_p 0.5, a copy has {parted.quoted}", weight)
    unsure = agreed < 2 * len(greedy.tags["text"])
    if unsure:
        return Reading(replies[1:], skipped="beyond the model: it is not sure of a copied text")
    together = f"{_NEVER_LOST}, alone or with {_COPIES - 1} requests sent at once"
    return Reading(replies[1:], claim=None if arm.server.slots == 1 else together)


EXPERIMENT = Experiment("copying", TOKENS, _send, _read, f"{_NEVER_LOST}, in the server's one slot")
