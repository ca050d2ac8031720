"""The `scenario` probe, and `assay replay` of a scenario."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

import assay as api
from assay.audit.launch import PORT, launch
from assay.errors import InputError, RunError

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "scenarios" / "shared-prefix.yaml"
RIGHT, WRONG = ["The", " code", " is", " 4711", "."], ["The", " code", " is", " 9999", "."]
VLLM = {"owned_by": "vllm", "reset": ("/reset_prefix_cache", {"success": True})}


def wrong_in_a_batch(server, name, body):
    return WRONG if "busy" in server.present else RIGHT


@pytest.fixture
def batch(step, saved):
    """`victim` runs beside `busy`, and `calm` alone."""

    def write(ask=None, cold=False, **judged):
        busy = step("busy until next-victim", after="calm")
        victim = step("victim", ask, after="busy", after_tokens=1, **judged)
        return saved(step("calm", ask), busy, victim, cold=cold)

    return write


JUDGED = {"expects": {"expects": ("4711",)}, "control": {"control": "calm"}}
each_check = pytest.mark.parametrize("name", JUDGED)


@each_check
def test_a_healthy_server_passes_with_no_retry(steered, batch, audit, name):
    server = steered()
    result = audit(server, batch(**JUDGED[name]))
    assert (result.verdict, result.find(f"scenario.{name}").status) == ("pass", "pass")
    assert server.events("start") == ["calm", "busy", "victim"]


@each_check
def test_a_step_that_is_wrong_only_in_its_scenario_fails(steered, batch, audit, name):
    file = batch(**JUDGED[name])
    result = audit(steered(answer=wrong_in_a_batch), file)
    finding = result.find(f"scenario.{name}")
    assert finding.status == "fail"
    assert re.search("step 'victim'.*9999.*none of their controls", finding.summary)
    assert shlex.split(finding.reproduce)[:3] == ["assay", "replay", file]
    Path(file).unlink()
    assert api.judge(result.run).findings == result.findings


@each_check
def test_a_step_that_is_wrong_alone_too_is_beyond_the_model(steered, batch, audit, name):
    server = steered(answer=lambda server, name, body: WRONG if name == "victim" else RIGHT)
    finding = audit(server, batch(**JUDGED[name])).find(f"scenario.{name}")
    assert (finding.status, finding.summary[:16]) == ("skipped", "beyond the model")


@pytest.mark.parametrize(
    ("name", "lead", "status"),
    [
        ("expects", 0.1, "skipped"),
        ("control", 0.1, "skipped"),
        ("control", None, "skipped"),
        ("expects", None, "fail"),
    ],
)
def test_a_near_tie_never_gates_and_without_logprobs_only_dictated_text_does(
    steered, batch, audit, name, lead, status
):
    finding = audit(steered(answer=wrong_in_a_batch, lead=lead), batch(**JUDGED[name])).find(
        f"scenario.{name}"
    )
    assert finding.status == status
    assert ("near tie" in finding.summary) == (status == "skipped")


def test_an_unlucky_seed_is_a_slip(steered, batch, audit):
    server = steered(answer=lambda server, name, body: WRONG if body.get("seed") == 7 else RIGHT)
    result = audit(server, batch({"temperature": 1, "seed": 7}, **JUDGED["expects"]))
    assert (result.verdict, result.find("scenario.expects").summary[:6]) == ("pass", "a slip")


def test_the_step_alone_bypasses_a_cache_that_the_scenario_has_spoilt(steered, batch, audit):
    def spoilt(server, name, body):
        return WRONG if "busy" in server.events("start") and "cache_salt" not in body else RIGHT

    assert audit(steered(answer=spoilt, **VLLM), batch(**JUDGED["expects"])).verdict == "fail"


def test_a_control_that_is_cut_sooner_is_equivalent(mock, step, saved, audit):
    steps = [step("short", {"max_tokens": 5, "seed": 1}), step("long", {"seed": 1}, control="short")]
    assert audit(mock(), saved(*steps)).find("scenario.control").status == "pass"


def test_the_rules_judge_every_step_and_a_refused_one_does_not_pass(mock, steered, step, saved, audit):
    file = saved(step("victim"), step("calm"))
    broken = audit(mock(fault="no-finish", fault_when=lambda body: "victim" in str(body)), file)
    assert [broken.find(check).status for check in ("scenario.played", "completion.finished")] == ["fail"] * 2
    refused = audit(steered(refuses="victim"), file)
    assert (refused.verdict, refused.find("scenario.played").status) == ("inconclusive", "inconclusive")


@pytest.mark.parametrize("server", [VLLM, {"owned_by": "sglang", "reset": ("/flush_cache", "flushed")}])
def test_a_cold_scenario_resets_the_cache_before_each_playing(steered, batch, audit, server):
    server = steered(answer=wrong_in_a_batch, **server)
    assert audit(server, batch(cold=True, **JUDGED["expects"])).find("scenario.cold") is None
    starts = [name for name in server.events("start") if name != "victim"]
    assert starts[:6] == ["reset", "calm", "busy"] * 2


@pytest.mark.parametrize(
    ("server", "cached", "why"),
    [
        ({}, 0, "no route"),
        ({"owned_by": "vllm"}, 0, "HTTP 404"),
        (VLLM | {"reset": ("/reset_prefix_cache", {"success": False})}, 0, "declined"),
        (VLLM, 8, "at least 8 of its tokens"),
    ],
)
def test_a_cache_that_was_not_reset_is_reported(steered, step, saved, audit, server, cached, why):
    server = steered(**server)
    server.cached_tokens = cached
    result = audit(server, saved(step("a"), cold=True))
    assert (result.verdict, why in result.find("scenario.cold").summary) == ("inconclusive", True)


def test_the_cache_is_reset_only_on_request(steered, step, saved, audit):
    audit(server := steered(**VLLM), saved(step("a")))
    assert server.events("start") == ["a"]


def test_compare_asks_whether_it_is_worse_and_pairs_by_content(steered, batch, audit, tmp_path):
    file, faulty = batch(**JUDGED["expects"]), steered(answer=wrong_in_a_batch)
    healthy = audit(steered(), file).run
    worse = api.compare(healthy, faulty.url, out=tmp_path / "worse", page=False)
    assert worse.find("scenario.expects").status == "fail"
    both = api.compare(
        faulty.url, faulty.url, probes="scenario", scenario=file, out=tmp_path / "both", page=False
    )
    assert both.find("scenario.expects").summary.startswith("pre-existing")
    Path(file).write_text(Path(file).read_text().replace("4711", "4712"))
    with pytest.raises(RunError, match="--scenario is"):
        api.compare(healthy, faulty.url, out=tmp_path / "changed")
    with pytest.raises(RunError, match="--scenario is"):
        audit(faulty, file, out=healthy, resume=True)


def test_a_budget_that_ends_during_the_tries_decides_nothing(steered, step, saved, audit, tmp_path):
    server = steered(answer=lambda server, name, body: WRONG if body["stream"] else RIGHT)
    file = saved(step("a", **JUDGED["expects"]))
    cut = audit(server, file, out=tmp_path / "cut", token_budget=950)
    assert "not all sent" in cut.find("scenario.expects").summary
    assert audit(server, file, out=tmp_path / "cut", resume=True).verdict == "fail"


def test_the_probe_and_its_file_need_each_other(steered, step, saved, audit):
    with pytest.raises(InputError, match="Add --scenario FILE"):
        audit(steered(), None)
    with pytest.raises(InputError, match="needs the scenario probe"):
        audit(steered(), saved(step("a")), probes="completion")


def test_replay_shows_the_replies_and_judges_only_on_request(steered, batch, assay):
    server, file = steered(answer=wrong_in_a_batch), batch(cold=True, **JUDGED["expects"])
    shown = assay("replay", file, "--url", server.url)
    assert (shown.exit_code, server.events("start")) == (0, ["calm", "busy", "victim"])
    assert re.search(r"(?s)^calm.*4711.*busy.*victim.*9999.*cache was not reset", shown.output)
    assert not Path("assay-runs").exists()
    judged = assay("replay", file, "--url", server.url, "--judge", "--json", "--out", "run")
    assert (judged.exit_code, json.loads(judged.stdout)["reason"]) == (1, "scenario.expects failed")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([EXAMPLE], "Add --url"),
        ([EXAMPLE, "--curl"], "--curl needs a saved run"),
        ([EXAMPLE, "--json"], "--json needs --judge"),
        (["."], "Missing argument"),
    ],
)
def test_replay_refuses_flags_of_its_other_form(assay, monkeypatch, words, message):
    monkeypatch.delenv("ASSAY_DEBUG")
    outcome = assay("replay", *words)
    assert (outcome.exit_code, message in outcome.output) == (2, True), outcome.output


def test_a_plan_finds_the_file_beside_it(steered, batch, assay, tmp_path):
    file = Path(batch(**JUDGED["expects"])).name
    arms = {"plain": {"url": steered().url}}
    plan = {"settings": {"probes": "scenario", "scenario": file}, "arms": arms}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    outcome = assay("run", "plan.yaml", "--out", "plan")
    assert outcome.exit_code == 0, outcome.output
    assert "scenario.expects" in next(Path("plan").glob("*/**/verdict.json")).read_text()


@pytest.mark.slow
def test_the_documented_example_runs(assay, tmp_path):
    page = (ROOT / "docs/reference/scenarios.md").read_text()
    serve, *commands = re.search(r"(?s)```sh\n(.*?)```", page)[1].splitlines()
    command = [sys.executable, "-m", *shlex.split(serve.rstrip("& ").replace("8000", PORT))]
    with launch(command, tmp_path / "engine.log") as engine:
        for line in commands:
            line = line.replace("http://127.0.0.1:8000", engine.url).replace("examples/", f"{ROOT}/examples/")
            outcome = assay(*shlex.split(line)[1:])
            assert outcome.exit_code == 0, outcome.output
        python = re.search(r"(?s)```python\n(.*?)```", page)[1]
        exec(python.replace("http://127.0.0.1:8000", engine.url), names := {})
    for result in (api.judge("runs/shared-prefix"), names["result"]):
        assert result.find("scenario.control").status == result.find("scenario.expects").status == "pass"


@pytest.mark.e2e
@pytest.mark.parametrize("can_reset", [True, False])
def test_the_example_on_llama_cpp(llama_server, audit, tmp_path, can_reset):
    flags = ["--slot-save-path", str(tmp_path), "--cache-ram", "0"] if can_reset else []
    result = audit(llama_server("SmolLM2-135M-Instruct-Q8_0", "-np", "2", "-c", "1024", *flags), str(EXAMPLE))
    assert result.find("scenario.expects").status == "pass"
    assert (result.find("scenario.cold") is None) == can_reset
