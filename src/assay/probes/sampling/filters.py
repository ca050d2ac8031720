"""Temperature, top-k, top-p, min-p and the seed. Each filter at its extreme must give the greedy text."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

from assay.oracles.near_ties import divergence, probability
from assay.probes.framework import ArmView, Blame, Check
from assay.probes.sampling.experiment import UNSCORED_SLIP, Experiment, Reading, Sender, story
from assay.records import Reply, excerpt

_TOKENS, _HOT_TOKENS, _SEEDED_TOKENS = 24, 32, 8
_NEAR_TIE_NATS = 0.4  # what quantised kernels may move a lead by
_UNCONTROLLED_NATS = 1.2  # Temperature 0 has no control but itself, so only a wide margin counts.
_EARLY_CHARACTERS = 30  # A filter that is ignored shows by then, and a near tie seldom does.
_GREEDY_ODDS = 1000  # A server that samples wins this much once in as many replies, at most.
_SURE_TEXT_CHANCE = 0.01  # A text that is likelier than this may well be drawn twice.
_UNFILTERED = "temperature 0"
_EXTREMES: dict[str, Any] = {"top_k": 1, "top_p": 0.001, "min_p": 0.99}
FILTERS = Check(
    "sampling.filters",
    "temperature 0, and each of the server's filters at its extreme, leave only the best token",
    "The parameter is accepted and never reaches the sampler.",
    speculation_cause="Or it skips the speculative verifier: retry with speculation off.",
)
EXTRA_FILTERS = Check(
    "sampling.extra_filters",
    "top_k and min_p, which OpenAI's API lacks, are applied",
    "The server ignores fields that it does not know. Do not rely on this one.",
    Blame.EXTENSION,
)
TEMPERATURE = Check(
    "sampling.temperature",
    "a high temperature gives variety, after the first token too",
    "The sampler keeps the best token whatever the temperature, or all requests get the same random numbers.",
    speculation_cause="Or the speculative verifier keeps the best token: retry with speculation off.",
)
SEED = Check(
    "sampling.seed",
    "the same seed gives the same reply",
    "The seed is ignored, or its random numbers are shared with other requests.",
    Blame.EXTENSION,
)


async def _send_greedy(sender: Sender, attempt: int) -> Reply:
    return await sender.scored(f"greedy/{attempt}", story(attempt), _TOKENS)


async def _send_greedy_twice(sender: Sender, attempt: int) -> None:
    await _send_greedy(sender, attempt)
    await sender.send(f"{_UNFILTERED}/{attempt}", story(attempt), _TOKENS)


async def _send_extreme(name: str, sender: Sender, attempt: int) -> None:
    await _send_greedy_twice(sender, attempt)  # The second is the control.
    await sender.send(
        f"{name}/{attempt}", story(attempt), _TOKENS, temperature=1.3, **{name: _EXTREMES[name]}
    )


def _leaves_greedy_text(setting: str, greedy: Reply, reply: Reply) -> Reading:
    diverged = divergence(greedy, reply)
    if diverged is None:
        return Reading((greedy, reply))
    problem, early = f"{setting} is not applied: it wrote {diverged.quoted}", diverged.at < _EARLY_CHARACTERS
    if diverged.odds is None and early:
        return Reading((reply, greedy), problem, UNSCORED_SLIP)
    if diverged.odds is not None and diverged.odds > _NEAR_TIE_NATS:
        return Reading((reply, greedy), f"{problem}, at no near tie")
    return Reading((greedy, reply), unclear="the replies diverge at a near tie" if early else None)


def _read_greedy_twice(arm: ArmView, greedy: Reply, again: Reply) -> Reading:
    reading, diverged = _leaves_greedy_text(_UNFILTERED, greedy, again), divergence(greedy, again)
    if reading.problem and diverged and (diverged.odds or 0) < _UNCONTROLLED_NATS:
        return Reading((greedy, again), unclear="greedy replies differ, perhaps at near ties")
    return reading


def _read_extreme(setting: str, arm: ArmView, greedy: Reply, reply: Reply) -> Reading:
    reading = _leaves_greedy_text(setting, greedy, reply)
    control = arm.reply(greedy.key.replace("greedy", _UNFILTERED))
    steady = control and control.ok and not _leaves_greedy_text(_UNFILTERED, greedy, control).problem
    if reading.problem and not steady:
        return Reading((greedy, reply), skipped="greedy replies differ among themselves")
    return reading


def extremes(arm: ArmView) -> Iterator[Experiment]:
    """A server must honour the extensions that it documents."""
    for name, value in _EXTREMES.items():
        check = FILTERS if name == "top_p" or arm.dialect.documents(name) else EXTRA_FILTERS
        setting, keys = f"{name}={value:g}", ("greedy/{}", name + "/{}")
        send, read = partial(_send_extreme, name), partial(_read_extreme, setting)
        yield Experiment(name, check, send, keys, read, f"{setting} gives the greedy text")
    # Last, since the others' controls are its attempts too.
    keys, claim = ("greedy/{}", _UNFILTERED + "/{}"), "temperature 0 repeats itself"
    yield Experiment(_UNFILTERED, FILTERS, _send_greedy_twice, keys, _read_greedy_twice, claim)


async def _send_hot(sender: Sender, attempt: int) -> None:
    # The filters keep out stray bytes, which some servers cannot send.
    hot: dict[str, Any] = {"temperature": 1.5, "top_p": 0.98, "top_k": sender.top_k(40)}
    await _send_greedy(sender, attempt)
    await sender.scored(f"hot/{attempt}/0", story(attempt), _HOT_TOKENS, **hot)
    for number in (1, 2):
        await sender.send(f"hot/{attempt}/{number}", story(attempt), _TOKENS, **hot)


def _odds_of_greed(reply: Reply) -> float:
    """What a bet that the best token is always taken wins. At temperature 1 or more, it should lose."""
    odds = 1.0
    for entry in (reply.logprobs or ())[1:]:
        shown = sorted((probability(value) for _, value in entry.top), reverse=True)
        if len(shown) > 1 and entry.logprob is not None and shown[0] > 0:
            best = probability(entry.logprob) >= shown[0]
            odds *= 0.1 + 0.9 * best * sum(shown) / shown[0]  # A tenth is kept back, to outlast a loss.
    return odds


def _scored_past_first_token(reply: Reply) -> bool:
    return any(len(entry.top) > 1 for entry in (reply.logprobs or ())[1:])


def _read_hot(arm: ArmView, greedy: Reply, *hot: Reply) -> Reading:
    if _odds_of_greed(hot[0]) > _GREEDY_ODDS:
        problem = "at temperature 1.5, the best token is taken far more often than its logprob allows"
        return Reading(hot[:1], problem, symptom="greedy")
    logprob = sum(entry.logprob or 0 for entry in greedy.logprobs or ())
    if _scored_past_first_token(greedy) and logprob > math.log(_SURE_TEXT_CHANCE):
        return Reading((greedy,), unclear="the model is too sure of itself")
    for first, second in combinations(hot, 2):
        if divergence(first, second):
            continue
        if len(first.text) < 2 * _EARLY_CHARACTERS or (first.reasoning and not first.logprobs):
            return Reading((greedy,), unclear="the replies are too short or formulaic to vary")
        problem = f"two seeds at temperature 1.5 both wrote {excerpt(first.text, 40)}"
        return Reading(
            (first, second), problem, symptom="one seed" if divergence(greedy, first) else "greedy"
        )
    # Only logprobs show that the variety is not the first token's alone.
    return Reading(hot, claim=TEMPERATURE.expected if _scored_past_first_token(hot[0]) else None)


async def _send_seeded(sender: Sender, attempt: int) -> None:
    seed = sender.session.seed("seed", attempt)
    for key in (f"seed/{attempt}/0", f"seed/{attempt}/1"):
        await sender.send(key, story(attempt), _SEEDED_TOKENS, temperature=1.0, top_p=0.95, seed=seed)


def _read_seeded(arm: ArmView, *replies: Reply) -> Reading:
    if "seed" in arm.server.refuses:
        return Reading(replies, skipped="refused")
    diverged = divergence(*replies)
    return Reading(replies, f"the same seed wrote {diverged.quoted}" if diverged else None, UNSCORED_SLIP)


_HOT_KEYS = ("greedy/{}", "hot/{}/0", "hot/{}/1", "hot/{}/2")
HOT = Experiment(
    "temperature", TEMPERATURE, _send_hot, _HOT_KEYS, _read_hot, "a high temperature gives variety"
)
SEEDED = Experiment("seed", SEED, _send_seeded, ("seed/{}/0", "seed/{}/1"), _read_seeded, SEED.expected)
MET_BY_ANY_GREEDY_SERVER = (FILTERS, EXTRA_FILTERS, SEED)
