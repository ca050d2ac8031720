"""The run folder: what it keeps, resuming, pairing and judging again."""

import json
import signal
import subprocess
import sys
import time

import pytest

import assay as api
from assay.client.transport import Transport
from assay.errors import RunError, ServerError
from assay.evidence.journal import Journal
from assay.evidence.run import Run


def check(server, out, **settings):
    return api.check(server.url, out=out, **{"probes": "completion"} | settings)


def test_json_is_the_stored_verdict_and_judging_offline_gives_the_same(assay, mock, tmp_path):
    printed = assay("check", mock().url + "/v1/", "--probes", "completion", "--out", "run", "--json")
    assert printed.exit_code == 0
    assert printed.stdout == (tmp_path / "run/verdict.json").read_text()
    assert json.loads(printed.stdout)["format"] == 1
    assert assay("judge", "run", "--json").stdout == printed.stdout


def test_settings_reach_every_request_and_secrets_reach_no_file(mock, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_API_KEY", "sk-secret-0123456789")
    server = mock(api_key="sk-secret-0123456789", refuses="top_k,ignore_eos,continuous_usage_stats")
    result = check(
        server,
        tmp_path / "run",
        probes="completion,speed",
        repeats=1,
        output_tokens=16,
        reasoning_effort="max",
        chat_template_kwargs={"style": 1},
        extra_body={"user": "ci"},
        header="X-Team: hidden-team-name",
    )
    assert result.verdict == "pass"
    assert set(result.find("run.extensions").figures["refused"]) == {
        "top_k",
        "ignore_eos",
        "continuous_usage_stats",
    }
    for body, headers in zip(server.bodies, server.headers, strict=True):
        assert (body["reasoning_effort"], body["chat_template_kwargs"], body["user"]) == (
            "max",
            {"style": 1},
            "ci",
        )
        assert headers["x-team"] == "hidden-team-name"
    stored = "".join(path.read_text() for path in (tmp_path / "run").iterdir())
    assert "sk-secret" not in stored and "hidden-team-name" not in stored


def test_a_refused_effort_is_an_error_and_is_never_dropped(mock, tmp_path):
    server = mock(refuses="reasoning_effort")
    with pytest.raises(ServerError, match="reasoning_effort"):
        check(server, tmp_path / "run", reasoning_effort="low")
    assert all(body["reasoning_effort"] == "low" for body in server.bodies)


def test_requests_go_through_a_proxy(mock, tmp_path):
    proxy, server = mock(), mock()  # The mock serves absolute URLs itself, as a caching proxy would.
    assert check(server, tmp_path / "run", proxy=proxy.url).verdict == "pass"
    assert proxy.bodies and not server.bodies


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_without_repeating_itself(mock, tmp_path, stop):
    server, out = mock(tpot_s=0.02), tmp_path / "run"
    command = [
        sys.executable,
        "-m",
        "assay",
        "check",
        server.url,
        "--probes",
        "completion",
        "--concurrency",
        "1",
    ]
    with subprocess.Popen(
        [*command, "--out", out], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while len(server.bodies) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode != 0
    assert api.judge(out).find("run.complete").status == "inconclusive"
    server.behaviour.tpot_s = 0
    assert check(server, out, concurrency=1, resume=True).verdict == "pass"
    with Run.open(out) as run:
        assert len(server.bodies) - run.exchanges.count <= 1  # Only the request in flight was lost.


def test_a_run_is_not_overwritten_or_resumed_with_other_settings(mock, tmp_path):
    server, out = mock(), tmp_path / "run"
    check(server, out)
    with pytest.raises(RunError, match="already holds a run"):
        check(server, out)
    with pytest.raises(RunError, match=r"--temperature is 1\.0 against 0\.5"):
        check(server, out, resume=True, temperature=0.5)
    with pytest.raises(RunError, match="its model was"):
        check(mock(model="another"), out, resume=True)


def test_saved_runs_pair_only_on_equal_settings_or_with_vary(mock, tmp_path):
    server = mock()
    check(server, tmp_path / "a", reasoning_effort="low")
    check(server, tmp_path / "b", reasoning_effort="high")
    with pytest.raises(
        RunError, match=r'--reasoning-effort is "low" against "high".*--vary reasoning-effort'
    ):
        api.compare(tmp_path / "a", tmp_path / "b", out=tmp_path / "c")
    assert (
        api.compare(tmp_path / "a", tmp_path / "b", out=tmp_path / "c", vary="reasoning-effort").verdict
        == "pass"
    )


def test_a_live_arm_takes_the_saved_run_s_settings(mock, tmp_path):
    check(mock(), tmp_path / "a", reasoning_effort="low", seeds="4")
    live = mock()
    assert api.compare(tmp_path / "a", live.url, out=tmp_path / "b").verdict == "pass"
    assert {body["reasoning_effort"] for body in live.bodies} == {"low"}


def test_pairing_on_shared_prompts_is_an_opt_in(mock, tmp_path):
    server = mock()
    for name, text in (("a", "one\ntwo\nthree"), ("b", "three\none\nfour")):
        (tmp_path / f"{name}.txt").write_text(text)
        check(server, tmp_path / name, prompts=tmp_path / f"{name}.txt")
    with pytest.raises(RunError, match="--shared-prompts"):
        api.compare(tmp_path / "a", tmp_path / "b", out=tmp_path / "c")
    result = api.compare(tmp_path / "a", tmp_path / "b", out=tmp_path / "c", shared_prompts=True)
    assert result.find("run.pairing").figures == {"shared": 2, "dropped": 2}


def test_only_the_unfinished_prompts_are_run_again(mock, tmp_path):
    server = mock(
        fault="never-closes", fault_when=lambda body: "tides" in str(body) and "reasoning_effort" not in body
    )
    assert check(server, tmp_path / "a", max_tokens=100).verdict == "fail"
    result = api.check(server.url, unfinished=tmp_path / "a", reasoning_effort="low", out=tmp_path / "b")
    assert result.verdict == "pass"
    with Run.open(tmp_path / "b") as run:
        assert [prompt.id for prompt in run.manifest.prompts] == ["prose-tides"]


def test_a_truncated_run_never_passes(mock, tmp_path):
    check(mock(), tmp_path / "run")
    log = tmp_path / "run/exchanges.jsonl"
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    result = api.judge(tmp_path / "run")
    assert result.verdict == "inconclusive" and "truncated" in result.find("run.intact").summary
    assert result.find("completion.finished").figures["cases"] > 2


def test_a_waived_failure_stays_visible(mock, tmp_path):
    check(mock(fault="empty", fault_when=lambda body: "tides" in str(body)), tmp_path / "run")
    assert api.judge(tmp_path / "run").verdict == "fail"
    assert api.judge(tmp_path / "run", tolerate=0.2).verdict == "pass"
    result = api.judge(tmp_path / "run", waive="completion.answer=known parser bug")
    assert result.verdict == "pass" and result.find("completion.answer").waived == "known parser bug"
    assert result.reason.endswith(", 1 waived")


def test_saved_gates_reach_the_verdict_the_page_and_the_seal(mock, tmp_path):
    run = tmp_path / "run"
    check(mock(fault="empty", fault_when=lambda body: "tides" in str(body)), run)
    api.judge(run, save=True, waive="completion.answer=known parser bug")
    assert api.judge(run).verdict == "pass" == json.loads((run / "verdict.json").read_text())["verdict"]
    assert "known parser bug" in (run / "report.html").read_text()
    api.seal_folder(run)
    with pytest.raises(RunError, match="is sealed"):
        api.judge(run, save=True, tolerate=0.2)


def test_a_new_waiver_adds_to_the_run_s_own(mock, tmp_path):
    server = mock(fault="empty", fault_when=lambda body: "tides" in str(body))
    check(server, tmp_path / "run", waive="completion.answer=first")
    api.judge(tmp_path / "run", save=True, waive="completion.code=second")
    assert api.judge(tmp_path / "run").find("completion.answer").waived == "first"


@pytest.mark.parametrize(("neighbour", "named"), [("seal.json", "is sealed"), ("matrix.json", "of a plan")])
def test_gates_are_not_saved_inside_a_seal_or_a_plan(mock, tmp_path, neighbour, named):
    check(mock(), tmp_path / "run")
    (tmp_path / neighbour).write_text("{}")
    with pytest.raises(RunError, match=named):
        api.judge(tmp_path / "run", save=True, tolerate=0.2)


def test_saving_gates_cannot_hide_a_truncation(mock, tmp_path):
    check(mock(), tmp_path / "run")
    journal = tmp_path / "run/exchanges.jsonl"
    journal.write_text(kept := "".join(journal.read_text().splitlines(keepends=True)[:-1]) + '{"cut')
    with pytest.raises(RunError, match="damaged"):
        api.judge(tmp_path / "run", save=True)
    assert journal.read_text() == kept and api.judge(tmp_path / "run").verdict == "inconclusive"


def test_a_probe_that_was_asked_for_and_skipped_is_inconclusive(mock, tmp_path):
    assert check(mock(), tmp_path / "run", probes="completion,acceptance").verdict == "inconclusive"


def test_an_error_in_the_server_s_log_fails(mock, tmp_path):
    log = tmp_path / "server.log"
    log.write_text("INFO started\nERROR Failed to advance FSM for request 7\n")
    assert check(mock(), tmp_path / "run", server_log=log).find("log.grammar_error").status == "fail"


def test_a_log_that_was_given_and_never_scanned_stops_a_pass(mock, tmp_path, monkeypatch):
    server, out, log = mock(), tmp_path / "run", tmp_path / "server.log"
    log.write_text("ERROR Failed to advance FSM for request 7\n")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("assay.audit.collection.scan_logs", lambda *_: signal.default_int_handler(0, None))
        check(server, out, server_log=log)
    assert api.judge(out).verdict == "inconclusive"
    assert check(server, out, resume=True).verdict == "inconclusive"
    assert check(server, out, resume=True, server_log=log).verdict == "fail"


def test_resuming_reads_each_journal_once_and_drops_a_torn_line(mock, tmp_path, monkeypatch):
    server, out, log = mock(), tmp_path / "run", tmp_path / "server.log"
    check(server, out)
    log.write_text("INFO started\n")
    with (out / "notes.jsonl").open("a") as notes:
        notes.write('{"format":')
    indexed, index = [], Journal._index
    monkeypatch.setattr(Journal, "_index", lambda self: (indexed.append(self.path.name), index(self)))
    check(server, out, resume=True, server_log=log)
    assert indexed == ["exchanges.jsonl", "notes.jsonl"]
    assert api.judge(out).verdict == "pass"


def test_a_refused_resume_changes_nothing(mock, tmp_path):
    server, log = mock(), tmp_path / "exchanges.jsonl"
    check(server, tmp_path)
    log.write_bytes(cut := log.read_bytes()[:-10])
    with pytest.raises(RunError, match="truncated"):
        check(server, tmp_path, resume=True)
    assert log.read_bytes() == cut


def test_a_replay_has_the_run_s_time_outs_unless_given_its_own(assay, mock, monkeypatch):
    check(mock(), "run", timeout=77, stall_timeout=55)
    limits = []

    def transport(url, settings, **how):
        limits.append((settings.timeout, settings.stall_timeout))
        return Transport(url, settings, **how)

    monkeypatch.setattr("assay.audit.replay.Transport", transport)
    for flags in ((), ("--stall-timeout", 120)):
        assert assay("replay", "run", "completion-0001", *flags).exit_code == 0
    assert limits == [(77, 55), (77, 120)]


def test_a_check_loads_no_launcher():
    code = "import sys, assay.audit.runner; assert 'assay.audit.launch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_listing_the_probes_loads_no_numpy():
    listing = "from assay.probes.framework.registry import all_probes; all_probes()"
    code = f"import sys; {listing}; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
