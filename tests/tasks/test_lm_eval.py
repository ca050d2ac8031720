"""The suite gsm8k-lm-eval. benchmarks/tasks_lm_eval.py holds it against the harness itself."""

import gzip
import hashlib
import re

import pytest

import assay as api
from assay.suites import lm_eval_gsm8k
from assay.suites.catalog import load_suite
from assay.suites.tasks import FilteredNumber
from tests.tasks.server import Said


@pytest.fixture
def data(jsonl, tmp_path):
    (tmp_path / "data").mkdir()
    rows = [{"question": f"Double {n}.", "answer": f"<<2*{n}>>\n#### {2 * n}"} for n in range(60)]
    jsonl("data/test.jsonl", *rows[:20])
    (tmp_path / "data/Train.jsonl.gz").write_bytes(gzip.compress(jsonl("train", *rows[20:]).read_bytes()))
    return tmp_path / "data"


def doubler(ending="#### {}", cut=()):
    def answer(body, in_flight):
        asked = re.findall(r"Double (\d+)", str(body.get("prompt") or body["messages"]))
        if not asked:
            return None
        return Said(ending.format(2 * int(asked[-1])), finish="length" if int(asked[-1]) in cut else "")

    return answer


def test_the_prompts_are_those_of_the_harness(shared_data):
    tasks = load_suite("GSM8K_lm_eval", [shared_data / "gsm8k"]).tasks
    assert len(tasks) == 1319
    # As in the prompt_hash of the harness's own samples.
    assert hashlib.sha256(tasks[0].prompt.encode()).hexdigest().startswith("32680f263ba8")
    assert hashlib.sha256(tasks[-1].prompt.encode()).hexdigest().startswith("c9c63955e0cf")
    train = gzip.decompress((shared_data / "gsm8k/train.jsonl.gz").read_bytes())
    assert hashlib.sha256(train).hexdigest() == lm_eval_gsm8k.TRAIN.sha256


@pytest.mark.parametrize(
    ("reply", "strict", "flexible"),
    [
        ("#### 1,018.", True, True),
        ("#### $1018", False, True),
        ("#### 1018.00", False, False),
        ("#### 1018\n#### 7", True, False),
        ("#### 7\n#### 1018", False, True),
        ("#### 1018 or so...", True, False),
        ("####1018", False, True),
        ("2000-1018", False, False),
        ("", False, False),
    ],
)
def test_both_filters(reply, strict, flexible):
    grades = lm_eval_gsm8k.grade(FilteredNumber("1018"), reply)
    assert grades.filters == {"flexible-extract": flexible, "strict-match": strict}
    assert grades.overall.passed == flexible


def test_it_asks_once_as_the_harness_does_and_grades_a_cut_reply(dictated, data, tmp_path):
    server = dictated(doubler(cut=[3]))
    result = api.check(server.url, probes="tasks", suite="gsm8k-lm-eval", data=data, out=tmp_path / "run")
    assert (
        result.verdict == "pass" and "1 reached the suite's own" in result.find("tasks.natural_stop").summary
    )
    assert result.find("tasks.score").figures["parts"] == {"flexible-extract": 1, "strict-match": 1}
    assert len(server.bodies) == 20
    body = dict(server.bodies[0])
    shot = r"Question: Double \d+\.\nAnswer: <<2\*\d+>>\n#### \d+\n\n"
    assert re.fullmatch(rf"({shot}){{5}}Question: Double \d\.\nAnswer:", body.pop("prompt"))
    stops = ["Question:", "</s>", "<|im_end|>"]
    assert body == {
        "model": "model",
        "stream": False,
        "max_tokens": 256,
        "temperature": 0,
        "seed": 1234,
        "stop": stops,
    }


def test_replies_that_never_stop_do_not_pass(dictated, data, tmp_path):
    url = dictated(doubler(cut=range(20))).url
    result = api.check(url, probes="tasks", suite="gsm8k-lm-eval", data=data, out=tmp_path / "run")
    assert result.find("tasks.natural_stop").status == "inconclusive"


@pytest.mark.parametrize(("empty", "status"), [(3, "pass"), (15, "inconclusive")])
def test_a_model_that_stops_at_once_is_no_fault_of_the_server(dictated, data, tmp_path, empty, status):
    def answer(body, in_flight):
        said = doubler()(body, in_flight)
        return Said("") if said and int(said.text.split()[-1]) < 2 * empty else said

    result = api.check(
        dictated(answer).url, probes="tasks", suite="gsm8k-lm-eval", data=data, out=tmp_path / "run"
    )
    assert result.verdict == status and result.find("tasks.score").figures["score"] == 1 - empty / 20


def test_through_chat_shots_are_turns_and_flags_win(dictated, data, tmp_path):
    server = dictated(doubler())
    flags = {"max_tokens": 8192, "temperature": 0.6, "limit": 1, "data": data, "out": tmp_path / "run"}
    api.check(server.url, probes="tasks", suite="gsm8k-lm-eval-chat", **flags)
    assert [message["role"] for message in server.bodies[0]["messages"]] == ["user", "assistant"] * 5 + [
        "user"
    ]
    assert {(body["max_tokens"], body["temperature"]) for body in server.bodies} == {(8192, 0.6)}
    assert len({body["seed"] for body in server.bodies}) == 3


@pytest.mark.parametrize(
    ("before", "strict", "verdict"), [("#### {}", "fail", "fail"), ("{}", "info", "pass")]
)
def test_a_drop_under_the_strict_filter_alone_fails(dictated, data, tmp_path, before, strict, verdict):
    urls = (dictated(doubler(ending)).url for ending in (before, "It is {}"))
    result = api.compare(*urls, probes="tasks", suite="gsm8k-lm-eval", data=data, out=tmp_path / "run")
    assert (result.find("tasks.score").status, result.find("tasks.score_strict-match").status) == (
        "pass",
        strict,
    )
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--data data/test.jsonl", "not one folder"),
        ("--data .", "no train.jsonl"),
        ("--data data --system-prompt Hello", "gsm8k-lm-eval-chat"),
        ("--data data --prompt-template train", "sent as it is written"),
        ("", "its folder with --data DIR"),
    ],
)
def test_bad_input_is_refused(assay, dictated, data, flags, complaint):
    result = assay("check", dictated(doubler()).url, "--suite", "gsm8k-lm-eval", *flags.split())
    assert result.exit_code == 2 and complaint in " ".join(result.stderr.split())


def test_the_plain_suite_takes_the_same_folder(data):
    assert len(load_suite("gsm8k", [data]).tasks) == 20
