"""Faults that the engine does not plant, on a server that shows nothing but the OpenAI protocol."""

import json

import pytest

from assay import Status, Verdict, build_settings, compare
from assay.probes.framework.registry import all_probes, alpha_of


def failed(result):
    return {finding.check for finding in result.findings if finding.status is Status.FAIL}


def dropping(*fields, when=lambda body: True):
    def request(body):
        for field in fields if when(body) else ():
            body.pop(field, None)

    return {"request": request}


def editing(field, change, streamed):
    def part(part, body):
        if part.get(field) and streamed in (None, bool(body.get("stream"))):
            part[field] = change(part[field])

    return {"part": part}


def editing_calls(change, streamed=None):
    def each(calls):
        for call in calls:
            change(call)
        return calls

    return editing("tool_calls", each, streamed)


def editing_arguments(old, new, streamed=None):
    def change(call):
        call["function"]["arguments"] = call["function"].get("arguments", "").replace(old, new)

    return editing_calls(change, streamed)


def finishing(old, new):
    def chunk(chunk, body):
        for choice in chunk["choices"]:
            choice["finish_reason"] = new if choice["finish_reason"] == old else choice["finish_reason"]

    return {"chunk": chunk}


def one_more_token(body):
    body["max_tokens"] = body.get("max_tokens", 3) + 1


def first_stop_only(body):
    body["stop"] = body.get("stop", [])[:1]


def stops_early(body):
    body["stop"] = [f" {stop}" if number else stop for number, stop in enumerate(body.get("stop", []))]
    body["stop"] += [" winter"] * bool(body["stop"])


def counts_chunks(chunk, body):
    if body.get("stream") and (usage := chunk.get("usage")):
        usage["completion_tokens"] = -(-usage["completion_tokens"] // 3)
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        usage.pop("completion_tokens_details", None)


def thoughts_as_content(part, body):
    part["content"] = (part.pop("reasoning", None) or "") + (part.get("content") or "")


def cut_thoughts_as_content(part, body):
    if not body.get("stream") and not part.get("content"):
        thoughts_as_content(part, body)


def calls_as_text(part, body):
    for call in part.pop("tool_calls", None) or ():
        function = call["function"]
        part["content"] = f"[TOOL_CALLS]{function.get('name', '')}[ARGS]{function.get('arguments', '')}"


def without_results(body):
    for message in body["messages"]:
        message["content"] = "" if message["role"] == "tool" else message["content"]


def without_patterns(body):
    if "response_format" in body:
        body["response_format"] = json.loads(
            json.dumps(body["response_format"]).replace('"pattern"', '"title"')
        )


def lenient_tools(body):
    for tool in body.get("tools", ()):
        if tool["function"].pop("strict", None):
            tool["function"]["parameters"] = {"type": "object"}


def never_off(body):
    body.pop("chat_template_kwargs", None)


CASES = {
    "format ignored": ("structured.schema", dropping("response_format")),
    "format ignored in streams": (
        "structured.schema",
        dropping("response_format", when=lambda b: b["stream"]),
    ),
    "patterns ignored": ("structured.schema", {"request": without_patterns}),
    "format ignored while reasoning": (
        "structured.after_reasoning",
        dropping("response_format", when=lambda body: "chat_template_kwargs" not in body),
    ),
    "spaces lost between chunks": ("stream.text", editing("content", str.lstrip, True)),
    "characters split": ("stream.text", editing("content", lambda text: text.replace("界", "\ufffd"), True)),
    "markup escaped": ("stream.text", editing("content", lambda text: text.replace("<", "&lt;"), False)),
    "stops ignored": ("stream.stop", dropping("stop")),
    "first stop only": ("stream.stop", {"request": first_stop_only}),
    "stops fire early": ("stream.stop", {"request": stops_early}),
    "stop reported as length": ("stream.stop", finishing("stop", "length")),
    "length reported as stop": ("stream.limit", finishing("length", "stop")),
    "one token too many": ("stream.limit", {"request": one_more_token}),
    "chunks counted": ("stream.usage", {"chunk": counts_chunks}),
    "no usage in streams": ("stream.usage", dropping("stream_options")),
    "thoughts with no tags": ("reasoning.separated", {"part": thoughts_as_content}),
    "cut thoughts": ("reasoning.separated", {"part": cut_thoughts_as_content}),
    "thoughts lose a word": (
        "reasoning.streamed",
        editing("reasoning", lambda t: t.replace(" user", ""), True),
    ),
    "values trimmed": ("tools.values", editing_arguments('    "', '"')),
    "strings made numbers": ("tools.values", editing_arguments('"007"', "7")),
    "escapes doubled": ("tools.values", editing_arguments("\\n", "\\\\n")),
    "empty arguments lost": ("tools.streamed", editing_arguments("{}", "", True)),
    "an extra bracket": ("tools.streamed", editing_arguments("]", "]]", True)),
    "another format unparsed": ("tools.parsed", {"part": calls_as_text}),
    "named choice ignored": (
        "tools.choice",
        dropping("tool_choice", when=lambda body: isinstance(body.get("tool_choice"), dict)),
    ),
    "none ignored": ("tools.choice", dropping("tool_choice", when=lambda b: b.get("tool_choice") == "none")),
    "strict ignored": ("tools.strict", {"request": lenient_tools}),
    "results dropped": ("tools.result", {"request": without_results}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_fault_fails_its_own_check(name, disguised, audit):
    check, hooks = CASES[name]
    result = audit(disguised(**hooks), check.partition(".")[0])
    assert check in failed(result)
    assert result.find(check).exchanges


def test_the_disguised_engine_passes(disguised, audit):
    result = audit(disguised(), "structured,tools,reasoning,stream")
    assert result.verdict is Verdict.PASS
    assert Status.INFO not in {finding.status for finding in result.findings}


def test_reasoning_is_not_blamed_for_a_format_that_never_works(disguised, audit):
    result = audit(disguised(**dropping("response_format")), "structured")
    assert result.find("structured.after_reasoning").status is Status.SKIPPED


@pytest.mark.parametrize(("probe", "field"), [("structured", "response_format"), ("tools", "tools")])
def test_an_honest_refusal_is_a_skip(probe, field, disguised, audit):
    result = audit(disguised(request=lambda body: 400 if field in body else None), probe)
    assert {f.status for f in result.findings if f.check.startswith(probe)} == {Status.SKIPPED}
    assert result.verdict is Verdict.INCONCLUSIVE


def test_greedy_text_that_varies_by_itself_is_no_fault(disguised, audit):
    turns = iter(range(10_000))

    def near_tie(body):
        if next(turns) % 3 == 0 and "messages" in body:
            body["messages"][-1]["content"] = body["messages"][-1]["content"].replace(
                "stone market", "market stone"
            )

    assert not failed(audit(disguised(request=near_tie), "stream"))


def test_a_switch_that_does_nothing_gates_only_once_something_relies_on_it(disguised, audit, tmp_path):
    url = disguised(request=never_off)
    assert audit(url, "reasoning").find("reasoning.switch").status is Status.INFO
    assert "reasoning.switch" in failed(
        audit(url, "reasoning", chat_template_kwargs={"enable_thinking": False})
    )
    against_baseline = compare(
        disguised(), url, build_settings({"probes": "reasoning"}), out=tmp_path / "pair"
    )
    assert "reasoning.switch" in failed(against_baseline)


def garbles(body):
    if "tool_choice" not in body:
        body["messages"][0]["content"] = body["messages"][0]["content"].replace(': {"', ': {"x": 1, "')


@pytest.mark.parametrize(
    "hooks",
    [{"request": garbles}, dropping("tools", "tool_choice")],
    ids=["other values", "no calls"],
)
def test_worse_calls_than_the_baseline_fail(hooks, disguised, tmp_path):
    settings = build_settings({"probes": "tools"})
    result = compare(disguised(), disguised(**hooks), settings, out=tmp_path / "pair")
    finding = result.find("tools.dictated")
    assert finding.status is Status.FAIL
    assert finding.figures["p_value"] < alpha_of("tools", tuple(all_probes()))
