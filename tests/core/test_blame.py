"""`compare` asks whether the candidate is worse."""

import assay as api


def on_one_prompt(body):
    return "tides" in str(body)


def compare(baseline, candidate, tmp_path, **settings):
    return api.compare(baseline.url, candidate.url, probes="completion", out=tmp_path / "run", **settings)


def test_a_failure_on_one_prompt_is_confirmed_on_fresh_seeds(mock, tmp_path):
    result = compare(mock(), mock(fault="empty", fault_when=on_one_prompt), tmp_path)
    assert result.verdict == "fail"
    assert result.find("completion.answer").summary.endswith(
        "fresh tries, and none of their controls on the baseline"
    )


def test_one_slip_is_shown_and_does_not_gate(mock, tmp_path):
    slips = iter([True])
    candidate = mock(fault="empty", fault_when=lambda body: on_one_prompt(body) and next(slips, False))
    result = compare(mock(), candidate, tmp_path)
    assert result.verdict == "pass"
    assert result.find("completion.answer").figures["failed"] == 1


def test_a_shared_failure_is_pre_existing(mock, tmp_path):
    arms = [mock(fault="empty", fault_when=on_one_prompt) for _ in range(2)]
    result = compare(*arms, tmp_path)
    assert result.verdict == "pass"
    assert result.find("completion.answer").summary.startswith("pre-existing")


def test_two_broken_arms_never_pass(mock, tmp_path):
    assert compare(mock(fault="empty"), mock(fault="empty"), tmp_path).verdict == "inconclusive"


def test_one_protocol_breach_fails_if_the_baseline_has_none(mock, tmp_path):
    assert compare(mock(), mock(fault="no-finish", fault_when=on_one_prompt), tmp_path).verdict == "fail"


def test_different_greedy_text_does_not_gate(mock, tmp_path):
    result = compare(mock(), mock(say=lambda body: ["Other", " words."]), tmp_path)
    assert result.verdict == "pass"
    assert result.find("completion.greedy").figures["arms_agree"] is False


def writes_code(broken_when):
    def say(body):
        return ["```python\n", "def f(:\n" if broken_when(body) else "x = 1\n", "```"]

    return say


def test_code_that_breaks_only_when_streamed_is_the_server_s_fault(mock, tmp_path):
    result = api.check(
        mock(say=writes_code(lambda body: body["stream"])).url, probes="completion", out=tmp_path / "a"
    )
    assert result.find("completion.code").status == "fail"
    result = api.check(mock(say=writes_code(lambda body: True)).url, probes="completion", out=tmp_path / "b")
    assert result.find("completion.code").status == "skipped" and result.verdict == "pass"
