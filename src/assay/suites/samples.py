"""Scores a file of samples that were generated elsewhere."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from assay.chat.reasoning import split_reasoning
from assay.errors import InputError
from assay.records import FORMAT
from assay.suites import calls
from assay.suites.extract import extract_code, parse
from assay.suites.grading import Attempt, grade_all, prepare
from assay.suites.rows import BadRow, read_rows, text_field
from assay.suites.sandbox import Choice
from assay.suites.tasks import Calls, Contest, Grade, Grades, Outcome, Row, Suite, Task

_CODE_FIELDS = ("solution", "code", "completion", "code_list")
_REPLY_FIELDS = ("reply", "output", "response", "output_list")
_CALL_FIELDS = ("tool_calls", "calls", "result")  # The last is from the files that bfcl-eval writes.
_MAX_BYTES = 2**29


class SampleResult(Struct, frozen=True):
    task_id: str
    base: str  # "pass" or "fail"
    plus: str | None  # On EvalPlus's extra inputs alone; None for a suite without any.


class Failure(Struct, frozen=True):
    sample: int  # Its index in `results`.
    task_id: str
    outcome: Outcome
    reason: str


class Scores(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    suite: str
    sandbox: str | None
    tasks: int  # in the suite
    tasks_sampled: int
    base_pass_at_1: float  # The mean over sampled tasks of the share of their samples that pass.
    plus_pass_at_1: float | None  # Base and extra inputs both.
    outcomes: dict[str, int]
    results: list[SampleResult]
    failures: list[Failure]
    parts: dict[str, float] = {}  # pass@1 under each of the suite's filters, and in each of its categories


def read_samples(
    path: str | Path,
    suite: Suite,
    *,
    extract: bool = False,
    on_unknown: Callable[[str], object] | None = None,
) -> list[Attempt]:
    """With `extract`, code fields are read as chat replies too.

    A sample for a task that the suite lacks is an error, unless `on_unknown` takes its id.
    """
    by_id = {task.id.casefold(): task for task in suite.tasks}
    # "Mbpp/2" is often saved as 2. Suites without ids of their own go by position, from 0.
    short = {task.id.partition("/")[2]: task for task in suite.tasks if task.id.partition("/")[2].isdecimal()}
    if suite.name == "math500":
        short |= {f"{prefix}{i}": task for i, task in enumerate(suite.tasks) for prefix in ("", "math500/")}
    attempts = []
    for place, row in read_rows(path, "sample file", _MAX_BYTES):
        try:
            given = text_field(row, "task_id", "question_id", "unique_id", "id").strip()
            task = by_id.get(given.casefold()) or short.get(given.casefold())
            if task is None and on_unknown:
                on_unknown(given)
                continue
            if task is None:
                raise BadRow(f"is for {given!r}, which is not among the {len(by_id)} tasks of {suite.name}")
            attempts += [(task, text) for text in _texts(row, task, extract)]
        except BadRow as error:
            answer = '"tool_calls": []' if isinstance(suite.tasks[0].check, Calls) else '"solution": "..."'
            example = f'{{"task_id": "{suite.tasks[0].id}", {answer}}}'
            raise InputError(f"{place} {error}. A sample looks like {example}.") from None
    if not attempts:
        raise InputError(
            f"The sample file {path} holds no samples for this suite. Write one JSON object a line."
        )
    return attempts


def _texts(row: Row, task: Task, extract: bool) -> list[str]:
    if isinstance(task.check, Calls):
        return [_calls_text(row)]
    order = _CODE_FIELDS + _REPLY_FIELDS if task.wants_code else _REPLY_FIELDS + _CODE_FIELDS[::-1]
    present = [name for name in order if name in row]
    if not task.wants_code and len(present) > 1:
        # A row that kept its data set's worked `solution` is graded on the model's reply, even a null one.
        present = [name for name in present if name != "solution"]
    field = next((name for name in present if row[name] is not None), next(iter(present), None))
    if field is None:
        raise BadRow("has no 'solution', 'completion' or 'reply'")
    texts = row[field] if isinstance(row[field], list) and row[field] else [row[field]]
    if not all(isinstance(text, str) for text in texts):
        raise BadRow(f"has a {field!r} that is not text")
    return [_gradable(text, field, task, extract) for text in texts]


def _calls_text(row: Row) -> str:
    field = next((name for name in _CALL_FIELDS if name in row), None)
    if field is None:
        raise BadRow("has no 'tool_calls'")
    # bfcl-eval stores the reply's text as the result where there was no call.
    made_none = row[field] is None or (field == "result" and isinstance(row[field], str))
    return calls.as_text([] if made_none else calls.of_row(row[field]))


def _gradable(text: str, field: str, task: Task, extract: bool) -> str:
    if not task.wants_code:
        return _visible(text)
    contest = isinstance(task.check, Contest)
    if extract or field in _REPLY_FIELDS or (contest and "```" in text and not parse(text)):
        return extract_code(task, _visible(text))
    return task.starter_code + text if field == "completion" and not contest else text


def _visible(reply: str) -> str:
    return split_reasoning(reply, opened=False)[1]


def score(
    suite: Suite,
    attempts: Sequence[Attempt],
    sandbox: Choice = "auto",
    jobs: int | None = None,
    on_graded: Callable[[], object] = lambda: None,
) -> Scores:
    kind = prepare((task for task, _ in attempts), sandbox)
    graded: dict[int, Grades] = {}
    for index, grades in grade_all(attempts, kind, jobs):
        graded[index] = grades
        on_graded()
    rows = [(task.id, graded[index]) for index, (task, _) in enumerate(attempts)]
    has_plus = any(grades.plus for _, grades in rows)
    return Scores(
        suite=suite.name,
        sandbox=kind,
        tasks=len(suite.tasks),
        tasks_sampled=len({task_id for task_id, _ in rows}),
        base_pass_at_1=_pass_at_1([(task_id, grades.base.passed) for task_id, grades in rows]),
        plus_pass_at_1=_pass_at_1([(task_id, grades.overall.passed) for task_id, grades in rows])
        if has_plus
        else None,
        outcomes=dict(Counter(grades.overall.outcome.value for _, grades in rows)),
        results=[
            SampleResult(task_id, _word(g.base), _word(g.plus) if g.plus else None) for task_id, g in rows
        ],
        failures=[
            Failure(index, task_id, grades.overall.outcome, grades.overall.reason)
            for index, (task_id, grades) in enumerate(rows)
            if not grades.overall.passed
        ],
        parts=_parts([(task, graded[index]) for index, (task, _) in enumerate(attempts)]),
    )


def _parts(rows: list[tuple[Task, Grades]]) -> dict[str, float]:
    parts: dict[str, list[tuple[str, bool]]] = {}
    for task, grades in rows:
        category = {task.category: grades.overall.passed} if task.category else {}
        for name, passed in (grades.filters | category).items():
            parts.setdefault(name, []).append((task.id, passed))
    return {name: _pass_at_1(passes) for name, passes in parts.items()}


def _word(grade: Grade) -> str:
    return "pass" if grade.passed else "fail"


def _pass_at_1(rows: list[tuple[str, bool]]) -> float:
    by_task: dict[str, list[bool]] = {}
    for task_id, passed in rows:
        by_task.setdefault(task_id, []).append(passed)
    return fmean(fmean(passes) for passes in by_task.values())
