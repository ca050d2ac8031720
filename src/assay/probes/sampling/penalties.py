"""Penalties, at temperature 0: a token that was said before must lose to a fresh rival within the penalty."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from assay.probes.framework import ArmView, Check
from assay.probes.framework.documents import notebook
from assay.probes.framework.parting import parting, said
from assay.probes.sampling.bias import chant, word_for
from assay.probes.sampling.experiment import WEAK, Bench, Experiment, Reading, fetch, story, unusable
from assay.records import Logprob, Reply

_PENALTY = 2.0
# Each strength ends the chant at another token, so that some end inside a draft.
_FREQUENCY_PENALTIES = (_PENALTY, 1.6, 1.3, 1.8, 1.45, 1.2)
_SLACK_NATS = 0.5
_TOKENS = 40  # within the 64 tokens that llama.cpp looks back
_HOPELESS_NATS = 60  # no model's preference outweighs this
_TEMPLATE_WORDS = "assistant model user think"
PENALTIES = Check(
    "sampling.penalties",
    "a penalty that is accepted applies at every position",
    "The penalty is accepted and never applied.",
    speculation_cause="Or it is skipped for speculated tokens: retry with speculation off.",
)


def _prompt(name: str, attempt: int) -> str:
    """Some servers penalise the prompt's last tokens too. The notebook keeps the template out of those."""
    task = chant(word_for(attempt)) if name == "frequency_penalty" else story(attempt)
    return notebook(attempt, 6) + task


async def _send(name: str, bench: Bench, attempt: int) -> None:
    prompt = _prompt(name, attempt)
    strengths = _FREQUENCY_PENALTIES if name == "frequency_penalty" else (_PENALTY,)
    await bench.scored(f"{name}/{attempt}/without", prompt, _TOKENS)
    await bench.scored(
        f"{name}/{attempt}/with", prompt, _TOKENS, **{name: strengths[attempt % len(strengths)]}
    )


def _strength(name: str, penalised: Reply) -> float:
    return float((penalised.request.body or {}).get(name, _PENALTY))


def _trusted(plain: Reply, penalised: Reply) -> Iterator[tuple[str, Logprob | None]]:
    """Each token of the penalised reply, with scores from before the penalty where those are known."""
    own = penalised.logprobs or ()
    raw = any(e.top and e.logprob is not None and e.logprob < max(v for _, v in e.top) - 0.01 for e in own)
    references, together = iter(plain.logprobs or ()), True
    for entry in own:
        reference = next(references, None)
        together = together and reference is not None and reference.token == entry.token
        yield entry.token, reference if together else entry if raw else None


def _unpenalised(name: str, attempt: int, plain: Reply, penalised: Reply) -> str | None:
    seen = f"{_prompt(name, attempt)} {_TEMPLATE_WORDS} ".lower()
    counts, strength = Counter[str](), _strength(name, penalised)
    for place, (token, entry) in enumerate(_trusted(plain, penalised)):
        due = strength * (counts[token] if name == "frequency_penalty" else bool(counts[token]))
        if entry and entry.logprob is not None and due and token.isascii() and token:
            for rival, logprob in entry.top:
                fresh = rival.strip().isalpha() and rival.strip().lower() not in seen
                if fresh and (lead := entry.logprob - logprob) < due - _SLACK_NATS:
                    margin = f"leads {rival!r} by {lead:.1f} nats and owes {due:g}"
                    return f"token {place + 1}, {token!r}, {margin}, yet it was taken"
        counts[token] += 1
        seen += token.lower()
    return None


def _scored_a_repeat(plain: Reply, penalised: Reply) -> bool:
    """Whether `_unpenalised` had a repeated token to hold against its rivals."""
    earlier = set()
    for token, entry in _trusted(plain, penalised):
        if token in earlier and entry and len(entry.top) > 1:
            return True
        earlier.add(token)
    return False


def _read(name: str, arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"{name}/{attempt}/with", f"{name}/{attempt}/without")):
        return None
    if failed := unusable(replies):
        return failed
    penalised, plain = replies
    if problem := _unpenalised(name, attempt, plain, penalised):
        return Reading(replies, f"{name} is not applied: {problem}")
    if parting(plain, penalised):
        scored = _scored_a_repeat(plain, penalised)
        return Reading(replies, claim=f"{name} applies at every scored position" if scored else None)
    strength, times = _strength(name, penalised), said(penalised).count(word_for(attempt))
    if name == "frequency_penalty" and times * strength >= _HOPELESS_NATS:
        return Reading(replies, f"{name} is not applied: one word came {times} times, as it does without")
    words = said(plain).split()
    if len(words) - len(set(words)) >= 4 and not any(entry.top for entry in (plain.logprobs or ())[1:]):
        return Reading(replies, f"{name}={strength:g} changes nothing in a text that repeats words", WEAK)
    return Reading(replies, unclear="no repeated token was close to a rival")


async def _send_repetition(name: str, bench: Bench, attempt: int) -> None:
    prompt = _prompt("presence_penalty", attempt)
    await bench.scored(f"presence_penalty/{attempt}/without", prompt, _TOKENS)
    await bench.send(f"{name}/{attempt}", prompt, _TOKENS, **{name: _PENALTY})


def _read_repetition(name: str, arm: ArmView, attempt: int) -> Reading | None:
    """It scales raw logits, which no server shows, so only its having some effect can be checked."""
    if not (replies := fetch(arm, f"{name}/{attempt}", f"presence_penalty/{attempt}/without")):
        return None
    if (failed := unusable(replies)) or parting(*replies):
        return failed or Reading(replies)
    words = said(replies[0]).split()
    if len(words) - len(set(words)) < 4:
        return Reading(replies, unclear="the text repeats too little")
    return Reading(replies, f"{name}={_PENALTY:g} changes nothing in a text that repeats words", WEAK)


def _changes(name: str) -> str:
    return f"{name} changes the text"


def experiments(known: tuple[str, ...]) -> list[Experiment]:
    standard = [
        Experiment(name, PENALTIES, partial(_send, name), partial(_read, name), _changes(name), attempts)
        for name, attempts in (("frequency_penalty", 3), ("presence_penalty", 1))
    ]
    return standard + [
        Experiment(
            name, PENALTIES, partial(_send_repetition, name), partial(_read_repetition, name), _changes(name)
        )
        for name in ("repetition_penalty", "repeat_penalty")
        if name in known
    ]
