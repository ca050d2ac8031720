"""Tasks with tools. benchmarks/tasks_bfcl.py holds the BFCL rules against bfcl-eval's own checker."""

import json
import re
from collections import Counter
from functools import partial

import jsonschema
import pytest

import assay as api
from assay.errors import InputError
from assay.suites import bfcl, calls
from assay.suites.catalog import load_suite
from assay.suites.tasks import AllowedCall, Calls, ExactCall
from tests.tasks.server import Said

DOUBLE = {"name": "math.double", "parameters": {"type": "dict", "properties": {"n": {"type": "float"}}}}


def passes(check, *made):
    return calls.grade(check, json.dumps(made)).passed


@pytest.mark.parametrize(
    ("schema", "allowed", "right", "wrong"),
    [
        ({"type": "string"}, ["New York"], ["new_york.", "NEWYORK"], ["New York!", ["New York"]]),
        ({"type": "float"}, [2.0], [2, 2.0], ["2", 2.1]),
        ({"type": "integer"}, [1], [1], [1.0, True]),
        ({"type": "integer"}, ["count"], ["count"], ["Count", 1]),
        ({"type": "array", "items": {"type": "float"}}, [[1.0, 2.0]], [[1.0, 2.0]], [[1, 2], [2.0, 1.0], []]),
        ({"type": "array", "items": {"type": "float"}}, [[1.0], ""], [[1], []], [[2.0]]),
        ({"type": "dict"}, [{"a": ["x"], "b": [1, ""]}], [{"a": "X"}], [{"b": 1}, {"a": "x", "c": 1}]),
        ({"type": "array", "items": {"type": "dict"}}, [[{"a": [1]}], ""], [[{"a": 1}]], [[1], [{"a": 2}]]),
    ],
)
def test_bfcl_values(schema, allowed, right, wrong):
    check = Calls((AllowedCall("f", {"x": allowed}, {"x": schema}, ()),))
    assert [value for value in right + wrong if passes(check, ["f", {"x": value}])] == right
    assert passes(check, ["f", {}]) == ("" in allowed)
    assert not passes(check, ["f", {"x": right[0], "y": 1}])


def test_own_calls_are_exact_and_in_any_order():
    check = Calls((ExactCall("f", {"x": [1]}), ExactCall("f", {"x": "a"})), broken_is_a_call=True)
    one, other = ["f", {"x": [1.0]}], ["f", {"x": "a"}]
    assert passes(check, other, one)
    for made in (
        [one],
        [one, one],
        [one, other, one],
        [["f", {"x": [True]}], other],
        [one, ["f", {"x": "A"}]],
    ):
        assert not passes(check, *made)
    assert passes(Calls(()), ["f", None]) and not passes(Calls((), broken_is_a_call=True), ["f", None])


def test_the_published_files_load_with_valid_tools(shared_data, tmp_path, monkeypatch):
    home = tmp_path / bfcl._HOME.split("/", 3)[3]
    home.parent.mkdir(parents=True)
    home.symlink_to(shared_data / "bfcl")
    monkeypatch.setenv("ASSAY_DATA_URL", tmp_path.as_uri())
    tasks = load_suite("bfcl").tasks
    assert list(Counter(task.category for task in tasks).values()) == [400, 200, 200, 200, 240]
    assert len({task.category for task in tasks[:5]}) == 5
    for task in tasks[::20]:
        for tool in task.tools:
            assert "." not in tool["function"]["name"]
            jsonschema.Draft7Validator.check_schema(tool["function"]["parameters"])


@pytest.fixture
def data(jsonl, tmp_path):
    """Eight problems in each category, in BFCL's layout. The last category's numbers are negative."""
    (tmp_path / "data/possible_answer").mkdir(parents=True)
    for place, category in enumerate(bfcl.QUESTION_SHA256):
        numbers = {
            f"{category}_{i}": -1 - i if category == "irrelevance" else 8 * place + i for i in range(8)
        }
        asked = {name: [[{"role": "user", "content": f"Double {n}"}]] for name, n in numbers.items()}
        file = f"BFCL_v4_{category}.json"
        jsonl(
            f"data/{file}",
            *({"id": name, "question": turns, "function": [DOUBLE]} for name, turns in asked.items()),
        )
        answers = (
            {"id": name, "ground_truth": [{"math.double": {"n": [float(n)]}}]} for name, n in numbers.items()
        )
        jsonl(f"data/possible_answer/{file}", *answers)
    return tmp_path / "data"


def caller(fault=lambda body, n: None):
    def answer(body, in_flight):
        if "tools" not in body:
            return None
        n = int(re.search(r"Double (-?\d+)", body["messages"][-1]["content"])[1])
        return Said("No tool fits.") if n < 0 else fault(body, n) or Said(calls=[("math_double", {"n": n})])

    return answer


def hermes(n):
    return f'<tool_call>\n{{"name": "math_double", "arguments": {{"n": {n}}}}}\n</tool_call>'


@pytest.fixture
def run(dictated, data, tmp_path):
    def start(*answers, **flags):
        urls = [dictated(answer).url for answer in answers]
        flags = {
            "probes": "tasks",
            "suite": "bfcl",
            "data": data,
            "out": tmp_path / "run",
            "page": False,
        } | flags
        return (api.check if len(urls) == 1 else api.compare)(*urls, **flags)

    return start


def test_a_healthy_server_passes_streamed_and_not(run):
    result = run(caller())
    assert result.verdict == "pass" and set(result.find("tasks.score").figures["parts"].values()) == {1}
    assert result.find("tasks.calls_delivered").figures == {"replies_with_calls": 64, "lost": 0}
    assert {result.find(f"tasks.{way}").status for way in ("streamed", "unstreamed")} == {"pass"}


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        (Said(hermes(3)), "call_lost"),
        (Said(reasoning=hermes(3), prompt="<think></think>"), "call_lost"),
        (Said(reasoning=hermes(3), prompt="<think>"), "wrong_answer"),
        (Said("Here.", generated=f"Here.{hermes(3)}"), "call_lost"),
        (Said(calls=[("math_double", {"n": "0"})], generated=hermes(0)), "call_lost"),
        (Said(calls=[("math_double", {"n": 4})], generated=hermes(4)), "wrong_answer"),
        (Said(f"I would write `{hermes(3)}`"), "wrong_answer"),
        (Said(finish="tool_calls"), "call_lost"),
        (
            Said(
                "<tool_call>\n<function=math_double>\n<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>"
            ),
            "call_lost",
        ),
        (Said('[TOOL_CALLS][{"name": "math_double", "arguments": {"n": 3}}]'), "call_lost"),
        (Said(calls=[("math_double", {"n": 4})]), "wrong_answer"),
        (Said(hermes("3,")), "wrong_answer"),
        (Said(hermes(3).replace("math_double", "other")), "wrong_answer"),
        (Said("It is 6.", reasoning=hermes(3)), "wrong_answer"),
        (Said(hermes(3) + "<tool_call>", finish="length"), "out_of_budget"),
    ],
)
def test_a_lost_call_is_told_from_a_wrong_one(run, said, outcome):
    result = run(caller(lambda body, n: said if n == 0 else None), limit=2)
    assert result.find("tasks.bfcl_seed_1").figures["outcomes"][outcome] == 1
    assert result.find("tasks.calls_delivered").status == ("fail" if outcome == "call_lost" else "pass")


@pytest.mark.parametrize(("streamed", "check"), [(True, "tasks.streamed"), (False, "tasks.unstreamed")])
def test_a_parser_that_alters_calls_one_way_fails(run, streamed, check):
    altered = caller(
        lambda body, n: Said(calls=[("math_double", {"n": str(n)})]) if body["stream"] == streamed else None
    )
    assert [f.check for f in run(altered).findings if f.status == "fail"] == [check]


@pytest.mark.parametrize("arms", [1, 2])
def test_what_fits_a_budget_is_graded_and_a_resume_does_the_rest(dictated, data, tmp_path, arms):
    servers = [dictated(caller()) for _ in range(arms)]
    audit = partial(api.check if arms == 1 else api.compare, *(server.url for server in servers))
    flags = {"probes": "tasks", "suite": "bfcl", "data": data, "out": tmp_path / "run", "page": False}
    flags |= {"max_tokens": 16, "concurrency": 2}
    part = audit(token_budget=5000 * arms, **flags)
    assert part.verdict == "inconclusive" and 0 < part.find("tasks.score").figures["problems"] < 40
    assert audit(resume=True, **flags).verdict == "pass"
    assert [len(server.bodies) for server in servers] == [80] * arms


def test_making_no_call_at_all_never_passes(run, tmp_path):
    silent = caller(lambda body, n: Said("I have no tools."))
    for answers in ([silent], [silent, silent]):
        result = run(*answers, out=tmp_path / str(len(answers)))
        assert result.find("tasks.score").status == "inconclusive"
        assert "near zero" in result.find("tasks.score").summary


def test_lost_calls_that_the_baseline_shares_do_not_gate(run, tmp_path):
    leaky = caller(lambda body, n: Said(hermes(n)) if n == 3 else None)
    assert run(caller(), leaky).find("tasks.calls_delivered").status == "fail"
    assert run(leaky, leaky, out=tmp_path / "both").find("tasks.calls_delivered").figures["pre_existing"]


TOOL = {"name": "math_double", "description": "Doubles n.", "parameters": {"type": "object"}}


def test_own_tasks_have_messages_tools_and_calls(dictated, jsonl, tmp_path):
    turns = [{"Role": "System", "Content": "Be brief."}, {"role": "user", "content": "Double 2"}]
    openai = {"type": "function", "function": {"name": "math_double", "arguments": '{"n": 2}'}}
    suite = jsonl(
        "own.jsonl",
        {"messages": turns, "tools": [TOOL], "calls": [{"name": "math_double", "arguments": {"n": 2}}]},
        {"prompt": "Double 2", "tools": [{"type": "function", "function": TOOL}], "expected_calls": [openai]},
        {"prompt": "Double -2", "tools": [TOOL], "calls": []},
        {"prompt": "Double 2", "tools": [TOOL], "number": 4},
    )
    server = dictated(caller())
    result = api.check(server.url, probes="tasks", suite=suite, seeds=1, concurrency=1, out=tmp_path / "run")
    assert result.find("tasks.score").figures["score"] == 3 / 4
    assert result.find("tasks.score").figures["outcomes"]["wrong_answer"] == 2
    assert result.verdict == "pass" and result.find("tasks.streamed").status == "skipped"
    assert server.bodies[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert all(body["tools"] == [{"type": "function", "function": TOOL}] for body in server.bodies)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"calls": []}, "no 'tools'"),
        ({"tools": [TOOL], "calls": [{"name": "other"}]}, "not among its 'tools'"),
        ({"tools": [TOOL], "calls": [{"name": "math_double", "args": {"n": 1}}]}, "not written like"),
        ({"tools": [TOOL], "calls": [{"name": "math_double", "arguments": "{"}]}, "not a JSON object"),
        ({"tools": [{}], "calls": []}, "without a 'name'"),
        ({"prompt": None, "messages": [{"role": "assistant", "content": "4"}], "exact": "4"}, "answer away"),
        ({"prompt": None, "messages": ["Hello"], "exact": "4"}, "without a 'role'"),
    ],
)
def test_bad_tasks_are_refused_by_line(jsonl, row, complaint):
    with pytest.raises(InputError, match=f"Line 1 .*{complaint}"):
        load_suite(str(jsonl("tasks.jsonl", {"prompt": "p"} | row)))


def test_an_empty_category_is_refused(data):
    (data / "BFCL_v4_parallel.json").write_text("")
    with pytest.raises(InputError, match="has no rows"):
        load_suite("bfcl", [data])


def test_score_reads_the_results_of_bfcl_eval(data, jsonl):
    samples = jsonl(
        "result.json",
        {"id": "simple_python_1", "result": [{"math_double": '{"n": 1}'}]},
        {"id": "multiple_0", "result": "It is 16."},
        {"id": "irrelevance_0", "result": "No tool fits."},
    )
    assert api.score("bfcl", samples, data=data).parts == {
        "simple_python": 1,
        "multiple": 0,
        "irrelevance": 1,
    }
