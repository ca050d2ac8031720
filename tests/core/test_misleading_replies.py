"""Replies that load tools count as successes."""

import json
import socket

import pytest

import assay as api

QUICK = ("--probes", "completion")


def failures(outcome):
    findings = json.loads(outcome.stdout)["findings"]
    return {f["check"]: f for f in findings if f["status"] == "fail"}


@pytest.mark.parametrize(
    ("behaviour", "check", "reason"),
    [
        ({"fault": "empty"}, "completion.answer", "empty answer, with finish reason 'stop'"),
        ({"fault": "never-closes"}, "completion.reasoning_closed", "lower --reasoning-effort or raise"),
        ({"fault": "never-closes", "reasoning_style": "inline"}, "completion.reasoning_closed", "unclosed"),
        ({"fault": "no-finish"}, "completion.finished", "no finish reason"),
        ({"fault": "error-event"}, "completion.finished", "error event: the worker died"),
        ({"fault": "http-500"}, "completion.finished", "HTTP 500"),
        ({"fault": "degenerate"}, "completion.degenerate", "'!'"),
    ],
)
def test_fails_with_the_right_reason(assay, mock, behaviour, check, reason):
    outcome = assay("check", mock(**behaviour).url, *QUICK, "--max-tokens", 200, "--json")
    assert outcome.exit_code == 1
    assert list(failures(outcome)) == [check]
    finding = failures(outcome)[check]
    assert reason in finding["summary"]
    assert finding["cause"] and finding["expected"] and finding["exchanges"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["empty", "never-closes", "no-finish", "error-event", "http-500"])
def test_a_default_audit_fails_them_too(assay, mock, fault):
    assert assay("check", mock(fault=fault).url, "--max-tokens", 100).exit_code == 1


def test_the_printed_command_reproduces_the_failure(assay, mock):
    server = mock(fault="error-event")
    finding = failures(assay("check", server.url, *QUICK, "--json"))["completion.finished"]
    sent = len(server.bodies)
    shown = assay(*finding["reproduce"].split()[1:])
    assert "the worker died" in shown.stdout and "the same reply" in shown.stdout
    assert server.bodies[sent] in server.bodies[:sent]


def test_running_out_of_the_default_budget_is_inconclusive(mock, tmp_path):
    server = mock(fault="never-closes", chunk_tokens=2000, say=lambda body: ["x"])
    result = api.check(server.url, probes="completion", only="prose-fact", out=tmp_path / "run")
    assert result.verdict == "inconclusive"
    assert "Assay's own budget" in result.find("completion.reasoning_closed").summary


@pytest.mark.slow
@pytest.mark.parametrize("style", ["reasoning", "reasoning_content", "inline"])
def test_a_long_thinker_passes_and_gets_a_speed_figure(mock, tmp_path, style):
    server = mock(thinking_tokens=5000, reasoning_style=style, chunk_tokens=50, tpot_s=0.00004)
    result = api.check(server.url, probes="completion,speed", repeats=2, out=tmp_path / "run")
    assert result.verdict == "pass", result.reason
    assert result.find("completion.lengths").figures["reasoning_closed"] == 10
    assert result.find("speed.throughput").figures["valid_requests"] == 4
    assert result.find("speed.prefill").figures["first_answer_ms"] is None


def test_a_block_that_the_prompt_opened_is_not_taken_for_the_answer(mock, tmp_path):
    server = mock(
        thinking_tokens=20,
        reasoning_style="opened",
        fault="never-closes",
        fault_when=lambda body: "tides" in str(body),
    )
    result = api.check(server.url, probes="completion", max_tokens=100, out=tmp_path / "run")
    assert result.find("completion.reasoning_closed").figures["failed"] == 1


@pytest.mark.parametrize(("budget", "verdict"), [(100, "pass"), (20, "fail")])
def test_a_cut_reply_passes_only_if_it_is_long(mock, tmp_path, budget, verdict):
    result = api.check(
        mock(answer_tokens=999).url, probes="completion", max_tokens=budget, out=tmp_path / "r"
    )
    assert result.verdict == verdict


@pytest.mark.parametrize(("fault", "limit"), [("stall", "--stall-timeout"), ("endless", "endless stream")])
def test_a_stream_that_never_ends_is_cut_off(assay, mock, fault, limit):
    outcome = assay("check", mock(fault=fault).url, *QUICK, "--stall-timeout", 0.5, "--json")
    assert outcome.exit_code == 1
    assert limit in failures(outcome)["completion.finished"]["summary"]


def assert_one_clear_line(outcome, words):
    assert outcome.exit_code == 2
    assert len(outcome.stderr.splitlines()) == 1 and words in outcome.stderr
    assert outcome.stdout == ""


def test_a_refused_connection(assay, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        outcome = assay("check", f"http://127.0.0.1:{unused.getsockname()[1]}", "--out", "run")
    assert_one_clear_line(outcome, "connection refused")
    assert not (tmp_path / "run").exists()


def test_a_wrong_key(assay, mock, monkeypatch):
    monkeypatch.setenv("ASSAY_API_KEY", "sk-wrong-0123456789")
    outcome = assay("check", mock(api_key="right").url)
    assert_one_clear_line(outcome, "refused the API key")
    assert "sk-wrong" not in outcome.stderr


def test_an_unknown_model(assay, mock, tmp_path):
    assert_one_clear_line(assay("check", mock().url, "--model", "other", "--out", "run"), "'other'")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--probes", "sped"), "Did you mean 'speed'"),
        (("--max-tokens", "0"), "--max-tokens"),
        (("--extra-body", '{"max_tokens": -1}'), "Use --max-tokens"),
        (("--seeds", "1,x"), "--seeds"),
        (("--output-tokens", "many"), "--output-tokens"),
        (("--chat-template-kwargs", "{a: 1}"), "JSON object"),
        (("--waive", "speed.speedup"), "needs a reason"),
        (("--prompts", "absent.txt"), "absent.txt"),
        (("--only", "prose-tide"), "prose-tides"),
        (("--probes", "completion", "--min-speedup", "2"), "needs the speed probe"),
        (("--resume",), "--out"),
    ],
)
def test_bad_input_is_refused_before_any_request(assay, mock, flags, words):
    server = mock()
    assert_one_clear_line(assay("check", server.url, *flags), words)
    assert not server.bodies
