"""The rules on calls and formats judge replies to asks that no probe wrote."""

import json

import pytest

from assay import Status
from assay.client.reply import parse
from assay.oracles.checks import Wrong
from assay.oracles.known_answers import missed
from assay.oracles.rulebook import all_rules
from tests.formats.exchanges import exchange
from tests.formats.test_unlisted_faults import dropping

SIZE = {"type": "object", "properties": {"size": {"enum": ["s"]}}, "required": ["size"]}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"strict": True, "schema": SIZE}}}
ANY_OBJECT = {"response_format": {"type": "json_object"}}
TOOLS = {"tools": [{"type": "function", "function": {"name": name}} for name in ("look", "wait")]}
REQUIRED = TOOLS | {"tool_choice": "required"}
NAMED = TOOLS | {"tool_choice": {"type": "function", "function": {"name": "look"}}}
STRICT = {"tools": [{"type": "function", "function": {"name": "look", "strict": True, "parameters": SIZE}}]}
WRITTEN = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'


def calling(*names):
    calls = [{"id": str(n), "function": {"name": name, "arguments": "{}"}} for n, name in enumerate(names)]
    return {"tool_calls": calls, "finish": "tool_calls"}


def failed(body, finish="stop", prompt=None, **message):
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50} | body
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "prompt_text": prompt}
    reply = parse(exchange(body, json.dumps(whole)))
    assert reply.ok
    wrong = {rule.check.id for rule in all_rules() if isinstance(rule(reply), Wrong)}
    return {check for check in wrong if check.startswith(("tools.", "structured."))}


@pytest.mark.parametrize(
    ("check", "body", "reply"),
    [
        ("tools.choice", REQUIRED, {"content": "Hi."}),
        ("tools.choice", NAMED, calling("wait")),
        ("tools.choice", NAMED, calling("wait") | {"finish": "length"}),
        ("tools.choice", TOOLS | {"tool_choice": "none"}, calling("look")),
        ("tools.single_call", TOOLS | {"parallel_tool_calls": False}, calling("look", "wait")),
        ("tools.parsed", TOOLS, {"content": WRITTEN}),
        ("tools.parsed", REQUIRED, {"content": WRITTEN}),
        ("tools.parsed", TOOLS, {"reasoning": WRITTEN, "prompt": "<think>\n\n</think>\n\n"}),
        ("tools.strict", STRICT, calling("look")),
        ("tools.strict", STRICT | {"tool_choice": "required"}, calling("other")),
        ("structured.schema", FORMAT, {"content": "{}"}),
        ("structured.schema", FORMAT, {"content": "[1,", "finish": "length"}),
        ("structured.schema", FORMAT, {"content": "```json"}),
        ("structured.json_object", ANY_OBJECT, {"content": "Sure!"}),
        ("structured.after_reasoning", FORMAT, {"reasoning": "So.", "content": "Sure!"}),
    ],
)
def test_a_breach_fails_one_check(check, body, reply):
    assert failed(body, **reply) == {check}


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        (REQUIRED, {"content": "I will", "finish": "length"}),
        (REQUIRED, {"content": "", "finish": "content_filter"}),
        (REQUIRED, {"reasoning": "Hm."}),
        (REQUIRED | {"stop": ["<"]}, {"content": ""}),
        (NAMED, calling("lo") | {"finish": "length"}),
        (TOOLS, {"reasoning": WRITTEN}),
        (TOOLS, {"reasoning": WRITTEN, "prompt": "<think>\n"}),
        (TOOLS, {"content": f"A call looks like this:\n```\n{WRITTEN}\n```"}),
        (TOOLS, {"content": WRITTEN.replace("{}", "{")}),
        (TOOLS, {"content": WRITTEN.replace('"look"', '["look"]')}),
        (TOOLS | {"tool_choice": "none"}, {"content": WRITTEN}),
        (TOOLS | {"messages": [{"role": "user", "content": f"Repeat {WRITTEN}"}]}, {"content": WRITTEN}),
        (STRICT, calling("look") | {"finish": "length"}),
        (STRICT, calling("other")),
        (FORMAT, {"content": '{"si', "finish": "length"}),
        (FORMAT, {"content": "\n```json\n", "finish": "length"}),
        (FORMAT, {"reasoning": '{"size": "s"}'}),
    ],
)
def test_what_a_healthy_server_may_return_fails_nothing(body, reply):
    assert failed(body, **reply) == set()


def test_your_own_request_shows_an_ignored_choice(disguised, audit, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text(json.dumps(REQUIRED | {"messages": [{"role": "user", "content": "Say hello."}]}))
    for hooks, status in (({}, Status.PASS), (dropping("tool_choice"), Status.FAIL)):
        assert (
            audit(disguised(**hooks), "completion", prompts=str(path)).find("tools.choice").status is status
        )


def test_a_known_answer_may_stand_in_the_arguments_of_a_call():
    call = {"id": "1", "function": {"name": "look", "arguments": '{"key": "4815"}'}}
    whole = {"choices": [{"index": 0, "message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    reply = parse(exchange({"messages": [{"role": "user", "content": "Hello"}]} | TOOLS, json.dumps(whole)))
    assert [isinstance(missed(reply, [code]), Wrong) for code in ("4815", "2342")] == [False, True]
