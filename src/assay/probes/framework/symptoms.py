"""Observations that say in which way they failed, and the cases that a pass may claim."""

from collections.abc import Iterable
from typing import NamedTuple

from assay.oracles.equivalence import same_text
from assay.probes.framework.tally import Observation
from assay.records import Reply


class Breach(NamedTuple):
    symptom: str  # Ways of failing that one fault gives by chance must share a symptom.
    problem: str


def observed(key: str, exchanges: tuple[str, ...], breach: Breach | None) -> Observation:
    if breach is None:
        return Observation(key, exchanges)
    return Observation(key, exchanges, breach.problem, symptom=breach.symptom)


def observed_in(reply: Reply, breach: Breach | None) -> Observation:
    return observed(reply.key, (reply.id,), breach)


def right_keys(observations: Iterable[Observation]) -> list[str]:
    return [seen.key for seen in observations if not (seen.problem or seen.skipped or seen.undecided)]


def text_symptom(streamed: Reply, whole: Reply) -> str:
    """Where a stream parts from its whole reply."""
    difference = same_text(streamed, whole)
    return difference.symptom if difference else ""
