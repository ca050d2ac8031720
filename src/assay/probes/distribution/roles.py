"""Which arm scores whose tokens, and how much disagreement between them is put down to rounding."""

from dataclasses import dataclass

from assay.probes.distribution.options import Options
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.distribution.stored import Stored
from assay.probes.distribution.trial import Trial
from assay.probes.framework import View
from assay.records import BASELINE, CANDIDATE
from assay.stats.noise import Noise, divergences

_SAME_MODEL_FLOOR = 0.001  # nats a token: a little more than bf16 against fp32
_SAME_MODEL_FACTOR = 8


@dataclass(frozen=True, slots=True)
class Distance:
    """Between two arms' scores of the fixed passages."""

    by_passage: list[float]  # KL divergence, in nats a token
    tokens: int
    same_best: int  # of `tokens`: both arms rank the same token first
    noise: Noise
    rounding: float  # the most divergence that is put down to rounding

    @property
    def mean(self) -> float:
        return sum(self.by_passage) / len(self.by_passage)


def distance(reference: Stored, other: Stored) -> Distance | None:
    """None unless both scored the same ids."""
    by_passage, tokens, same_best, spreads = [], 0, 0, []
    for number in range(len(PASSAGES)):
        text = other.passage(number)
        ours, theirs = (arm.scores(text) if text else None for arm in (reference, other))
        if ours is None or theirs is None:
            return None
        by_passage.append(float(divergences(ours, theirs).mean()))
        spreads.append(Noise().including(ours, theirs).measured ** 2)
        tokens += len(ours.ids)
        same_best += int((ours.ids[:, 0] == theirs.ids[:, 0]).sum())
    noise = Noise((sum(spreads) / len(spreads)) ** 0.5)
    rounding = _SAME_MODEL_FACTOR * max(reference.noise.divergence, _SAME_MODEL_FLOOR)
    return Distance(by_passage, tokens, same_best, noise, rounding)


class Roles:
    def __init__(self, view: View[Options]) -> None:
        self._view = view
        self.arms = {name: Stored(arm) for name, arm in view.by_name.items()}
        self.candidate, self.baseline = self.arms[CANDIDATE], self.arms.get(BASELINE)

    def _named(self, *names: str) -> list[Stored]:
        return [self.arms[name] for name in names if name in self.arms]

    @property
    def references(self) -> list[Stored]:
        """What the candidate could be held against, best first."""
        return self._named("reference", BASELINE, "candidate-reference")

    def unusable(self, arm: Stored) -> str | None:
        if reason := arm.cannot_score():
            return reason
        if self.candidate.passage(0) and not arm.reads_like(self.candidate):
            return f"the {arm.name} has another tokenizer than the candidate"
        return None

    def scorers(self, subject: Stored) -> list[Stored]:
        """Best first. A model that is only close is held to its own prefill, and the baseline always is."""
        if subject is not self.candidate:
            arms = [subject, *self._named("reference", "baseline-reference")]
        else:
            arms = [subject] if self._view.options.expect == "close" else [*self.references, subject]
        return [arm for arm in arms if not self.unusable(arm)]

    def siblings(self, subject: Stored) -> list[Stored]:
        return [arm for arm in self._named("sibling", f"{subject.name}-sibling") if not self.unusable(arm)]

    def trial(self, subject: Stored, scorer: Stored, sibling: Stored | None) -> Trial:
        noise = scorer.noise.allowed
        if scorer is not subject and (apart := distance(scorer, subject)) and apart.mean <= apart.rounding:
            noise = max(noise, apart.noise.measured)
        return Trial(subject, scorer, sibling, noise, self._view.alpha)

    def stored_trial(self, subject: Stored) -> Trial | None:
        """The test of `subject` by the best arm that has scored its samples, if any has.

        Another arm may have scored a few of them, by having sampled the same replies itself.
        """
        scorer, sibling = (
            max(
                (arm for arm in arms if arm.coverage(subject)),
                key=lambda arm: arm.coverage(subject),
                default=None,
            )
            for arms in (self.scorers(subject), self.siblings(subject))
        )
        return self.trial(subject, scorer, sibling).catch_up().catch_up_drills() if scorer else None
