import pytest

import assay as api
from assay.probes.acceptance.collect import EASY_CODE


def copies(body):
    return [EASY_CODE[start : start + 4] for start in range(0, len(EASY_CODE), 4)]


def check(server, tmp_path, **settings):
    return api.check(server.url, out=tmp_path / "run", **{"probes": "acceptance"} | settings)


def test_length_comes_with_its_definition_and_positions(mock, tmp_path):
    result = check(mock(refuses="response_format", draft_tokens=3, accepted="1,2,0,3", say=copies), tmp_path)
    figures = result.find("acceptance.length").figures
    assert result.verdict == "pass"
    assert figures["length"] == pytest.approx(2.5, abs=0.05) == figures["request_mean"]
    assert figures["by_position"] == pytest.approx([0.75, 0.5, 0.25], abs=0.03)
    assert (figures["definition"], figures["estimated"]) == ("1 + accepted / drafts", False)


def test_drafts_that_are_never_accepted_fail(mock, tmp_path):
    assert (
        check(mock(draft_tokens=3, accepted="0", say=copies), tmp_path).find("acceptance.collapse").status
        == "fail"
    )


def test_collapse_on_a_long_prompt_fails(mock, tmp_path):
    def say(body):
        server.behaviour.accepted = "0" if len(str(body)) > 5000 else "1,2,0,3"
        return copies(body)

    server = mock(draft_tokens=3, say=say)
    assert "after a prompt of" in check(server, tmp_path).find("acceptance.collapse").summary


@pytest.mark.parametrize("off", [lambda body: "response_format" in body, lambda body: body["seed"] != 1])
def test_speculation_that_switches_off_fails(mock, tmp_path, off):
    def say(body):
        server.behaviour.draft_tokens = 0 if off(body) else 3
        return copies(body)

    server = mock(say=say)
    assert "silently off" in check(server, tmp_path).find("acceptance.active").summary


def test_pinned_rates_stop_quality_from_being_judged(mock, tmp_path):
    result = check(
        mock(draft_tokens=3, accepted="2,2,2,1", say=copies), tmp_path, probes="completion,acceptance"
    )
    assert result.verdict == "inconclusive" and result.find("acceptance.pinned")
    assert result.find("completion.degenerate").status == "skipped"


@pytest.mark.parametrize(
    ("launched", "named"),
    [
        ({"env": {"SGLANG_SIMULATE_ACC_LEN": "2.99"}}, "2.99"),
        ({"env": {"LLAMA_ARG_SPEC_SYNTH_RATES": "0.9,0.5"}}, "0.9,0.5"),
        ({"command": ("llama-server", "--spec-synth-len", "2.99")}, "spec-synth-len"),
    ],
)
def test_a_pinning_launch_does_too(mock, tmp_path, launched, named):
    result = api.check(api.Target(mock().url, **launched), probes="completion", out=tmp_path / "run")
    assert result.verdict == "inconclusive" and named in result.find("acceptance.pinned").summary


def test_so_does_a_log_that_speaks_of_synthetic_acceptance(mock, tmp_path):
    (log := tmp_path / "server.log").write_text("W synthetic speculative acceptance is enabled\n")
    result = api.check(mock().url, probes="completion", server_log=str(log), out=tmp_path / "run")
    assert result.verdict == "inconclusive" and "line 1" in result.find("acceptance.pinned").summary


def test_a_long_prompt_that_could_not_have_failed_is_not_claimed(mock, tmp_path):
    def say(body):
        server.behaviour.accepted = "0" if len(str(body)) > 5000 else "1,0,0,0"
        return copies(body)

    server = mock(draft_tokens=3, say=say)
    finding = check(server, tmp_path).find("acceptance.collapse")
    assert finding.figures["cases"] == 1 and "after short prompts" in finding.summary


def test_a_baseline_s_collapse_on_long_prompts_does_not_excuse_one_on_short_ones(mock, tmp_path):
    def say(body):
        baseline.behaviour.accepted = "0" if len(str(body)) > 5000 else "1,2,0,3"
        return copies(body)

    baseline, candidate = mock(draft_tokens=3, say=say), mock(draft_tokens=3, accepted="0", say=copies)
    result = api.compare(baseline.url, candidate.url, probes="acceptance", out=tmp_path / "run")
    assert result.find("acceptance.collapse").status == "fail"
