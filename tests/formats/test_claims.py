"""A pass claims what was exercised, a refusal is read for what it is about, and a cause fits the server."""

import sys
from pathlib import Path

import pytest

from assay import Status, Verdict, build_settings, check, compare
from assay.audit.judging import judge_run
from assay.evidence.run import Run
from assay.probes import reasoning, stream, structured, tools
from assay.probes.framework import Check, NoOptions, Probe
from assay.records import Ask, Finding
from tests.formats.test_unlisted_faults import dropping, without_patterns


def claim(result, name):
    finding = result.find(name)
    assert finding.status is Status.PASS, finding
    return finding.summary.partition(":")[0]


def lacks_reasoning(body):
    return any("tool_calls" in turn and "reasoning_content" not in turn for turn in body["messages"])


def refusing(when, status=400):
    return {"request": lambda body: status if when(body) else None}


@pytest.mark.parametrize(("probe", "field"), [("tools", "tools"), ("structured", "response_format")])
def test_a_request_that_is_turned_away_says_nothing_of_its_feature(probe, field, disguised, audit):
    result = audit(disguised(**refusing(lambda body: field in body, 403)), probe)
    assert result.find(f"{probe}.served").status is Status.INCONCLUSIVE
    assert not any("takes no tools" in finding.summary for finding in result.findings)


def refused_once(status):
    """A plug-in that knows nothing of refusals, and a gateway that refuses one of its two requests."""

    async def collect(session):
        for word in ("first", "second"):
            await session.candidate.ask(word, Ask.chat(f"Say {word}.", max_tokens=16))

    def judge(view):
        yield Finding("plain.works", "candidate", Status.PASS, "it works")

    probe = Probe(name="plain", collect=collect, judge=judge, options=NoOptions)
    return probe, refusing(lambda body: "Say second" in str(body), status)


@pytest.mark.parametrize(
    ("status", "verdict"),
    [(403, "inconclusive"), (408, "inconclusive"), (413, "inconclusive"), (400, "pass")],
)
def test_a_request_of_any_probe_that_is_turned_away_leaves_the_run_open(status, verdict, disguised, tmp_path):
    probe, hooks = refused_once(status)
    result = check(disguised(**hooks), custom=[probe], out=tmp_path / "run", page=False)
    assert result.verdict == verdict
    assert (result.find("plain.served") is None) == (verdict == "pass")


@pytest.mark.parametrize(("status", "verdict"), [(413, "pass"), (403, "inconclusive")])
def test_the_context_probe_expects_an_over_long_prompt_to_be_too_large(status, verdict, disguised, audit):
    hooks = refusing(lambda body: len(str(body)) > 20_000, status)
    result = audit(disguised(listed={"max_model_len": 8000}, **hooks), "context", context_tokens=600)
    assert result.verdict == verdict, result.reason


def test_a_result_is_not_failed_before_it_was_sent_with_reasoning(disguised, audit):
    result = audit(disguised(**refusing(lacks_reasoning)), "tools")
    with Run.open(Path(result.run)) as run:
        spans = run.exchanges._spans["tools", "candidate"]
        del spans["result/reasoned/short"], spans["result/reasoned/long"]
        assert judge_run(run).find("tools.result").status is Status.SKIPPED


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
    for name in ("stream.stop", "stream.limit", "stream.max_completion_tokens"):
        assert result.find(name).status is Status.SKIPPED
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
    packages = tuple(probe.__name__ for probe in (tools, structured, stream, reasoning))
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    checks = [value for module in modules for value in vars(module).values() if isinstance(value, Check)]
    causes = {one.id: one.cause.lower() for one in checks}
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
    assert audit(disguised(**refusing(lacks_reasoning)), "tools").find("tools.result").status is Status.PASS


@pytest.mark.parametrize(
    ("ignored", "status"),
    [(["chat_template_kwargs"], Status.INFO), (["chat_template_kwargs", "reasoning_effort"], Status.FAIL)],
)
def test_only_the_control_that_the_user_set_gates(ignored, status, disguised, audit):
    result = audit(disguised(**dropping(*ignored)), "reasoning", reasoning_effort="none")
    assert result.find("reasoning.switch").status is status
