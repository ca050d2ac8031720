import json
import os
import signal
import subprocess
import sys

import pytest

from tests.plans.support import command, held_pids, outcomes, rows, running, wait_until, write_plan

QUICK = "probes: completion\nprompts: prompts.txt\nconcurrency: 1\nstop_timeout: 1\n"


@pytest.fixture(autouse=True)
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"Name {n} rivers.\n" for n in range(6)))


def sent(folder, row):
    lines = (folder / row["log"]).read_text().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("sent ")]


def test_every_setting_reaches_every_cell(assay, tmp_path):
    rest = """axes: {effort: [low, high, max]}
baseline: a
reasoning_effort: "{effort}"
chat_template_kwargs: {thinking: false, style: "a b"}
sampling: {temperature: 0.3, top_p: 0.5, top_k: 7}
extra_body: {priority: 2}
env: {NOTE: "at {effort}; $HOME"}
"""
    assert assay("run", write_plan(tmp_path, {"a": [], "b": []}, QUICK + rest), "--out", "out").exit_code == 0
    assert len(rows(tmp_path / "out")) == 6
    for row in rows(tmp_path / "out").values():
        effort, bodies = row["axes"]["effort"], sent(tmp_path / "out", row)
        assert f"at {effort}; $HOME" in (tmp_path / "out" / row["log"]).read_text()
        assert {(b["reasoning_effort"], b["priority"]) for b in bodies} == {(effort, 2)}
        assert all(b["chat_template_kwargs"] == {"thinking": False, "style": "a b"} for b in bodies)
        assert {(b["temperature"], b["top_p"], b["top_k"]) for b in bodies if b["temperature"]} == {
            (0.3, 0.5, 7)
        }


def test_a_crash_is_no_failure_and_the_other_cells_go_on(assay, tmp_path):
    arms = {"base": [], "dies": ["die=5"], "never": ["k=x"], "good": ["k=2"]}
    plan = write_plan(tmp_path, arms, QUICK.replace("completion", "completion,acceptance") + "baseline: base")
    result = assay("run", plan, "--out", "out")
    assert result.exit_code == 2
    assert outcomes(tmp_path / "out") == {
        "base": "pass",
        "dies": "crashed",
        "never": "crashed",
        "good": "pass",
    }
    assert "exited with code 9" in result.stdout and "out of memory, or so it seems" in result.stdout
    assert not (tmp_path / "out/cells/dies/run/verdict.json").exists()
    figures = rows(tmp_path / "out")["good"]["figures"]
    assert figures["kv_capacity_tokens"] == 4096 and 1 < figures["acceptance_length"] < 3

    before = (tmp_path / "out/cells/good/server.log").stat().st_mtime_ns
    plan.write_text(plan.read_text().replace("die=5", "k=1"))
    assert assay("run", plan, "--out", "out", "--resume", "--only", "dies").exit_code == 2
    assert outcomes(tmp_path / "out") == {"base": "pass", "dies": "pass", "never": "crashed", "good": "pass"}
    assert (tmp_path / "out/cells/good/server.log").stat().st_mtime_ns == before
    assert "out of memory" in (tmp_path / "out/cells/dies/attempt-1/server.log").read_text()


def test_nothing_passes_against_a_crashed_baseline_until_it_is_mended(assay, tmp_path):
    plan = write_plan(
        tmp_path, {"base": ["die=1"], "good": [], "bad": ["say=CUDA error"]}, QUICK + "baseline: base"
    )
    assay("run", plan, "--out", "out")
    assert outcomes(tmp_path / "out") == {"base": "crashed", "good": "inconclusive", "bad": "inconclusive"}
    plan.write_text(plan.read_text().replace("die=1", "fixed"))
    assert assay("run", plan, "--out", "out", "--resume").exit_code == 1
    assert outcomes(tmp_path / "out") == {"base": "pass", "good": "pass", "bad": "fail"}
    assert not (tmp_path / "out/cells/good/attempt-1").exists()


def test_a_cell_that_could_not_be_judged_keeps_its_evidence(assay, tmp_path, monkeypatch):
    plan = write_plan(tmp_path, {"a": [], "b": []}, QUICK + "baseline: a")
    with monkeypatch.context() as patch:
        patch.delenv("ASSAY_DEBUG")
        patch.setattr("assay.audit.runner.judge_run", lambda *_: {}["missing"])
        assert assay("run", plan, "--out", "out").exit_code == 2
    assert assay("run", plan, "--out", "out", "--resume").exit_code == 0
    assert not list(tmp_path.glob("out/cells/*/attempt-*"))


def test_an_old_result_is_never_shown_for_another_cell(assay, tmp_path):
    plan = write_plan(tmp_path, {"a": ["say=one"]}, QUICK)
    assert assay("run", plan, "--out", "out").exit_code == 0
    assert "already holds results" in assay("run", plan, "--out", "out").stderr
    (tmp_path / "prompts.txt").write_text("Other prompts.\n")
    plan.write_text(plan.read_text().replace("say=one", "empty"))
    refused = assay("run", plan, "--out", "out", "--resume")
    assert refused.exit_code == 2 and "another prompts, command" in refused.stderr


def test_a_waiver_added_later_needs_no_new_run(assay, tmp_path):
    plan = write_plan(tmp_path, {"a": ["say=Failed to advance FSM"]}, QUICK)
    assert assay("run", plan, "--out", "out").exit_code == 1
    requests = len(sent(tmp_path / "out", rows(tmp_path / "out")["a"]))
    plan.write_text(plan.read_text() + "waivers: {log.grammar_error: known}\n")
    assert assay("run", plan, "--out", "out", "--resume").exit_code == 0
    assert len(sent(tmp_path / "out", rows(tmp_path / "out")["a"])) == requests


def test_the_fastest_cell_is_one_that_passed(assay, tmp_path):
    arms = {"slow": ["pause=0.004"], "cheat": ["pause=0.0002", "say=CUDA error"]}
    rest = QUICK.replace("completion", "completion,speed") + "input_tokens: 32\noutput_tokens: 24\n"
    matrix = json.loads(assay("run", write_plan(tmp_path, arms, rest), "--out", "out", "--json").stdout)
    assert (matrix["verdict"], matrix["fastest"]) == ("fail", "slow")


@pytest.mark.parametrize("together", [False, True])
def test_arms_may_differ_in_the_setting_under_study(assay, tmp_path, mock, together):
    server = mock()
    rest = f"  b: {{url: '{server.url}', reasoning_effort: max}}\nbaseline: a\ntogether: {together}\n"
    plan = write_plan(tmp_path, {"a": []}, rest + QUICK + "reasoning_effort: low")
    assert assay("run", plan, "--out", "out").exit_code == 0
    assert {body["reasoning_effort"] for body in server.bodies} == {"max"}


def test_a_candidate_that_never_drafts_is_inconclusive_unless_that_is_meant(assay, tmp_path):
    rest = QUICK.replace("completion", "completion,acceptance") + "baseline: a"
    plan = write_plan(
        tmp_path, {"a": [], "b": []}, f"  c: {{command: {command()}, skip: acceptance}}\n{rest}"
    )
    assert "the arm's `skip`" in assay("run", plan, "--out", "out").stdout
    assert outcomes(tmp_path / "out") == {"a": "pass", "b": "inconclusive", "c": "pass"}


def test_a_pin_in_the_launch_environment_stops_a_pass(assay, tmp_path):
    plan = write_plan(tmp_path, {"a": ["k=3"]}, QUICK + "env: {SGLANG_SIMULATE_ACC_LEN: 2.99}")
    assert assay("run", plan, "--out", "out").exit_code == 3


def test_a_missing_program_stops_the_plan_before_any_cell(assay, tmp_path):
    plan = write_plan(tmp_path, {"a": []}, "  b: {command: 'no-such-server {port}'}\n" + QUICK)
    assert "line 3: there is no program" in assay("run", plan, "--out", "out").stderr
    assert not (tmp_path / "out").exists()


def test_keys_are_neither_printed_nor_stored(assay, tmp_path):
    plan = write_plan(tmp_path, {"a": ["--api-key", "hunter2"]}, QUICK + "env: {HF_TOKEN: hunter2}")
    assert "hunter2" not in assay("run", plan, "--dry-run").output + assay("run", plan, "--out", "out").output
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_killing_assay_loses_nothing_and_leaves_nothing(assay, tmp_path, number):
    plan = write_plan(tmp_path, {"a": [], "b": [f"hold={tmp_path / 'held'}"]}, QUICK + "baseline: a")
    with subprocess.Popen(
        [sys.executable, "-m", "assay", "run", plan, "--out", "out"],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        pids = held_pids(tmp_path / "held")
        os.killpg(process.pid, number)
    wait_until(lambda: not any(map(running, pids)))
    assert outcomes(tmp_path / "out") == {"a": "pass", "b": "not run"}
    assert assay("run", plan, "--out", "out", "--resume").exit_code == 0
    counts = [len(sent(tmp_path / "out", row)) for row in rows(tmp_path / "out").values()]
    assert counts[1] == counts[0] + 1  # Only the request in flight was sent twice.
