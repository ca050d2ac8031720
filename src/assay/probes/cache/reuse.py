"""Cold against warm: the same greedy request must get the same probabilities from reused state.

Kernels differ between a whole prefill and a resumed one, so some gap is harmless. The cold request with
another serial number shows how much: that is a larger disturbance than any rounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from statistics import median_high
from typing import Any, NamedTuple

from assay.oracles.checks import RIGHT, Outcome, Skipped, Undecided, Wrong, observation_of
from assay.oracles.confirmation import MOST_TRIES, Decision, Trial
from assay.oracles.known_answers import missed
from assay.oracles.near_ties import divergence, probability_gap
from assay.probes.framework import Arm, ArmView, Observation, Session, controlled, send_controlled
from assay.probes.framework.causes import guess
from assay.probes.framework.control import confirm, decision, outcome_of
from assay.probes.framework.thinking import Mode
from assay.records import Ask, Reply, Request
from assay.traffic.documents import MOST_TOKENS_A_SENTENCE, notebook, six_digits

LONG, ONE_TOKEN, BRANCH = "long/", "token/", "branch"
LISTED = 5  # top logprobs
_RENUMBERED = "twin"  # in keys: the cold request with another serial number
_HARMLESS_GAP = 0.15  # in probability; three times the most that healthy llama.cpp has shown
_GROSS_GAP = 0.5  # Even one such gap leaves the check open.
_NOISE_MARGIN = 2.0  # times what a new serial number does
# The most often that a healthy server's document moves beyond that: grossly, by less, and where all that
# shows it is a text which was wrong anyway.
_GROSS_SLIP, _SLIP, _UNSCORED_SLIP = 0.01, 0.05, 0.32
_PATIENCE = 6  # documents; a fault may spare those that lie in the fastest tier
_ANSWER_TOKENS = 48
_UNSTABLE_PROMPT = guess("The chat template holds something that changes, such as the time. Render it twice.")
_BOTH = "What is the sentinel, and what is the checksum? Reply with the two values only."
_OPEN = "Which one word would make a good title for this text? Give only that word."
_SHELF = (
    "What is the shelf code? Reply with the number only.",
    "Which is the shelf code? Give only the number.",
)


@dataclass(frozen=True)
class Documents:
    session: Session[Any]
    arm: Arm
    mode: Mode
    scored: bool  # whether the server takes a request for logprobs

    def _notebook(self, name: str, sentences: int, renumbered: bool = False) -> tuple[str, list[str]]:
        """The text, and its sentinel, checksum and shelf code."""
        seed = self.session.seed(name)
        codes = [self.session.marker(name), six_digits(seed), six_digits(seed // 7)]
        shift = seed % 30 / 100
        facts = {
            0.05 + shift: f"The sentinel is {codes[0]}.",
            0.45 + shift / 3: f"The shelf code is {codes[2]}.",
            0.65 + shift: f"The checksum is {codes[1]}.",
        }
        serial = self.session.fresh(self.arm.name, name, renumbered)
        return notebook(serial, sentences, facts, order=seed, canary=self.arm.server.canary), codes

    @property
    def _long_sentences(self) -> int:
        windows = [arm.server.context_tokens or 4096 for arm in self.session.view.arms]
        tokens = min(8000 if self.session.settings.thorough else 2800, min(windows) - 500)
        return max(8, tokens // MOST_TOKENS_A_SENTENCE)

    async def _send(self, name: str, turn: str, scored: bool = True) -> None:
        """`name` says which document; `turn` is cold, renumbered, or warm and a number."""
        is_long = name.startswith(LONG)
        short = min(self._long_sentences, 24 + self.session.seed(name) % 32)
        text, codes = self._notebook(name, self._long_sentences if is_long else short, turn == _RENUMBERED)
        ask = Ask.chat(text + _BOTH) if is_long else Ask.chat(text + _OPEN, max_tokens=1)
        ask = ask.but(temperature=0, seed=1, logprobs=LISTED if scored and self.scored else None)
        tags = {"codes": codes[:2] if is_long else []}
        await self.arm.ask(f"{name}/{turn}", self.mode.fit(self.arm, ask, _ANSWER_TOKENS), tags=tags)

    async def round(self, group: str, number: int) -> None:
        """A, B, A, B, A. The last has no logprobs, since asking for them can change the server's path."""
        first, second = f"{group}{number}A", f"{group}{number}B"
        before, after = counter_keys(group)
        async with self.session.uninterrupted():
            await self.arm.read_counters(before)
            for name, turn in ((first, "cold"), (second, "cold"), (first, "warm1"), (second, "warm1")):
                await self._send(name, turn)
            await self._send(first, "warm2", scored=False)
            if group == ONE_TOKEN:
                await self._send(first, "warm3")  # Straight after itself, with nothing evicted.
            await self.arm.read_counters(after)

    async def run(self, group: str, rounds: int) -> None:
        view = self.arm.view
        for last in range(rounds):
            await self.round(group, last)
            if _trials(view, group):
                break
        else:
            return

        async def send_try(number: int) -> None:
            await self.round(group, last + number)
            for pair in _documents(view, group):
                await self._send(pair.name, _RENUMBERED)

        await confirm(self.arm, group, send_try, lambda: _trials(view, group), _patience(view))

    async def branch(self) -> None:
        """A new question on a cached document resumes in mid-prompt. Its control is the cold one."""

        def request(attempt: int, warm: bool) -> Request:
            name = f"{BRANCH}{attempt}" if attempt else f"{LONG}0B"
            text, codes = self._notebook(name, self._long_sentences)
            ask = Ask.chat(text + _SHELF[(attempt + warm) % 2], temperature=0)
            return self.arm.request(self.mode.fit(self.arm, ask, _ANSWER_TOKENS), tags={"codes": codes[2:]})

        await send_controlled(
            self.arm, BRANCH, lambda i: request(i, True), lambda i: request(i, False), missed
        )


def counter_keys(group: str) -> tuple[str, str]:
    """A key is sent only once, so these are from before and after the group's first round."""
    prefix = "counters/" if group == LONG else f"counters/{group}"
    return f"{prefix}start", f"{prefix}end"


class _Pair(NamedTuple):
    name: str
    cold: Reply
    warm: Reply  # the one that differs most
    gap: float
    measured: bool  # or else only the texts are seen to differ
    noise: float | None  # the gap to the renumbered prompt


def _gap(cold: Reply, other: Reply) -> tuple[float, bool]:
    """How far apart two replies are, from 0 to 1, and whether logprobs or a known answer show it."""
    scored, diverged = probability_gap(cold, other) or 0.0, divergence(cold, other)
    if diverged and diverged.lead is not None:
        return max(scored, diverged.lead / 2), True
    if diverged is None or scored > _HARMLESS_GAP:
        return scored, True
    if cold.tags["codes"] and not missed(cold):
        return (1.0 if missed(other) else scored), True
    return 1.0, False


def warm_replies(arm: ArmView, prefix: str) -> list[Reply]:
    return [reply for reply in arm.replies(prefix) if reply.ok and "/warm" in reply.key]


def _documents(arm: ArmView, group: str) -> list[_Pair]:
    pairs = []
    for name in (key.removesuffix("/cold") for key in arm.keys(group) if key.endswith("/cold")):
        cold, renumbered = arm.reply(f"{name}/cold"), arm.reply(f"{name}/{_RENUMBERED}")
        if cold and cold.ok and (warm := warm_replies(arm, f"{name}/")):
            worst = max(warm, key=partial(_gap, cold))
            noise = _gap(cold, renumbered)[0] if renumbered and renumbered.ok else None
            pairs.append(_Pair(name, cold, worst, *_gap(cold, worst), noise))
    return pairs


def _trial(pair: _Pair, pairs: list[_Pair], arm: ArmView) -> Trial:
    # The median, since one renumbered prompt in several may by chance take another path altogether.
    usual = median_high([one.noise for one in pairs if one.noise is not None] or [0.0])
    wrong = pair.gap > max(_HARMLESS_GAP, _NOISE_MARGIN * max(usual, pair.noise or 0))
    if not pair.measured:
        return Trial(wrong, slip_chance=_UNSCORED_SLIP)
    return Trial(wrong, slip_chance=_GROSS_SLIP if pair.gap > _GROSS_GAP and arm.format > 1 else _SLIP)


def _trials(arm: ArmView, group: str) -> list[Trial]:
    """One for each document, from the first that moved."""
    pairs = _documents(arm, group)
    return [_trial(pair, pairs, arm) for pair in dropwhile(lambda pair: pair.gap <= _HARMLESS_GAP, pairs)]


def _patience(arm: ArmView) -> int:
    return MOST_TRIES if arm.settings.thorough else _PATIENCE


def _described(pair: _Pair) -> Wrong:
    diverged, tokens = divergence(pair.cold, pair.warm), pair.cold.usage.prompt_tokens
    change = f"says {diverged.quoted}" if diverged else f"moves a token's probability by {pair.gap:.2f}"
    return Wrong(
        f"the same prompt{f' of {tokens:,} tokens' if tokens else ''}, sent again, {change}", "differs"
    )


def _outcome(
    arm: ArmView, pair: _Pair, pairs: list[_Pair], trials: list[Trial], decided: Decision
) -> Outcome:
    if pair.cold.prompt_token_ids and pair.warm.prompt_token_ids not in (None, pair.cold.prompt_token_ids):
        problem = "one request was given two different lists of prompt token ids"
        return Wrong(problem, "prompt ids", _UNSTABLE_PROMPT)
    if _trial(pair, pairs, arm).wrong:
        if decided is Decision.CONFIRMED or (arm.format > 1 and decided is not Decision.NOT_REPEATED):
            return outcome_of(decided, _described(pair), trials)
        if pair.measured and pair.gap > _GROSS_GAP:
            return Undecided(f"{_described(pair)}, too rarely to be sure; add --thorough")
    # A few steady documents must not earn a pass when most moved for a reason that is not known.
    if pair.gap > _HARMLESS_GAP or 2 * sum(one.gap > _HARMLESS_GAP for one in pairs) > len(pairs):
        return Skipped("the model is too unsteady to tell reuse from noise")
    if not pair.cold.text.strip() and probability_gap(pair.cold, pair.warm) is None:
        return Skipped("the replies hold neither text nor logprobs to compare")
    return RIGHT


def observe(arm: ArmView, group: str) -> Iterator[Observation]:
    pairs, trials = _documents(arm, group), _trials(arm, group)
    decided = decision(arm, group, trials, _patience(arm))
    for pair in pairs:
        outcome = _outcome(arm, pair, pairs, trials, decided)
        yield observation_of(pair.name, (pair.cold.id, pair.warm.id), outcome)
    if group == LONG and arm.exchange(BRANCH):
        yield controlled(arm, BRANCH, missed)._replace(symptom="resumed")


def figures(arm: ArmView, group: str) -> dict[str, Any]:
    gaps = (probability_gap(pair.cold, pair.warm) for pair in _documents(arm, group))
    largest = max((gap for gap in gaps if gap is not None), default=None)
    reason = {"not_measured": "the server gave no logprobs"} if largest is None else {}
    return {"largest_probability_gap": largest, "harmless_gap": _HARMLESS_GAP, **reason}
