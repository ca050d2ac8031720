import json
import re

import pytest

import assay as api
from assay.errors import InputError, RunError
from assay.probes.tasks.options import Options
from assay.probes.tasks.probe import PROBE
from assay.settings import Settings


def solver(wrong=(), endless=(), words=0):
    """Answers "Double N" rightly, except for the N that are listed."""

    def say(body):
        if not (asked := re.search(r"Double (\d+)", body["messages"][-1]["content"])):
            return None
        number = int(asked[1])
        working = [f" step{i}" for i in range(5000 if number in endless else words)]
        return ["####", f" {2 * number + (number in wrong)}", "\n", *working]

    return say


@pytest.fixture
def doubles(jsonl):
    return lambda count, name="doubles": str(
        jsonl(f"{name}.jsonl", *({"prompt": f"Double {n}.", "number": 2 * n} for n in range(count)))
    )


@pytest.fixture
def compare(mock, doubles, tmp_path):
    def run(baseline, candidate, count=16, **settings):
        urls = (mock(**({"say": solver()} | arm)).url for arm in (baseline, candidate))
        settings = {"suite": doubles(count), "max_tokens": 64, "seeds": 1} | settings
        return api.compare(*urls, probes="tasks", out=tmp_path / "run", **settings)

    return run


def test_equal_arms_pass_a_screen_but_a_claim_needs_enough_problems(compare):
    result = compare({}, {}, count=64)
    assert result.verdict == "pass" and "could hide" in result.find("tasks.score").summary
    claim = api.judge(result.run, margin=2)
    assert claim.verdict == "inconclusive" and "about 150 problems" in claim.find("tasks.score").summary
    assert api.judge(result.run, margin="5%").verdict == "pass"


def test_a_drop_fails_and_is_reported_by_seed(compare):
    result = compare({}, {"say": solver(wrong=range(10))}, seeds=())
    score = result.find("tasks.score")
    assert result.verdict == "fail" and score.figures["difference"] == -10 / 16
    assert score.figures["p_value"] == 2**-10  # Ten problems, not thirty rows.
    assert [(row["seed"], row["mcnemar_p"]) for row in score.figures["by_seed"]] == [
        (s, 2**-9) for s in (1, 2, 3)
    ]
    assert result.find("tasks.doubles_seed_2").figures["outcomes"]["wrong_answer"] == 10
    assert result.find("tasks.doubles_seed_2", "baseline").figures["score"] == 1


def test_running_out_of_budget_is_its_own_outcome_and_is_gated(compare):
    result = compare({"say": solver(wrong=range(10))}, {"say": solver(endless=range(10))}, count=30)
    assert result.find("tasks.doubles_seed_1").figures["outcomes"]["out_of_budget"] == 10
    assert (result.find("tasks.score").status, result.find("tasks.natural_stop").status) == ("pass", "fail")


@pytest.mark.parametrize("margin", [None, 20])
def test_two_arms_near_zero_never_pass(compare, margin):
    hopeless = {"say": solver(wrong=range(38))}
    result = compare(hopeless, hopeless, count=40, margin=margin)
    assert result.verdict == "inconclusive" and "near zero" in result.find("tasks.score").summary


def test_a_large_suite_cannot_hide_a_drop_in_a_small_one(compare, doubles, jsonl):
    small = jsonl("small.jsonl", *({"prompt": f"Double {n}.", "number": 2 * n} for n in range(100, 112)))
    arms = {"say": solver(wrong=range(12))}, {"say": solver(wrong=range(100, 112))}
    result = compare(*arms, suite=[doubles(30, "large"), str(small)])
    assert (result.find("tasks.score").status, result.find("tasks.score_small").status) == ("pass", "fail")


def test_a_failing_baseline_is_no_yardstick(compare):
    flaky = {"fault": "http-500", "fault_when": lambda body: "Double 1" in str(body)}
    assert "no yardstick" in compare(flaky, {}).find("tasks.score").summary


@pytest.mark.parametrize(
    ("candidate", "statuses"),
    [
        ({"draft_tokens": 3, "accepted": "2"}, ("pass", "pass")),
        ({"draft_tokens": 3, "accepted": "1"}, ("inconclusive", "fail")),
        ({"draft_tokens": 3, "accepted": "3"}, ("inconclusive", "inconclusive")),
        ({"draft_tokens": 1, "accepted": "1"}, ("info", "fail")),
        ({}, ("skipped", "inconclusive")),
    ],
)
def test_acceptance_is_gated_between_like_drafters(compare, candidate, statuses):
    wordy = {"say": solver(words=9)}
    result = compare(wordy | {"draft_tokens": 3, "accepted": "2"}, wordy | candidate, count=10)
    told = api.judge(result.run, drafters="same")
    assert tuple(judged.find("tasks.acceptance").status for judged in (result, told)) == statuses


def test_only_the_visible_answer_is_graded_and_judging_runs_no_code(mock, assay, jsonl, sandbox, monkeypatch):
    right, wrong = "```python\ndef f(): return 1\n```", "```python\ndef f(): return 0\n```"
    replies = {"shown": f"<think>{wrong}</think>{right}", "hidden": f"<think>{right}</think>I cannot."}
    replies["crash"] = "```python\ndef f(): return 1 / 0\n```"
    server = mock(say=lambda body: [replies.get(body["messages"][-1]["content"], "Hello.")])
    suite = jsonl(
        "own.jsonl", *({"id": name, "prompt": name, "tests": "assert f() == 1"} for name in replies)
    )
    result = assay("check", server.url, "--probes", "tasks", "--suite", suite, "--out", "run", "--json")
    score = next(f for f in json.loads(result.stdout)["findings"] if f["check"] == "tasks.score")
    assert score["figures"]["score"] == pytest.approx(1 / 3) and score["figures"]["sandbox"] == sandbox
    sent = [body for body in server.bodies if body["messages"][-1]["content"] in replies]
    assert len({body["seed"] for body in sent}) == 9 and min(body["max_tokens"] for body in sent) >= 4096
    suite.unlink()
    monkeypatch.setattr("subprocess.Popen", None)
    assert (
        json.loads(assay("judge", "run", "--json").stdout)["findings"]
        == json.loads(result.stdout)["findings"]
    )


@pytest.mark.parametrize(
    ("settings", "status"), [({"max_tokens": 64}, "fail"), ({}, "inconclusive"), ({"tolerate": 0.3}, "pass")]
)
def test_a_check_blames_the_budget_on_whoever_chose_it(mock, doubles, tmp_path, settings, status):
    url = mock(say=solver(endless=[0]), chunk_tokens=500).url
    result = api.check(url, probes="tasks", suite=doubles(4), seeds=1, out=tmp_path / "run", **settings)
    assert result.find("tasks.natural_stop").status == status


def test_a_saved_run_pairs_only_with_the_same_problems(mock, doubles, tmp_path):
    url = mock(say=solver()).url
    saved = api.check(url, probes="tasks", suite=doubles(12), seeds=1, out=tmp_path / "saved").run
    assert api.compare(saved, url, out=tmp_path / "same").verdict == "pass"
    other = api.check(url, probes="tasks", suite=doubles(13), seeds=1, out=tmp_path / "other").run
    assert "other problems" in api.compare(saved, other, out=tmp_path / "both").find("tasks.score").summary
    with pytest.raises(RunError, match="other problems"):
        api.compare(saved, url, out=tmp_path / "changed")


def test_a_template_and_a_profile_shape_the_requests(mock, doubles, tmp_path):
    (template := tmp_path / "prompt.jinja").write_bytes(b"\xef\xbb\xbfQ: {{ problem }}\r\nA: \\boxed{}\r\n")
    server = mock(say=solver())
    settings = {"prompt_template": template, "system_prompt": "Be brief.", "profile": "coding", "limit": 1}
    api.check(server.url, probes="tasks", suite=doubles(5), out=tmp_path / "run", **settings)
    assert [message["content"] for message in server.bodies[-1]["messages"]] == [
        "Be brief.",
        "Q: Double 0.\nA: \\boxed{}",
    ]
    assert server.bodies[-1]["temperature"] == 0.6


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--suite gsm9k", "Did you mean 'gsm8k'"),
        ("--suite gsm8k --data absent.jsonl", "Cannot read the data file"),
        ("--suite gsm8k,mbpp --data a.jsonl", "NAME=FILE"),
        ("--suite starter --since 2024-01-01", "for livecodebench"),
        ("--suite starter,Starter", "twice"),
        ("--suite starter --margin 0.5", "could mean two things"),
        ("--suite starter --prompt-template template", "leaves out the problem"),
    ],
)
def test_bad_input_is_refused_before_any_request(mock, assay, tmp_path, flags, complaint):
    (tmp_path / "template").write_text("Solve {problem}")
    server = mock()
    result = assay("check", server.url, "--probes", "tasks", *flags.split())
    assert (result.exit_code, server.bodies) == (2, []) and complaint in result.stderr


def test_a_margin_is_points_or_a_fraction():
    assert {Options(margin=given).margin_fraction for given in (5, "5", "5%", 0.05, "0.05")} == {0.05}
    for given in (0, -1, "nan", "lots", 80):
        with pytest.raises(InputError):
            _ = Options(margin=given).margin_fraction


def test_the_estimate_of_time_counts_one_seed_for_a_greedy_suite():
    def tokens(suite, **settings):
        return PROBE.typical_tokens(Settings(**settings), Options(suite=(suite,), limit=10))

    assert tokens("gsm8k-lm-eval") == tokens("gsm8k", seeds=(1,)) < tokens("gsm8k")
    assert tokens("gsm8k-lm-eval", temperature=1.0) == tokens("gsm8k")
