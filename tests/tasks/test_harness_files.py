"""`assay compare` on the sample files of lm-eval and sgl-eval."""

import gzip
import json

import pytest

import assay as api
from assay.errors import InputError

DATE = "2026-01-02T03-04-05.678901"


def lm_eval(wrong=(), count=40, strictly_wrong=(), **fields):
    return [
        {"doc_id": n, "filter": name, "metrics": ["exact_match"], "doc_hash": f"h{n}", "resps": [["4"]]}
        | {"exact_match": float(n not in missed)}
        | fields
        for name, missed in (("strict-match", {*wrong, *strictly_wrong}), ("flexible-extract", wrong))
        for n in range(count)
    ]


def sgl_eval(wrong=(), failed=()):
    return [
        {"id": f"gsm8k-{n}", "problem": f"Double {n}.", "symbolic_correct": n not in {*wrong, *failed}}
        | {"finish_reason": "error" if n in failed else "stop"}
        for n in range(40)
    ]


@pytest.fixture
def folder(jsonl, tmp_path):
    def write(name, files):
        (tmp_path / name / "model").mkdir(parents=True)
        for file, rows in files.items():
            jsonl(f"{name}/model/{file}", *rows)
        return tmp_path / name

    return write


def test_flips_the_interval_and_what_would_decide(assay, jsonl, tmp_path, monkeypatch):
    files = jsonl("a.jsonl", *lm_eval([1, 2])), jsonl("b.jsonl", *lm_eval([2, 7, 30]))
    screen = api.compare(*files)
    figures = screen.find("tasks.score").figures
    assert screen.verdict == "pass" and figures["measure"] == "flexible-extract"
    assert (figures["lost_problems"], figures["gained_problems"]) == (["7", "30"], ["1"])
    assert figures["low"] < figures["difference"] == -1 / 40 < figures["high"]
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    claim = assay("compare", *files, "--margin", 5, "--json", "--out", "kept")
    score = json.loads(claim.stdout)["findings"][0]
    more = score["figures"]["more_problems_needed"]
    assert (
        claim.exit_code == 3
        and more == score["figures"]["problems_needed"] - 40
        and str(more) in score["cause"]
    )
    assert (tmp_path / "kept/verdict.json").read_text() == claim.stdout
    assert "inconclusive" in (tmp_path / "summary.md").read_text()


def test_a_drop_under_either_filter_fails(assay, jsonl):
    result = assay("compare", jsonl("a", *lm_eval()), jsonl("b", *lm_eval(strictly_wrong=range(10))))
    assert result.exit_code == 1 and "tasks.score_strict-match failed" in result.stdout


def test_files_read_the_same_however_they_were_saved(jsonl, tmp_path):
    baseline, clean = jsonl("a", *lm_eval()), jsonl("b", *lm_eval([3]))
    windows = "\ufeff" + clean.read_text().replace("\n", "\r\n\r\n").replace("doc_id", "Doc_ID")
    (tmp_path / "windows").write_bytes(windows.encode())
    (tmp_path / "packed").write_bytes(gzip.compress(json.dumps(lm_eval([3])[::-1], indent=1).encode()))
    jsonl("floats", *(row | {"doc_id": float(row["doc_id"])} for row in lm_eval([3])))
    for name in ("windows", "packed", "floats"):
        assert api.compare(baseline, tmp_path / name) == api.compare(baseline, clean)


def test_one_task_of_a_folder_cannot_hide_behind_another(folder):
    sides = (
        folder(
            side,
            {f"samples_{task}_{DATE}.jsonl": lm_eval(range(12) if task == weak else ()) for task in "xy"},
        )
        for side, weak in (("a", "x"), ("b", "y"))
    )
    result = api.compare(*sides)
    assert (result.find("tasks.score").status, result.find("tasks.score_y").status) == ("pass", "fail")


def test_repeats_of_sgl_eval_count_as_one_problem(folder):
    baseline = folder("a", {"output-rs0.jsonl": sgl_eval(failed=[39])})
    candidate = folder("b", {f"output-rs{n}.jsonl": sgl_eval(range(8))[::-1] for n in range(3)})
    score = api.compare(baseline, candidate).find("tasks.score")
    assert score.status == "fail" and (score.figures["p_value"], score.figures["problems"]) == (2**-8, 39)


def test_a_baseline_without_replies_is_no_yardstick(jsonl):
    result = api.compare(jsonl("a", *sgl_eval(failed=range(9))), jsonl("b", *sgl_eval(range(20, 29))))
    assert result.verdict == "inconclusive" and "no yardstick" in result.find("tasks.score").summary


def test_a_shorter_run_pairs_only_on_request(jsonl):
    files = jsonl("a", *lm_eval()), jsonl("b", *lm_eval(count=30))
    with pytest.raises(InputError, match="--shared-prompts"):
        api.compare(*files)
    assert (
        "10 problems on one side only" in api.compare(*files, shared_prompts=True).find("tasks.score").summary
    )


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (sgl_eval(), "run one harness on both"),
        (lm_eval(doc_hash="other"), "Problem 0 is not the same"),
        (lm_eval()[:40], "Only one side has scores under flexible-extract"),
        (lm_eval() * 2, "Line 81 .* a second time"),
        (lm_eval(exact_match=None), "Line 1 .* no 'exact_match' from 0 to 1"),
        (lm_eval(metrics=["bleu"]), "no scores from 0 to 1, only bleu"),
        ([{"prompt": "Hello"}], "Line 1 .* neither"),
        ([], "holds no scores"),
    ],
)
def test_what_does_not_pair_is_refused(jsonl, rows, complaint):
    with pytest.raises(InputError, match=complaint):
        api.compare(jsonl("a", *lm_eval()), jsonl("b", *rows))


def test_other_sources_and_flags_are_refused(folder, jsonl):
    file = jsonl("a", *lm_eval())
    twice = folder("b", {f"samples_x_{date}.jsonl": lm_eval() for date in (DATE, DATE[:-1])})
    for other, flags, complaint in (
        (twice, {}, "several runs"),
        ("absent.jsonl", {}, "the candidate is not"),
        (file, {"limit": 5}, "--limit does nothing"),
    ):
        with pytest.raises(InputError, match=complaint):
            api.compare(file, other, **flags)
