"""Which arm scores whose tokens, and how much disagreement between them is put down to rounding."""

from assay.probes.distribution.options import Options
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.distribution.stored import Stored
from assay.probes.distribution.trial import Trial
from assay.probes.framework import View
from assay.records import BASELINE, CANDIDATE
from assay.stats.noise import Distance


def distance(reference: Stored, other: Stored) -> Distance | None:
    """None unless both scored the same ids."""
    scores = [(reference.scores(text), other.scores(text)) for text in other.passages]
    pairs = [(ours, theirs) for ours, theirs in scores if ours and theirs]
    return Distance.of(pairs, reference.noise) if len(pairs) == len(PASSAGES) else None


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
        if self.candidate.passages and not arm.reads_like(self.candidate):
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
        apart = None if scorer is subject else distance(scorer, subject)
        if apart and apart.mean <= apart.rounding:
            noise = max(noise, apart.noise)
        return Trial(subject, scorer, sibling, noise, self._view.alpha)

    def stored_trial(self, subject: Stored) -> Trial | None:
        """The test of `subject` by the best arm that has scored its samples, if any has."""
        scorer = _has_scored_most(self.scorers(subject), subject)
        if scorer is None:
            return None
        trial = self.trial(subject, scorer, _has_scored_most(self.siblings(subject), subject))
        trial.catch_up()
        trial.catch_up_draws()
        return trial


def _has_scored_most(arms: list[Stored], subject: Stored) -> Stored | None:
    """Another arm may have scored a few of the replies, by having sampled the same ones itself."""
    coverage = {arm: arm.coverage(subject) for arm in arms}
    return max((arm for arm in arms if coverage[arm]), key=coverage.__getitem__, default=None)
