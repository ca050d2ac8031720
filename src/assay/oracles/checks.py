"""A check, and what an oracle says of one case of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from assay.records import Reply


class Blame(Enum):
    PROTOCOL = auto()  # holds for any model, so one breach is a fault
    SAMPLED = auto()  # a healthy model may slip now and then, so arms are compared by rate
    EXTENSION = auto()  # reported, and gates only under --require


@dataclass(frozen=True, slots=True)
class Check:
    id: str  # <probe>.<name>
    expected: str  # what must hold, as a clause: "a stop string ends the reply"
    cause: str  # what usually causes a breach, and what to do; shown as a guess
    blame: Blame = Blame.PROTOCOL
    share: float = 0.25  # of the probe's alpha, spent only when rates are compared
    tolerable: bool = False  # --tolerate applies
    excusable: bool = False  # a reply does not count if another server agrees with all its tokens
    speculation_cause: str = ""  # added to the guess only for a server that is known to speculate


class Observation(NamedTuple):
    """One case: right, unless `problem`, `undecided` or `skipped` says otherwise."""

    key: str  # pairs it with the other arm's
    exchanges: tuple[str, ...]
    problem: str | None = None
    skipped: str | None = None  # why the case shows nothing: beyond the model, refused, not supported
    undecided: str | None = None  # why it makes the finding inconclusive
    symptom: str = ""  # the way it failed, as a stable token: only the same one is pre-existing
    cause: str | None = None  # a cause that the evidence establishes, which replaces the check's guess
    retry: bool = False  # a fresh try of a suspect, which no comparison of rates may count


class Wrong(str):
    """What is wrong with a reply. `symptom` and `cause` are those of an `Observation`."""

    symptom: str
    cause: str | None

    def __new__(cls, problem: str, symptom: str = "", cause: str | None = None) -> Self:
        wrong = super().__new__(cls, problem)
        wrong.symptom, wrong.cause = symptom, cause
        return wrong


class Undecided(str):
    """Why a reply is neither right nor wrong."""


class Skipped(str):
    """Why a reply that a rule is about shows nothing."""


RIGHT = None
NOT_APPLICABLE = Skipped("not applicable")  # the rule says nothing about such a reply
Outcome = Wrong | Undecided | Skipped | None


def observed(reply: Reply, outcome: Outcome, *also_cited: Reply) -> Observation:
    return observation_of(reply.key, tuple(one.id for one in (reply, *also_cited)), outcome)


def observation_of(key: str, exchanges: tuple[str, ...], outcome: Outcome) -> Observation:
    if isinstance(outcome, Wrong):
        return Observation(key, exchanges, str(outcome), symptom=outcome.symptom, cause=outcome.cause)
    if isinstance(outcome, Undecided):
        return Observation(key, exchanges, undecided=str(outcome))
    return Observation(key, exchanges, skipped=None if outcome is RIGHT else str(outcome))


def right_keys(observations: Iterable[Observation]) -> list[str]:
    """The cases that a pass may claim."""
    return [seen.key for seen in observations if not (seen.problem or seen.skipped or seen.undecided)]


@dataclass(frozen=True, slots=True)
class Rule:
    """A check that can be stated from an ask and its reply alone, so it judges every reply of a run."""

    check: Check
    of_one_choice: Callable[[Reply], Outcome]
    judges_broken: bool = False  # else a reply that is not complete is left to `completion.finished`

    def __call__(self, reply: Reply) -> Outcome:
        if not (reply.ok or self.judges_broken):
            return NOT_APPLICABLE
        if not reply.other_choices:
            return self.of_one_choice(reply)
        return min(map(self.of_one_choice, reply.each_choice), key=_gravest_first)


def _gravest_first(outcome: Outcome) -> int:
    return (Wrong, Undecided, type(RIGHT), Skipped).index(type(outcome))


def rule(check: Check, *, judges_broken: bool = False) -> Callable[[Callable[[Reply], Outcome]], Rule]:
    return lambda judge: Rule(check, judge, judges_broken)
