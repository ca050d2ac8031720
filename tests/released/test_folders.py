"""A plan's results, a curve and trained drafters, as the released code wrote them."""

import json
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import msgspec
import pytest

import assay as api
from tests.released.stored import assert_same_results, read


def rendered(folder):
    assert ElementTree.fromstring(api.render(folder, "junit")).findall(".//testcase")
    return api.render(folder, "html"), api.render(folder, "markdown")


def test_a_plan_s_cells_give_their_old_results_and_render(unpack):
    unpack("plan")
    rows = read("matrix/matrix.json")["rows"]
    assert [row["outcome"] for row in rows] == ["pass", "pass", "fail"]
    for row in rows:
        run = Path("matrix", row["run"])
        assert_same_results("plan", read(run / "verdict.json"), msgspec.to_builtins(api.judge(run)))
    assert all("template.bos" in report for report in rendered("matrix"))


def test_a_finished_plan_resumes_without_running_a_cell_again(unpack, assay):
    unpack("plan")
    stored = read("matrix/matrix.json")
    evidence = {path: path.read_bytes() for path in Path("matrix").rglob("exchanges.jsonl")}
    outcome = assay("run", "plan.yaml", "--out", "matrix", "--resume", "--json")
    assert outcome.exit_code == 1, outcome.output
    today = json.loads(outcome.stdout)
    for field in ("id", "outcome"):
        assert [row[field] for row in today["rows"]] == [row[field] for row in stored["rows"]]
    assert {path: path.read_bytes() for path in Path("matrix").rglob("exchanges.jsonl")} == evidence


def test_a_curve_is_checked_exported_and_rendered(unpack, assay):
    unpack("curve")
    checked = assay("curve", "check", "curve/curve.yaml", "--json")
    assert_same_results("curve", read("checked.json"), json.loads(checked.stdout))
    flags = ["--engine", "sglang", "--draft-tokens", 3, "--thinking", "on"]
    pinned = assay("curve", "export", "curve/curve.yaml", *flags)
    length = "2.60"
    assert f"SGLANG_SIMULATE_ACC_LEN={length}" in pinned.stdout
    assert all(length in report for report in rendered("curve"))


@pytest.mark.parametrize("method", ["dflash2", "dflash", "eagle3", "mtp"])
def test_a_drafter_drafts_as_it_did(method, unpack):
    from assay.engine.api.server import in_background
    from tests.drafters.tiny import engine_for

    def outcome(reply):
        accepted = reply["metrics"]["speculative_decoding"]["num_accepted_draft_tokens"]
        return reply["choices"][0]["message"]["content"], accepted

    unpack("drafters")
    served = read("served.json")
    with (
        in_background(engine_for("target", method)) as url,
        urlopen(f"{url}/v1/chat/completions", json.dumps(served["request"]).encode()) as reply,
    ):
        assert outcome(json.load(reply)) == outcome(served["replies"][method])


def test_a_drafter_is_trained_further(unpack, assay):
    unpack("drafters")
    flags = "--method mtp --out mtp --corpus corpus --prompts prompts.txt --steps 25"
    sizes = "--corpus-tokens 150 --max-tokens 16 --draft-vocab 128 --threads 1"
    outcome = assay("train-drafter", "target", *flags.split(), *sizes.split())
    assert "Resumed and trained mtp for 25 steps" in outcome.output
