"""An experiment is a few requests and a reading of them, repeated on fresh prompts while it looks wrong."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from assay.probes.framework import Arm, ArmView, Check, Observation, Session
from assay.probes.framework.thinking import Mode
from assay.records import Reply

_EXTRA_ATTEMPTS = 7
_THOROUGH_FACTOR = 5
_SUSPICION, _PROOF = 2.0, 3.0
CERTAIN, STRONG, WEAK = _PROOF, 1.0, 0.6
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
    weight: float = STRONG  # towards a proof, which takes 3
    skipped: str | None = None  # no further attempt would show more
    unclear: str | None = None  # another attempt might
    symptom: str = ""  # where the experiment can fail in several ways
    claim: str | None = None  # where this right reading shows more than the experiment always does


@dataclass(frozen=True)
class Bench:
    session: Session[Any]
    arm: Arm
    mode: Mode

    async def send(self, key: str, prompt: str, tokens: int, **fields: Any) -> Reply:
        """Every filter is off unless `fields` sets it. Reasoning that stays on is tested as any text is."""
        arm = self.arm
        neutral = {"temperature": 0, "top_p": 1.0, "top_k": arm.dialect.top_k_off}
        given: dict[str, Any] = {
            name: value if arm.accepts(name) else None for name, value in neutral.items()
        }
        given |= {"max_tokens": tokens, "seed": self.session.seed(key)} | fields
        given["tags"] = {"may_repeat": True} | given.get("tags", {})
        return await arm.send(key, self.mode.chat(arm, prompt, tokens, **given))

    async def scored(self, key: str, prompt: str, tokens: int, rivals: int = 5, /, **fields: Any) -> Reply:
        """With logprobs, unless the server has refused them."""
        refused = (first := self.arm.view.reply("offered/logprobs")) is not None and not first.ok
        asked = {} if refused else {"logprobs": True, "top_logprobs": rivals}
        return await self.send(key, prompt, tokens, **asked, **fields)


@dataclass(frozen=True)
class Experiment:
    name: str
    check: Check
    send: Callable[[Bench, int], Awaitable[object]]
    read: Callable[[ArmView, int], Reading | None]  # None if that attempt was not sent
    claim: str  # what any right reading shows, as a clause
    attempts: int = 1

    async def run(self, bench: Bench) -> None:
        for attempt in count():
            await self.send(bench, attempt)
            if self.read(bench.arm.view, attempt) is None or self._decided(bench.arm.view):
                return

    def _readings(self, arm: ArmView) -> list[Reading]:
        readings: list[Reading] = []
        while reading := self.read(arm, len(readings)):
            readings.append(reading)
        return readings

    def _decided(self, arm: ArmView) -> bool:
        readings = self._readings(arm)
        least = self.attempts * (_THOROUGH_FACTOR if arm.settings.thorough else 1)
        proof = sum(reading.weight for reading in readings if reading.problem)
        if proof >= _PROOF or any(reading.skipped for reading in readings):
            return True
        clear = sum(not reading.unclear for reading in readings)
        return len(readings) >= least + (_EXTRA_ATTEMPTS if proof else 0 if clear >= least else 2)

    def _right(self, arm: ArmView) -> list[Reading]:
        readings = self._readings(arm)
        if any(reading.skipped for reading in readings):
            return []
        return [reading for reading in readings if not (reading.problem or reading.unclear)]

    def shown(self, arm: ArmView) -> str | None:
        """What a pass may say of this experiment. None if it exercised nothing."""
        right = self._right(arm)
        if not right:
            return None
        return next((reading.claim for reading in right if reading.claim), self.claim)

    def tokens_tested(self, arm: ArmView) -> int:
        return sum(reply.usage.completion_tokens or 0 for one in self._right(arm) for reply in one.replies)

    def observe(self, arm: ArmView) -> list[Observation]:
        readings = self._readings(arm)
        proof = sum(reading.weight for reading in readings if reading.problem)
        spoilt = next((reading.skipped for reading in readings if reading.skipped), None)
        observations = []
        for attempt, reading in enumerate(readings):
            seen = Observation(f"{self.name}/{attempt}", tuple(reply.id for reply in reading.replies))
            if reading.problem and proof >= _PROOF:
                seen = seen._replace(problem=reading.problem, symptom=f"{self.name}/{reading.symptom}")
            elif reading.problem and proof >= _SUSPICION and not spoilt:
                seen = seen._replace(undecided=f"{reading.problem}, too rarely to be sure; add --thorough")
            elif why := spoilt or reading.unclear or (reading.problem and "a slip that did not recur"):
                seen = seen._replace(skipped=f"{self.name}: {why}")
            observations.append(seen)
        return observations


def story(attempt: int) -> str:
    """A prompt that leaves a model unsure at many positions."""
    tone, subject = _TONES[attempt % len(_TONES)], _SUBJECTS[attempt % len(_SUBJECTS)]
    return f"Invent a {tone} tale about {subject}. Begin at once, in an unusual way."


def fetch(arm: ArmView, *keys: str) -> tuple[Reply, ...] | None:
    replies = tuple(filter(None, map(arm.reply, keys)))
    return replies if len(replies) == len(keys) else None


def unusable(replies: tuple[Reply, ...]) -> Reading | None:
    """A refusal is honest. Any other failure is reported by the checks on every reply."""
    failed = next((reply for reply in replies if not reply.ok), None)
    if failed is None:
        return None
    return Reading((failed,), skipped=f"{'refused' if failed.refused else 'failed'}, {failed.failure}")
