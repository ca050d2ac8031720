"""A pass claims what was exercised, a refusal is read for what it is about, and a cause fits the server."""

import pytest

from assay import Status, Verdict, build_settings, compare
from assay.probes import reasoning, stream, structured, tools
from assay.probes.framework import Check
from tests.formats.test_unlisted_faults import dropping, without_patterns


def claim(result, check):
    finding = result.find(check)
    assert finding.status is Status.PASS, finding
    return finding.summary.partition(":")[0]


def refusing(when, status=400):
    return {"request": lambda body: status if when(body) else None}


@pytest.mark.parametrize(("probe", "field"), [("tools", "tools"), ("structured", "response_format")])
def test_a_request_that_is_turned_away_says_nothing_of_its_feature(probe, field, disguised, audit):
    result = audit(disguised(**refusing(lambda body: field in body, 403)), probe)
    assert result.find(f"{probe}.served").status is Status.INCONCLUSIVE
    assert not any("takes no tools" in finding.summary for finding in result.findings)


@pytest.mark.parametrize(
    ("when", "said"),
    [
        (lambda body: "tools" in body and body["max_tokens"] > 50, "budget of 16 tokens"),
        (lambda body: "tools" in body or "Lisbon" in str(body), "without its feature either"),
    ],
)
def test_a_refusal_for_another_reason_does_not_mean_no_tools(when, said, disguised, audit):
    result = audit(disguised(**refusing(when)), "tools")
    assert said in result.find("tools.served").summary
    assert "takes no tools" not in result.find("tools.parsed").summary


def test_an_overloaded_server_has_not_refused_an_invalid_schema(disguised, audit):
    url = disguised(**refusing(lambda body: "'code'" in str(body.get("response_format")), 503))
    assert audit(url, "structured").find("structured.invalid_schema").status is Status.SKIPPED


def test_with_forced_calls_alone_a_pass_says_so(disguised, audit):
    result = audit(disguised(**refusing(lambda body: "tools" in body and "tool_choice" not in body)), "tools")
    assert result.verdict is Verdict.PASS
    assert claim(result, "tools.parsed").startswith("a forced call is parsed")
    assert claim(result, "tools.choice") == "tool_choice is obeyed (required, a named tool)"
    assert claim(result, "tools.values").startswith("padded, escaped arguments")


def test_stops_and_limits_that_never_fired_do_not_pass(disguised, audit):
    def one_word(part, body):
        part["content"] = "" if body.get("stream") and not part.get("role") else "Yes."
        part.pop("reasoning", None)

    def ends_at_once(chunk, body):
        chunk["usage"] = chunk.get("usage") and {"prompt_tokens": 9, "completion_tokens": 1}
        for choice in chunk["choices"]:
            choice["finish_reason"] = choice["finish_reason"] and "stop"

    hooks = refusing(lambda body: "prompt" in body, 404)
    result = audit(disguised(part=one_word, chunk=ends_at_once, **hooks), "stream")
    for check in ("stream.stop", "stream.limit", "stream.max_completion_tokens"):
        assert result.find(check).status is Status.SKIPPED
    assert claim(result, "stream.usage") == "usage is sent and is the same streamed and whole"


def test_refused_levels_of_effort_are_not_claimed(disguised, audit):
    url = disguised(**refusing(lambda body: body.get("reasoning_effort") in ("low", "high")))
    assert claim(audit(url, "reasoning"), "reasoning.effort") == "reasoning_effort 'none' turns reasoning off"


def test_a_constraint_that_admits_every_tool_is_called_too_wide(disguised, audit):
    def any_tool(body):
        if isinstance(body.get("tool_choice"), dict):
            body["tool_choice"] = "required"

    finding = audit(disguised(request=any_tool), "tools").find("tools.choice")
    assert finding.status is Status.FAIL
    assert "too wide" in finding.cause and "guess" in finding.cause


def test_no_check_names_speculation_to_a_server_without_it():
    modules = (tools, structured, stream, stream.fields, stream.stops, reasoning, reasoning.controls)
    checks = [value for module in modules for value in vars(module).values() if isinstance(value, Check)]
    causes = {check.id: check.cause.lower() for check in (*checks, *tools._CHECKS)}
    assert len(causes) > 25
    assert [name for name, cause in causes.items() if "speculat" in cause or "draft" in cause] == []


def test_one_ignored_choice_does_not_excuse_another(disguised, tmp_path):
    baseline, candidate = (
        disguised(**dropping("tool_choice", when=lambda body, name=name: body.get("tool_choice") == name))
        for name in ("none", "required")
    )
    result = compare(baseline, candidate, build_settings({"probes": "tools"}), out=tmp_path / "pair")
    assert result.find("tools.choice").status is Status.FAIL


def test_an_ignored_keyword_does_not_excuse_an_ignored_format(disguised, tmp_path):
    lax, none = disguised(request=without_patterns), disguised(**dropping("response_format"))
    settings = build_settings({"probes": "structured"})
    assert (
        compare(lax, none, settings, out=tmp_path / "worse").find("structured.schema").status is Status.FAIL
    )
    assert (
        compare(none, lax, settings, out=tmp_path / "better").find("structured.schema").status is Status.INFO
    )


def test_a_server_may_demand_the_reasoning_of_a_past_call(disguised, audit):
    def lacks_reasoning(body):
        return any("tool_calls" in turn and "reasoning_content" not in turn for turn in body["messages"])

    assert audit(disguised(**refusing(lacks_reasoning)), "tools").find("tools.result").status is Status.PASS


@pytest.mark.parametrize(
    ("ignored", "status"),
    [(["chat_template_kwargs"], Status.INFO), (["chat_template_kwargs", "reasoning_effort"], Status.FAIL)],
)
def test_only_the_control_that_the_user_set_gates(ignored, status, disguised, audit):
    result = audit(disguised(**dropping(*ignored)), "reasoning", reasoning_effort="none")
    assert result.find("reasoning.switch").status is status
