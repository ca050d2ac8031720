"""Unasked, the probe runs only where the distribution test cannot hold one arm against the other."""

from assay.probes.framework import Arm, ArmView, View
from assay.probes.text.options import Options, is_asked_for
from assay.probes.text.trial import samples_of

_PASSAGE = "Twelve ferries crossed the fjord in 1987, überall."  # Two tokenizers seldom split it alike.
_TOKENISED, _SCORED = "scoring/passage", "scoring/scores"


def is_only_standing_in(view: View[Options]) -> bool:
    saved_samples = any(arm.saved and samples_of(arm) for arm in view.arms)
    return not (is_asked_for(view.settings, view.options) or saved_samples)


async def try_scoring(arm: Arm) -> None:
    """Under a budget the probes run side by side, so this one cannot wait for what the other learns."""
    await arm.send(_TOKENISED, arm.dialect.scoring.tokenize(arm, _PASSAGE))
    if ids := _ids(arm.view):
        await arm.rescore(_SCORED, ids[:-1], ids[-1:])


def are_scored_alike(baseline: ArmView, candidate: ArmView) -> bool:
    """Both score tokens, and give ids the same meaning. One may add a start token that the other omits."""
    theirs, ours = _ids(baseline), _ids(candidate)
    if not (theirs and ours) or not (theirs == ours or theirs[1:] == ours or theirs == ours[1:]):
        return False
    both = ((baseline, theirs), (candidate, ours))
    return all(arm.rescored(_SCORED, ids[:-1], ids[-1:]).positions for arm, ids in both)


def _ids(arm: ArmView) -> list[int]:
    reply = arm.reply(_TOKENISED)
    ids = (arm.dialect.scoring.tokenized(reply) if reply else None) or []
    return ids if len(ids) > 1 else []
