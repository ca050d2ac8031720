"""`assay score`, on the published data."""

import gzip
import json

import msgspec
import pytest

import assay as api
from assay.errors import InputError
from assay.suites.catalog import load_suite

pytestmark = pytest.mark.usefixtures("sandbox")
FILES = {"humaneval": "evalplus/HumanEvalPlus.jsonl.gz", "mbpp": "evalplus/MbppPlus.jsonl.gz"}
# Their references take seconds each; benchmarks/tasks_references.py runs them.
SLOW = {f"HumanEval/{n}" for n in (15, 36, 59, 83, 94, 130, 139)}
SLOW |= {f"Mbpp/{n}" for n in (84, 123, 255, 271, 300, 389, 392, 583, 589, 592, 599, 603)}


def read(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [json.loads(line) for line in file]


@pytest.fixture
def score(assay, jsonl, shared_data):
    def run(suite, data, rows, *flags):
        samples = jsonl("samples.jsonl", *rows)
        result = assay("score", suite, "--data", shared_data / data, "--samples", samples, "--json", *flags)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.mark.parametrize("every", [12, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("suite", FILES)
def test_verdicts_agree_with_evalplus(score, shared_data, suite, every):
    rows = read(shared_data / "verdicts_a.jsonl") + read(shared_data / "verdicts_b.jsonl")
    rows = [row for row in rows if row["task_id"].lower().startswith(suite)]
    rows = rows if every == 1 else [row for row in rows if row["task_id"] not in SLOW][::every]
    # A note marks the correct answer that evalplus fails through a bug of its own.
    fixed = [row | {"base": "pass", "plus": "pass"} if "note" in row else row for row in rows]
    expected = [{name: row[name] for name in ("task_id", "base", "plus")} for row in fixed]
    assert score(suite, FILES[suite], rows)["results"] == expected


def test_inputs_that_json_cannot_hold_are_restored(score, shared_data):
    wanted = {f"Mbpp/{n}" for n in (2, 63, 75, 106, 124, 250, 252, 259, 278, 404, 580, 722, 737, 793)}
    rows = [row for row in read(shared_data / FILES["mbpp"]) if row["task_id"] in wanted]
    samples = [{"task_id": row["task_id"], "completion": row["canonical_solution"]} for row in rows]
    assert score("mbpp", FILES["mbpp"], samples)["outcomes"] == {"passed": len(wanted)}


def test_the_original_humaneval_file_is_graded_by_its_own_tests(score, shared_data):
    rows = read(shared_data / "humaneval/HumanEval.jsonl.gz")[30:40]
    samples = [
        {"task_id": r["task_id"], "completion": body} for r in rows for body in (r["canonical_solution"], "")
    ]
    results = score("humaneval", "humaneval/HumanEval.jsonl.gz", samples)["results"]
    assert [(row["base"], row["plus"]) for row in results] == [("pass", None), ("fail", None)] * 10


@pytest.mark.parametrize("field", ["code", "output"])
def test_livecodebench_verdicts_agree_with_the_published_ones(score, shared_data, field):
    rows = read(shared_data / "livecodebench/model_outputs.jsonl")
    samples = [{"task_id": row["question_id"], "solution": row[field]} for row in rows]
    results = score("livecodebench", "livecodebench/sample_rows.jsonl", samples)["results"]
    assert [row["base"] == "pass" for row in results] == [row["passed"] for row in rows]


def test_a_selection_leaves_out_the_other_samples(score, shared_data):
    rows = read(shared_data / "livecodebench/model_outputs.jsonl")
    results = score("livecodebench", "livecodebench/sample_rows.jsonl", rows, "--until", "2023-05-13")[
        "results"
    ]
    assert [row["task_id"] for row in results] == ["2727", "abc301_a"] * 2


@pytest.mark.parametrize(("suite", "worked"), [("gsm8k", "answer"), ("math500", "solution")])
def test_worked_solutions_pass_unless_they_stay_in_the_reasoning(score, shared_data, suite, worked):
    pytest.importorskip("math_verify")
    texts = [row[worked] for row in read(shared_data / suite / "test.jsonl")]
    forms = ("{}", "<think>{}</think>I give up.", "<think>{}")
    samples = [
        {"task_id": i, "solution": form.format(text)} for form in forms for i, text in enumerate(texts)
    ]
    results = score(suite, f"{suite}/test.jsonl", samples)["results"]
    assert [row["base"] for row in results] == ["pass"] * len(texts) + ["fail"] * 2 * len(texts)


STARTER_SOLUTIONS = """
import itertools as it
double_all = lambda xs: [2 * x for x in xs]
last_word = lambda text: text.split()[-1]
count_negative = lambda xs: sum(x < 0 for x in xs)
spread = lambda xs: max(xs) - min(xs)
shout = lambda text: text.upper() + "!"
minutes_to_seconds = lambda minutes: 60 * minutes
keep_long = lambda words, length: [word for word in words if len(word) >= length]
clamp = lambda value, low, high: max(low, min(value, high))
initials = lambda name: "".join(word[0] for word in name.upper().split())
running_total = lambda xs: list(it.accumulate(xs))
swap_keys = lambda table: {value: key for key, value in table.items()}
drop_repeats = lambda items: list(dict.fromkeys(items))
in_batches = lambda items, size: [items[i : i + size] for i in range(0, len(items), size)]
clock_time = lambda minutes: "%02d:%02d" % divmod(minutes % 1440, 60)
longest_streak = lambda flags: max(sum(run) for _, run in it.groupby(flags))
shared_start = lambda a, b: len(list(it.takewhile(lambda pair: pair[0] == pair[1], zip(a, b))))
squeeze = lambda text: "".join(f"{c}{len(list(run))}" for c, run in it.groupby(text))
def free_slots(busy, end):
    runs = it.groupby(range(end), lambda t: any(a <= t < b for a, b in busy))
    return [((times := list(run))[0], times[-1] + 1) for taken, run in runs if not taken]
def expand_pages(text):
    ranges = [[int(n) for n in part.split("-")] for part in text.split(",")]
    return sorted({page for ends in ranges for page in range(ends[0], ends[-1] + 1)})
def cache_misses(keys, capacity):
    return sum(key not in drop_repeats(keys[:i][::-1])[:capacity] for i, key in enumerate(keys))
"""


def test_the_starter_suite_can_be_solved(assay, jsonl):
    tasks = load_suite("starter").tasks
    rows = [{"id": t.id, "solution": STARTER_SOLUTIONS if t.wants_code else t.check.answer} for t in tasks]
    result = assay(
        "score", "starter", "--samples", jsonl("samples.jsonl", *rows, {"id": "spread", "code": "?"})
    )
    assert "1 error, 40 passed" in result.stdout and "spread (sample 41): SyntaxError" in result.stdout


@pytest.mark.parametrize(
    ("suite", "row", "complaint"),
    [
        ("humanevil", {}, "Did you mean 'humaneval'"),
        ("starter", {"task_id": "nothing", "solution": ""}, "not among the 40 tasks"),
        ("starter", {"task_id": "spread"}, "has no 'solution'"),
        ("starter", {"task_id": "spread", "solution": 3}, "not text"),
        ("starter", [], "holds no samples"),
    ],
)
def test_bad_input_is_refused(assay, jsonl, suite, row, complaint):
    result = assay("score", suite, "--samples", jsonl("samples.jsonl", row))
    assert result.exit_code == 2 and complaint in result.stderr


def test_a_null_reply_is_not_replaced_by_the_worked_solution(assay, jsonl):
    tasks = jsonl("tasks.jsonl", {"id": "a", "prompt": "Seven dozen?", "number": 84})
    result = assay(
        "score", tasks, "--samples", jsonl("s.jsonl", {"id": "a", "solution": "84", "reply": None})
    )
    assert result.exit_code == 2 and "'reply' that is not text" in result.stderr


def test_tests_that_would_never_run_are_refused(jsonl):
    tests = "assert one() == 1\nasync def test_two():\n    assert two() == 2"
    with pytest.raises(InputError, match="test_two"):
        load_suite(str(jsonl("tasks.jsonl", {"prompt": "Write them.", "tests": tests})))


def test_the_python_call_gives_what_the_command_prints(assay, jsonl):
    samples = jsonl("samples.jsonl", *({"id": "shout", "code": f"shout = {f}"} for f in ("str", "1 +")))
    printed = json.loads(assay("score", "starter", "--samples", samples, "--json").stdout)
    scores = api.score("starter", samples)
    assert msgspec.to_builtins(scores) == printed and scores.outcomes == {"wrong_answer": 1, "error": 1}
    for wrong in ({"sandbox": "bwrap"}, {"jobs": 0}, {"since": "2024-08-01"}, {"difficulty": "trivial"}):
        with pytest.raises(InputError):
            api.score("starter", samples, **wrong)
