"""What a task is, how its answer is checked, and how an attempt can end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    PASSED = "passed"
    WRONG = "wrong_answer"
    TIMEOUT = "timeout"
    ERROR = "error"
    OUT_OF_BUDGET = "out_of_budget"
    CALL_LOST = "call_lost"  # The model wrote a tool call, and the server did not deliver it.


@dataclass(frozen=True, slots=True)
class Grade:
    outcome: Outcome
    reason: str = ""

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED


PASSED = Grade(Outcome.PASSED)


@dataclass(frozen=True, slots=True)
class Grades:
    base: Grade
    plus: Grade | None = None  # On EvalPlus's extra inputs alone; None where they were not run.
    filters: dict[str, bool] = field(
        default_factory=dict
    )  # Other readings of the answer; `base` is the first.

    @property
    def overall(self) -> Grade:
        return self.plus if self.plus and self.base.passed else self.base


@dataclass(frozen=True, slots=True)
class Reference:
    """A function must return what a reference solution returns."""

    entry_point: str
    code: str
    base_inputs: bytes  # Marshalled argument lists: a tenth of the memory, and ready to send.
    plus_inputs: bytes
    tolerance: float = 0.0
    view: str = ""  # See sandbox.inside.oracles.
    rule: str = ""


@dataclass(frozen=True, slots=True)
class Contest:
    """A program, or with `entry_point` a method, must turn each input into its output."""

    entry_point: str
    cases: Callable[[], list[tuple[str, str]]]  # Read on use: a release holds gigabytes of them.


@dataclass(frozen=True, slots=True)
class PythonTests:
    tests: str
    entry_point: str = ""
    setup: str = ""


@dataclass(frozen=True, slots=True)
class Exact:
    answers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Regex:
    pattern: str


@dataclass(frozen=True, slots=True)
class Number:
    answer: str


@dataclass(frozen=True, slots=True)
class Latex:
    answer: str


@dataclass(frozen=True, slots=True)
class FilteredNumber:
    """A number that both of lm-eval's filters look for."""

    answer: str


@dataclass(frozen=True, slots=True)
class ExactCall:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class AllowedCall:
    """A call as BFCL describes it."""

    name: str
    values: dict[str, list[Any]]  # The right values of each parameter.
    schemas: dict[str, dict[str, Any]]
    required: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Calls:
    """The reply must make these tool calls and no others, in any order."""

    expected: tuple[ExactCall | AllowedCall, ...]
    broken_is_a_call: bool = False  # To BFCL, a reply whose arguments do not parse has made no call.


Check = Reference | Contest | PythonTests | Exact | Regex | Number | Latex | FilteredNumber | Calls
Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a published harness asks, at temperature 0. As there, a reply is graded however it ended."""

    seed: int | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    stream: bool = True


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    problem: str
    wording: str  # Assay's own prompt template for it.
    check: Check
    digest: str  # Of everything that decides its grade, so that two runs can tell that they share it.
    starter_code: str = ""
    # Sent as it is, in place of `wording`: a conversation, or text for the model to continue.
    prompt: tuple[Message, ...] | str | None = None
    tools: tuple[dict[str, Any], ...] = ()
    recipe: Recipe | None = None
    category: str = ""

    @property
    def wants_no_call(self) -> bool:
        return isinstance(self.check, Calls) and not self.check.expected

    @property
    def wants_code(self) -> bool:
        return isinstance(self.check, Reference | Contest | PythonTests)

    @property
    def needs_sandbox(self) -> bool:
        return self.wants_code or isinstance(self.check, Latex)


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    tasks: tuple[Task, ...]


Row = dict[str, Any]
