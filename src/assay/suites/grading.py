"""Grades many attempts at once. Equal attempts are run only once."""

import importlib.util
import marshal
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import cache, cached_property, partial
from itertools import zip_longest

import psutil

from assay.errors import require
from assay.records import excerpt
from assay.suites import calls, cores, execution, lm_eval_gsm8k
from assay.suites.answers import bases_differ, grade_text, last_boxed, normal_latex
from assay.suites.references import Expected, expected_results
from assay.suites.sandbox import Choice, Ended, Process, Sandbox, SandboxError, choose
from assay.suites.sandbox.inside import wire
from assay.suites.tasks import (
    PASSED,
    Calls,
    Contest,
    FilteredNumber,
    Grade,
    Grades,
    Latex,
    Outcome,
    PythonTests,
    Reference,
    Task,
)

_LATEX_CPU_S = 5.0
_MAX_LATEX_CHARS = 2_000
_MAX_JOBS = 16
_MEMORY_PER_JOB = 2 * 2**30

# The text is code for a task that wants code, `calls.as_text` for one that wants calls, or else the answer.
Attempt = tuple[Task, str]


def prepare(tasks: Iterable[Task], wanted: Choice) -> Choice | None:
    """The sandbox that will grade these tasks, or None if they need none. Raises if they cannot be graded."""
    confined = [task for task in tasks if task.needs_sandbox]
    if any(isinstance(task.check, Latex) for task in confined) and not importlib.util.find_spec(
        "math_verify"
    ):
        require("math_verify", "math", "Grading MATH-500")
    return choose(wanted) if confined else None


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _MAX_JOBS, psutil.virtual_memory().total // _MEMORY_PER_JOB))


def grade_all(
    attempts: Sequence[Attempt], sandbox: Choice | None, jobs: int | None = None, *, always_plus: bool = True
) -> Generator[tuple[int, Grades], None, None]:
    """The index and grades of each attempt, as they finish. `sandbox` comes from `prepare`.

    Without `always_plus`, an attempt that fails the base tests is spared the extra ones.
    """
    grade = partial(_grade_batches, attempts, sandbox, always_plus)
    batches = _batches(attempts)
    undecided = yield from grade(batches, min(jobs or default_jobs(), len(batches)))
    # These may have been slowed by the other graders, which have finished.
    yield from grade([[index] for index in undecided], 1)


def _grade_batches(
    attempts: Sequence[Attempt],
    sandbox: Choice | None,
    always_plus: bool,
    batches: list[list[int]],
    jobs: int,
) -> Generator[tuple[int, Grades], None, list[int]]:
    """Returns the indices of the attempts that must be graded again, alone."""
    graders = [_Grader(sandbox, always_plus, alone=jobs == 1) for _ in range(jobs)]
    idle: queue.LifoQueue[_Grader] = queue.LifoQueue()
    for grader in graders:
        idle.put(grader)

    def work(indices: list[int]) -> list[tuple[int, Grades | None]]:
        grader = idle.get()
        try:
            grade = cache(grader.for_task(attempts[indices[0]][0]))
            return [(index, grade(attempts[index][1])) for index in indices]
        finally:
            idle.put(grader)

    undecided = []
    pool = ThreadPoolExecutor(max(jobs, 1))
    try:
        for finished in as_completed([pool.submit(work, indices) for indices in batches]):
            for index, grades in finished.result():
                if grades is None:
                    undecided.append(index)
                else:
                    yield index, grades
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for grader in graders:
            grader.interrupt()
        pool.shutdown()
        for grader in graders:
            grader.close()
    return undecided


def _batches(attempts: Sequence[Attempt]) -> list[list[int]]:
    """Attempts at one task share its preparation, unless that is cached and each may be slow."""
    by_task: dict[str, dict[str, list[int]]] = {}
    for index, (task, text) in enumerate(attempts):
        batch = text if isinstance(task.check, Reference) else ""
        by_task.setdefault(task.digest, {}).setdefault(batch, []).append(index)
    # Every task's first batch comes before any second one, which then finds the reference's results cached.
    rounds = zip_longest(*(batches.values() for batches in by_task.values()))
    return [batch for batches in rounds for batch in batches if batch]


class _Grader:
    """Grades one attempt at a time, in a sandbox that it starts on first use."""

    def __init__(self, kind: Choice | None, always_plus: bool, alone: bool) -> None:
        self._kind, self._always_plus, self._alone = kind, always_plus, alone
        self._resources = ExitStack()
        self._interrupted = threading.Event()
        self._equator: Process | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        if self._kind is None or self._interrupted.is_set():
            raise SandboxError("Grading was stopped, or was given no sandbox.")
        return self._resources.enter_context(Sandbox(self._kind))

    def interrupt(self) -> None:
        self._interrupted.set()
        if "sandbox" in vars(self):
            self.sandbox.interrupt()

    def close(self) -> None:
        if self._equator:
            self._equator.abandon()
        self._resources.close()

    def for_task(self, task: Task) -> Callable[[str], Grades | None]:
        grade = self._single_try(task)
        return partial(self._allow_for_load, grade) if task.needs_sandbox else grade

    def _allow_for_load(self, grade: Callable[[str], Grades], text: str) -> Grades | None:
        """None if the grade rests on the allowance, and Assay's other graders may be the load."""
        other_cores = cores.OtherCores()
        stated = grade(text)
        if Outcome.TIMEOUT not in _outcomes(stated) or (self._alone and not other_cores.were_busy()):
            return stated
        self.sandbox.allowance = cores.SHARED_CORE_SLOWDOWN
        allowed = grade(text)
        self.sandbox.allowance = 1
        self._end_equator()  # It would keep the allowance.
        return allowed if self._alone or _outcomes(allowed) == _outcomes(stated) else None

    def _single_try(self, task: Task) -> Callable[[str], Grades]:
        check = task.check
        grade: Callable[[str], Grade]
        if isinstance(check, Reference):
            return self._with_reference(task, check)
        if isinstance(check, FilteredNumber):
            return partial(lm_eval_gsm8k.grade, check)
        if isinstance(check, Calls):
            grade = partial(calls.grade, check)
        elif isinstance(check, Contest) and check.entry_point:
            grade = execution.contest_method(check.entry_point, check.cases(), self.sandbox)
        elif isinstance(check, Contest):
            grade = partial(execution.contest_program, cases=check.cases(), sandbox=self.sandbox)
        elif isinstance(check, PythonTests):
            grade = partial(execution.against_tests, check=check, sandbox=self.sandbox)
        elif isinstance(check, Latex):
            grade = partial(self._latex, check.answer)
        else:
            grade = partial(grade_text, check)
        return lambda text: Grades(grade(text) if text.strip() else _nothing(task))

    def _with_reference(self, task: Task, check: Reference) -> Callable[[str], Grades]:
        inputs = {"base": check.base_inputs, "plus": check.plus_inputs}

        @cache
        def expected(part: str) -> Expected:
            return expected_results(task.id, check, inputs[part], f"{task.digest} {part}", self.sandbox)

        def run(code: str, part: str) -> Grade:
            if not code.strip():
                return _nothing(task)
            return execution.against_reference(code, check, inputs[part], expected(part), self.sandbox)

        def grade(code: str) -> Grades:
            base = run(code, "base")
            return Grades(base, run(code, "plus") if base.passed or self._always_plus else None)

        return grade

    def _latex(self, expected: str, answer: str) -> Grade:
        boxed = last_boxed(answer)
        if not boxed or len(boxed) > _MAX_LATEX_CHARS:
            return Grade(Outcome.WRONG, "no short \\boxed{} answer")
        if normal_latex(boxed) == normal_latex(expected):
            return PASSED
        reason = f"expected {excerpt(expected)}, got {excerpt(boxed)}"
        if bases_differ(boxed, expected):
            return Grade(Outcome.WRONG, reason)
        equator = self._equator or self._start_equator()
        try:
            equator.send(wire.JOB, marshal.dumps((expected, boxed)))
            equator.receive()
        except Ended as ended:
            if ended.grade.outcome is not Outcome.WRONG:
                self._end_equator()
            return Grade(ended.grade.outcome, f"{reason} {ended}".strip())
        return PASSED

    def _end_equator(self) -> None:
        if self._equator:
            self._equator.close()
        self._equator = None

    def _start_equator(self) -> Process:
        self._equator = self.sandbox.start("equate", 86_400, cpu_s=_LATEX_CPU_S)
        try:
            self._equator.receive()
        except Ended as error:
            raise SandboxError(
                f"math-verify does not start in the sandbox ({error}). Install it again."
            ) from None
        return self._equator


def _outcomes(grades: Grades) -> list[Outcome]:
    return [grade.outcome for grade in (grades.base, grades.plus) if grade]


def _nothing(task: Task) -> Grade:
    return Grade(Outcome.WRONG, "the answer holds no code" if task.wants_code else "the answer is empty")
