"""An experiment is a few requests and a reading of them. A wrong one is confirmed on fresh prompts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, NamedTuple

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observation_of
from assay.oracles.confirmation import MOST_TRIES, Trial
from assay.probes.framework import Arm, ArmView, Check, Observation, Session
from assay.probes.framework.control import confirm, decision, outcome_of
from assay.probes.framework.thinking import Mode
from assay.records import Ask, Reply

# The most often that a healthy server looks wrong in one try, by what rules out a near tie.
WIDE_MARGIN_SLIP = 0.01  # logprobs, by over a nat: kernels move them by some tenths
SCORED_SLIP = 0.05  # logprobs, by a margin that quantised kernels may now and then cross
UNSCORED_SLIP = 0.16  # nothing but the text, which a near tie sends another way
OFFERED_KEY = "offered/logprobs"
_THOROUGH_FACTOR = 5
_SPARE_ATTEMPTS = 2  # in place of unclear ones
_SUBJECTS = (
    "a lighthouse",
    "a lost glove",
    "a night train",
    "an old map",
    "a beekeeper",
    "a flooded cellar",
    "a kite",
)
_TONES = ("strange", "funny", "sad", "surprising", "gentle")


class Reading(NamedTuple):
    """Right, unless `problem`, `skipped` or `unclear` says otherwise."""

    replies: tuple[Reply, ...]
    problem: str | None = None
    slip_chance: float = SCORED_SLIP  # 0 where the problem is certain
    skipped: str | None = None  # no further attempt would show more
    unclear: str | None = None  # another attempt might
    symptom: str = ""  # where the experiment can fail in several ways
    claim: str | None = None  # where this right reading shows more than the experiment always does
    trials: tuple[Trial, ...] = ()  # where it holds several independent tries


@dataclass(frozen=True)
class Sender:
    session: Session[Any]
    arm: Arm
    mode: Mode

    async def send(self, key: str, prompt: str, tokens: int, tags: Any = None, **changes: Any) -> Reply:
        """Every filter is off unless `changes` sets it. Reasoning that stays on is tested as any text is."""
        seed = self.session.seed(key)
        ask = Ask.chat(prompt, max_tokens=tokens, temperature=0, top_p=1.0, top_k=0, seed=seed).but(**changes)
        tags = {"may_repeat": True} | (tags or {})
        return await self.arm.ask(key, self.mode.fit(self.arm, ask, tokens), tags=tags)

    async def scored(self, key: str, prompt: str, tokens: int, listed: int = 5, **changes: Any) -> Reply:
        """With logprobs, unless the server has refused them."""
        first = self.arm.view.reply(OFFERED_KEY)
        return await self.send(
            key, prompt, tokens, logprobs=None if first and not first.ok else listed, **changes
        )

    def top_k(self, tokens: int) -> int:
        return tokens if self.arm.accepts("top_k") else 0


@dataclass(frozen=True)
class Experiment:
    name: str
    check: Check
    send: Callable[[Sender, int], Awaitable[object]]
    keys: tuple[str, ...]  # of the replies that an attempt is read from, with {} for its number
    read: Callable[..., Reading]  # takes the arm, and those replies once all are complete
    claim: str  # what any right reading shows, as a clause
    attempts: int = 1
    patience: int = 7  # A fault of speculation shows only where a draft happens to lie.

    async def run(self, sender: Sender) -> None:
        arm = sender.arm
        wanted = self.attempts * (_THOROUGH_FACTOR if arm.settings.thorough else 1)
        clear = 0
        for attempt in range(wanted + _SPARE_ATTEMPTS):
            await self.send(sender, attempt)
            last = self._reading(arm.view, attempt)
            if last is None or last.skipped or not last.slip_chance:
                return
            clear += not last.unclear
            if last.problem or clear >= wanted:
                break
        if self._trials(arm.view):
            await confirm(
                arm,
                self.name,
                lambda number: self.send(sender, attempt + number),
                lambda: self._trials(arm.view),
                self._patience(arm.view),
            )

    def _patience(self, arm: ArmView) -> int:
        return MOST_TRIES if arm.settings.thorough else self.patience

    def _reading(self, arm: ArmView, attempt: int) -> Reading | None:
        """None if it was not sent. A refusal is honest, and the rules report any other failure."""
        replies = tuple(filter(None, (arm.reply(key.format(attempt)) for key in self.keys)))
        if len(replies) < len(self.keys):
            return None
        for reply in replies:
            if not reply.ok:
                return Reading(
                    (reply,), skipped=f"{'refused' if reply.refused else 'failed'}, {reply.failure}"
                )
        return self.read(arm, *replies)

    def _readings(self, arm: ArmView) -> list[Reading]:
        readings: list[Reading] = []
        while reading := self._reading(arm, len(readings)):
            readings.append(reading)
        return readings

    def _trials(self, arm: ArmView) -> list[Trial]:
        trials: list[Trial] = []
        for one in self._readings(arm):
            if not one.unclear:
                trials += one.trials or [Trial(bool(one.problem), bool(one.skipped), one.slip_chance)]
        if arm.format == 1:  # It did not tell wide margins from others.
            trials = [one._replace(slip_chance=max(one.slip_chance or 0, SCORED_SLIP)) for one in trials]
        return list(dropwhile(lambda trial: not trial.wrong, trials))

    def _right(self, arm: ArmView) -> list[Reading]:
        readings = self._readings(arm)
        if any(reading.skipped for reading in readings):
            return []
        return [reading for reading in readings if not (reading.problem or reading.unclear)]

    def shown(self, arm: ArmView) -> str | None:
        """What a pass may say of this experiment. None if it exercised nothing."""
        right = self._right(arm)
        return next((reading.claim for reading in right if reading.claim), self.claim) if right else None

    def tokens_tested(self, arm: ArmView) -> int:
        return sum(reply.usage.completion_tokens or 0 for one in self._right(arm) for reply in one.replies)

    def observe(self, arm: ArmView) -> list[Observation]:
        readings, trials = self._readings(arm), self._trials(arm)
        decided = decision(arm, self.name, trials, self._patience(arm))
        spoilt = next((reading.skipped for reading in readings if reading.skipped), None)
        observations = []
        for attempt, reading in enumerate(readings):
            outcome: Outcome = Skipped(reading.unclear) if reading.unclear else RIGHT
            if reading.problem:
                wrong = Wrong(reading.problem, f"{self.name}/{reading.symptom}")
                outcome = outcome_of(decided, wrong, trials) if reading.slip_chance else wrong
            if isinstance(outcome, Skipped) or (spoilt and not isinstance(outcome, Wrong)):
                outcome = Skipped(f"{self.name}: {spoilt or outcome}")
            cited = tuple(reply.id for reply in reading.replies)
            observations.append(observation_of(f"{self.name}/{attempt}", cited, outcome))
        return observations


def story(attempt: int) -> str:
    """A prompt that leaves a model unsure at many positions."""
    tone, subject = _TONES[attempt % len(_TONES)], _SUBJECTS[attempt % len(_SUBJECTS)]
    return f"Invent a {tone} tale about {subject}. Begin at once, in an unusual way."
