"""Penalties, at temperature 0: a repeated token must lose to a fresh one that is within the penalty."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from assay.oracles.near_ties import divergence
from assay.probes.framework import ArmView, Check
from assay.probes.sampling.bias import repetition_task
from assay.probes.sampling.experiment import (
    SCORED_SLIP,
    UNSCORED_SLIP,
    WIDE_MARGIN_SLIP,
    Experiment,
    Reading,
    Sender,
    story,
)
from assay.records import Logprob, Reply
from assay.traffic.documents import notebook

_FREQUENCY, _PRESENCE = "frequency_penalty", "presence_penalty"
_PENALTY = 2.0
# Each strength ends the repetition at another token, so that some end inside a draft.
_FREQUENCY_PENALTIES = (_PENALTY, 1.6, 1.3, 1.8, 1.45, 1.2)
_SLACK_NATS, _WIDE_NATS = 0.5, 1.5  # what quantised kernels may move a lead by, and far more than that
_TOKENS = 40  # within the 64 tokens that llama.cpp looks back
_HOPELESS_NATS = 60  # no model's preference outweighs this
_TELLING_REPEATS = 4  # words; a penalty of 2 changes one of so many
_TEMPLATE_WORDS = "assistant model user think"
PENALTIES = Check(
    "sampling.penalties",
    "a penalty that is accepted applies at every position",
    "The penalty is accepted and never applied.",
    speculation_cause="Or it is skipped for speculated tokens: retry with speculation off.",
)


def _prompt(name: str, attempt: int) -> str:
    """Some servers penalise the prompt's last tokens too. The notebook keeps the template out of those."""
    return notebook(attempt, 6) + (repetition_task(attempt) if name == _FREQUENCY else story(attempt))


async def _send(name: str, sender: Sender, attempt: int) -> None:
    strengths = _FREQUENCY_PENALTIES if name == _FREQUENCY else (_PENALTY,)
    penalty: dict[str, Any] = {name: strengths[attempt % len(strengths)]}
    await sender.scored(f"{name}/{attempt}/without", _prompt(name, attempt), _TOKENS)
    await sender.scored(f"{name}/{attempt}/with", _prompt(name, attempt), _TOKENS, **penalty)


def _unpenalised_scores(penalised: Reply, plain: Reply) -> Iterator[tuple[str, Logprob | None]]:
    """Each token of the penalised reply, with scores from before the penalty where those are known."""
    own = penalised.logprobs or ()
    # A greedy token that is not the best one shows that the server scores before it penalises.
    raw = any(value > (entry.logprob or 0) + 0.01 for entry in own for _, value in entry.top)
    references, together = iter(plain.logprobs or ()), True
    for entry in own:
        reference = next(references, None)
        together = together and reference is not None and reference.token == entry.token
        if together:
            yield entry.token, reference
        else:
            yield entry.token, entry if raw else None


def _shortfalls(name: str, penalised: Reply, plain: Reply) -> Iterator[tuple[float, str]]:
    """For each repeated token and each fresh word beside it: by how much it should have lost, in nats."""
    seen = f"{penalised.ask.text} {_TEMPLATE_WORDS} ".lower()
    counts, strength = Counter[str](), getattr(penalised.ask, name)
    for place, (token, entry) in enumerate(_unpenalised_scores(penalised, plain), 1):
        due = strength * (counts[token] if name == _FREQUENCY else bool(counts[token]))
        if entry and entry.logprob is not None and due and token.isascii() and token:
            for other, logprob in entry.top:
                if other.strip().isalpha() and other.strip().lower() not in seen:
                    lead = entry.logprob - logprob
                    yield (
                        due - lead,
                        f"token {place}, {token!r}, leads {other!r} by {lead:.1f} and owes {due:g}",
                    )
        counts[token] += 1
        seen += token.lower()


def _read(name: str, arm: ArmView, penalised: Reply, plain: Reply) -> Reading:
    replies = (penalised, plain)
    shortfall, margin = max(_shortfalls(name, penalised, plain), default=(0.0, ""))
    if shortfall > _SLACK_NATS:
        slip_chance = WIDE_MARGIN_SLIP if shortfall > _WIDE_NATS else SCORED_SLIP
        return Reading(replies, f"{name} is not applied: {margin} nats, yet it was taken", slip_chance)
    if divergence(plain, penalised):
        return Reading(replies, claim=f"{name} applies at every scored position" if margin else None)
    times = max(Counter(penalised.text.split()).values(), default=0)
    if times * (penalised.ask.frequency_penalty or 0) >= _HOPELESS_NATS:
        return Reading(replies, f"{name} is not applied: one word came {times} times, as it does without")
    if any(entry.top for entry in (plain.logprobs or ())[1:]):
        return Reading(replies, unclear="no repeated token was close to a fresh one")
    return _read_effect(name, arm, penalised, plain)


async def _send_repetition(name: str, sender: Sender, attempt: int) -> None:
    prompt = _prompt(_PRESENCE, attempt)
    await sender.scored(f"{_PRESENCE}/{attempt}/without", prompt, _TOKENS)
    await sender.send(f"{name}/{attempt}", prompt, _TOKENS, repetition_penalty=_PENALTY)


def _read_effect(name: str, arm: ArmView, *replies: Reply) -> Reading:
    """All that can be checked without logprobs, or of a penalty that scales raw logits."""
    if divergence(*replies):
        return Reading(replies)
    words = replies[0].text.split()
    if len(words) - len(set(words)) < _TELLING_REPEATS:
        return Reading(replies, unclear="the text repeats too little")
    return Reading(replies, f"{name} changes nothing in a text that repeats words", UNSCORED_SLIP)


def experiments(arm: ArmView) -> Iterator[Experiment]:
    for name, attempts in ((_FREQUENCY, 3), (_PRESENCE, 1)):
        keys, claim = (name + "/{}/with", name + "/{}/without"), f"{name} changes the text"
        yield Experiment(name, PENALTIES, partial(_send, name), keys, partial(_read, name), claim, attempts)
    name = arm.dialect.repetition_penalty_field
    if arm.dialect.documents(name):
        keys, claim = (name + "/{}", _PRESENCE + "/{}/without"), f"{name} changes the text"
        yield Experiment(
            name, PENALTIES, partial(_send_repetition, name), keys, partial(_read_effect, name), claim
        )
