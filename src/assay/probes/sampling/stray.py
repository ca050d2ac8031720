"""Wrong tokens. With top_p 0.5, a token with most of the probability is the only one that may be drawn."""

import random

from assay.oracles.confirmation import MOST_TRIES, Trial
from assay.oracles.near_ties import divergence
from assay.probes.framework import ArmView, Check
from assay.probes.sampling.experiment import UNSCORED_SLIP, WIDE_MARGIN_SLIP, Experiment, Reading, Sender
from assay.records import Reply
from assay.traffic.documents import notebook
from assay.traffic.player import each

_SENTENCES = 8
_TOKENS = 96
_COPIES = 5  # one alone, and the rest in one batch
_SURE_LEAD = 0.8  # in probability
_DICTATED_CHARACTERS = 100  # A model that copies this many is sure of each.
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


async def _send(sender: Sender, attempt: int) -> None:
    prompt, text = dictation(sender.session.seed("copy", attempt))

    async def copy(number: int) -> None:
        key = f"copy/{attempt}/{number}"
        await sender.send(key, prompt, _TOKENS, temperature=1.0, top_p=0.5, top_k=sender.top_k(20))

    await sender.scored(f"copy/{attempt}/greedy", prompt, _TOKENS, tags={"text": text})
    await copy(0)
    await each(range(1, _COPIES), copy, _COPIES - 1)


def _read(arm: ArmView, greedy: Reply, *copies: Reply) -> Reading:
    dictated = len(greedy.text) > _DICTATED_CHARACTERS and greedy.tags["text"].startswith(greedy.text.strip())
    trials, places, agreed, wrong = [], set(), 0, None
    for copy in copies:
        diverged = divergence(greedy, copy)
        agreed += diverged.at if diverged else len(copy.text)
        if diverged is None or not (dictated if diverged.lead is None else diverged.lead > _SURE_LEAD):
            trials.append(Trial(False, slip_chance=WIDE_MARGIN_SLIP))
        elif diverged.at not in places:  # One place counts once: its odds may be misreported.
            places.add(diverged.at)
            trials.append(
                Trial(True, slip_chance=UNSCORED_SLIP if diverged.lead is None else WIDE_MARGIN_SLIP)
            )
            wrong = wrong or Reading((copy, greedy), f"with top_p 0.5, a copy has {diverged.quoted}")
    if wrong:
        return wrong._replace(trials=tuple(trials))
    if agreed < 2 * len(greedy.tags["text"]):
        return Reading(copies, skipped="beyond the model: it is not sure of a copied text")
    together = f"{_NEVER_LOST}, alone or with {_COPIES - 1} requests sent at once"
    return Reading(copies, claim=None if arm.server.slots == 1 else together, trials=tuple(trials))


_KEYS = tuple(f"copy/{{}}/{number}" for number in ("greedy", *range(_COPIES)))
_CLAIM = f"{_NEVER_LOST}, in the server's one slot"
EXPERIMENT = Experiment("copying", TOKENS, _send, _KEYS, _read, _CLAIM, patience=MOST_TRIES)
