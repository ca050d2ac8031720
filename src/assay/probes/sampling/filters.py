"""Temperature, top-k, top-p, min-p and the seed. Each filter at its extreme must give the greedy text."""

import math
from functools import partial
from itertools import combinations

from assay.probes.framework import ArmView, Blame, Check
from assay.probes.framework.parting import parting, probability, said
from assay.probes.sampling.experiment import WEAK, Bench, Experiment, Reading, fetch, story, unusable
from assay.records import Logprob, Reply, excerpt

_TOKENS = 24
_HOT_TOKENS = 32
_NEAR_TIE_NATS = 0.4
_EARLY_CHARACTERS = 30
_EXTREMES: dict[str, dict[str, float]] = {
    "temperature 0": {},
    "top_k": {"temperature": 1.3, "top_k": 1},
    "top_p": {"temperature": 1.3, "top_p": 0.001},
    "min_p": {"temperature": 1.3, "min_p": 0.99},
}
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


async def send_greedy(bench: Bench, attempt: int) -> Reply:
    return await bench.scored(f"greedy/{attempt}", story(attempt), _TOKENS)


async def _send_extreme(name: str, bench: Bench, attempt: int) -> None:
    greedy = await send_greedy(bench, attempt)
    reply = await bench.send(f"{name}/{attempt}", story(attempt), _TOKENS, **_EXTREMES[name])
    if parting(greedy, reply):
        await bench.send(f"temperature 0/{attempt}", story(attempt), _TOKENS)


def _strays(greedy: Reply, reply: Reply) -> Reading:
    parted = parting(greedy, reply)
    if parted is None:
        return Reading((greedy, reply))
    if parted.odds is None and parted.at < _EARLY_CHARACTERS:
        return Reading((reply, greedy), f"wrote {parted.quoted}", WEAK)
    if parted.odds is not None and parted.odds > _NEAR_TIE_NATS:
        return Reading((reply, greedy), f"wrote {parted.quoted}, at no near tie")
    late = parted.at >= _EARLY_CHARACTERS
    return Reading((greedy, reply), unclear=None if late else "the replies part at a near tie")


def _read_extreme(name: str, arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"greedy/{attempt}", f"{name}/{attempt}")):
        return None
    reading = unusable(replies) or _strays(*replies)
    if not reading.problem:
        return reading
    control = arm.reply(f"temperature 0/{attempt}")
    if not _EXTREMES[name]:
        # With no control but itself, only a wide margin counts.
        parted = parting(*replies)
        if not parted or (parted.odds or 0) < 3 * _NEAR_TIE_NATS:
            return Reading(replies, unclear="greedy replies differ, perhaps at near ties")
    elif control is None or not control.ok or _strays(replies[0], control).problem:
        return Reading(replies, skipped="greedy replies differ among themselves")
    return reading._replace(problem=f"{_setting(name)} is not applied: it {reading.problem}")


def _setting(name: str) -> str:
    return f"{name}={_EXTREMES[name][name]:g}" if _EXTREMES[name] else name


def extremes(known: tuple[str, ...]) -> list[Experiment]:
    """`known` are the extensions that this kind of server documents, and so must honour."""
    return [
        Experiment(
            name,
            EXTRA_FILTERS if name in ("top_k", "min_p") and name not in known else FILTERS,
            partial(_send_extreme, name),
            partial(_read_extreme, name),
            f"{_setting(name)} gives the greedy text" if _EXTREMES[name] else "temperature 0 repeats itself",
        )
        for name in _EXTREMES
    ]


async def _send_hot(bench: Bench, attempt: int) -> None:
    # The filters keep out stray bytes, which some servers cannot send.
    hot = {"temperature": 1.5, "top_p": 0.98} | ({"top_k": 40} if bench.arm.accepts("top_k") else {})
    await send_greedy(bench, attempt)
    await bench.scored(f"hot/{attempt}/0", story(attempt), _HOT_TOKENS, **hot)
    for number in (1, 2):
        await bench.send(f"hot/{attempt}/{number}", story(attempt), _TOKENS, **hot)


def _odds_of_greed(entries: tuple[Logprob, ...]) -> float:
    """The log of a bet that the best token is always taken. At temperature 1 or more, it should lose."""
    gain = 0.0
    for entry in entries[1:]:
        shown = sorted((probability(value) for _, value in entry.top), reverse=True)
        if len(shown) > 1 and entry.logprob is not None and shown[0] > 0:
            best = probability(entry.logprob) >= shown[0]
            gain += math.log(0.1 + 0.9 * best * sum(shown) / shown[0])
    return gain


def _read_hot(arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"greedy/{attempt}", *(f"hot/{attempt}/{number}" for number in range(3)))):
        return None
    if failed := unusable(replies):
        return failed
    greedy, scored = replies[:2]
    if _odds_of_greed(scored.logprobs or ()) > math.log(1000):
        problem = "at temperature 1.5, the best token is taken far more often than its logprob allows"
        return Reading((scored,), problem, symptom="greedy")
    chance = sum(entry.logprob or 0 for entry in greedy.logprobs or ())
    if any(len(entry.top) > 1 for entry in (greedy.logprobs or ())[1:]) and chance > math.log(0.01):
        return Reading(replies[:1], unclear="the model is too sure of itself")
    for first, second in combinations(replies[1:], 2):
        if not parting(first, second):
            if len(said(first)) < 2 * _EARLY_CHARACTERS or (first.reasoning and not first.logprobs):
                return Reading(replies[:1], unclear="the replies are too short or formulaic to vary")
            problem = f"two seeds at temperature 1.5 both wrote {excerpt(said(first), 40)}"
            return Reading(
                (first, second), problem, symptom="one seed" if parting(greedy, first) else "greedy"
            )
    # Only logprobs show that the variety is not the first token's alone.
    scored_later = any(len(entry.top) > 1 for entry in (scored.logprobs or ())[1:])
    return Reading(replies[1:], claim=TEMPERATURE.expected if scored_later else None)


async def _send_seeded(bench: Bench, attempt: int) -> None:
    for number in range(2):
        seed = bench.session.seed("seed", attempt)
        await bench.send(
            f"seed/{attempt}/{number}", story(attempt), 8, temperature=1.0, top_p=0.95, seed=seed
        )


def _read_seeded(arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"seed/{attempt}/0", f"seed/{attempt}/1")):
        return None
    if "seed" in arm.server.refuses:
        return Reading(replies, skipped="refused")
    parted = parting(*replies)
    return unusable(replies) or Reading(replies, parted and f"the same seed wrote {parted.quoted}", WEAK)


HOT = Experiment("temperature", TEMPERATURE, _send_hot, _read_hot, "a high temperature gives variety")
SEEDED = Experiment("seed", SEED, _send_seeded, _read_seeded, SEED.expected)
MET_BY_ANY_GREEDY_SERVER = (FILTERS, EXTRA_FILTERS, SEED)
