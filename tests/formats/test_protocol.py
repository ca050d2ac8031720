import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assay.client.reply import parse
from assay.probes.framework.invariants import NOT_APPLICABLE
from assay.probes.framework.protocol import PROTOCOL
from assay.probes.framework.schemas import begins_json
from tests.formats.exchanges import exchange

ASKED = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20}
TOOLS = {"tools": [{"type": "function", "function": {"name": "f"}}]}
USAGE = {"prompt_tokens": 5, "completion_tokens": 8, "total_tokens": 13}


def call(id="a", arguments="{}", **rest):
    return {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}, **rest}


def breaches(body, raw):
    reply = parse(exchange(ASKED | body, raw))
    assert reply.ok
    return {check.id for check, rule in PROTOCOL.items() if rule(reply) not in (None, NOT_APPLICABLE)}


def whole(body=None, finish="stop", usage=None, ids=None, **message):
    choice = {
        "index": 0,
        "message": {"content": "Hi there."} | message,
        "finish_reason": finish,
        "token_ids": ids,
    }
    return breaches(body or {}, json.dumps({"choices": [choice], "usage": USAGE | (usage or {})}))


def streamed(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
    chunks = ({"object": "chat.completion.chunk", "choices": [choice]} for choice in choices)
    raw = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return breaches(TOOLS | {"stream": True}, raw)


@pytest.mark.parametrize(
    ("check", "reply"),
    [
        ("wire", {"role": "user"}),
        ("usage", {"usage": {"total_tokens": 14}}),
        ("usage", {"usage": {"prompt_tokens": 0, "total_tokens": 8}}),
        ("usage", {"usage": {"reasoning_tokens": 9}}),
        ("usage", {"usage": {"reasoning_tokens": 0}, "reasoning": "Let me see."}),
        (
            "usage",
            {"usage": {"reasoning_tokens": 8}, "reasoning": "So.", "content": "A whole sentence of answer."},
        ),
        ("usage", {"usage": {"prompt_tokens_details": {"cached_tokens": 6}}}),
        ("usage", {"ids": [1, 2, 3]}),
        ("limit", {"body": {"max_tokens": 7}}),
        ("finish", {"finish": "eos"}),
        ("finish", {"finish": "tool_calls"}),
        ("finish", {"body": TOOLS, "tool_calls": [call()]}),
        (
            "finish",
            {
                "body": TOOLS | {"max_tokens": 8},
                "finish": "tool_calls",
                "tool_calls": [call(arguments='{"a')],
            },
        ),
        ("stop", {"body": {"stop": "there"}}),
        ("tool_calls", {"finish": "tool_calls", "tool_calls": [call()]}),
        ("tool_calls", {"body": TOOLS, "finish": "tool_calls", "tool_calls": [call(), call()]}),
        ("tool_calls", {"body": TOOLS, "finish": "tool_calls", "tool_calls": [call(id=None)]}),
        ("markup", {"content": "Hi.<|im_end|>"}),
        ("markup", {"reasoning": "So.", "content": "</think>Hi."}),
        ("markup", {"reasoning": "<think>So."}),
    ],
)
def test_a_breach_fails_one_check(check, reply):
    assert whole(**reply) == {f"protocol.{check}"}


@pytest.mark.parametrize(
    "reply",
    [
        {},
        {"ids": list(range(7))},
        {"usage": {"reasoning_tokens": 6}},
        {"body": TOOLS | {"tool_choice": "required"}, "tool_calls": [call()]},
        {"body": {"stop": ["there"], "include_stop_str_in_output": True}},
        {"body": {"stop": ["see"]}, "reasoning": "Let me see."},
        {"content": "ChatML ends a turn with `<|im_end|>`."},
        {"body": {"messages": [{"content": "What is <|im_end|>?"}]}, "content": "<|im_end|> ends a turn."},
        {"body": {"ignore_eos": True}, "content": "Hi.<|im_end|>"},
        {"content": "<think>So.</think>Hi."},
    ],
)
def test_what_healthy_servers_do_is_no_breach(reply):
    assert whole(**reply) == set()


@pytest.mark.parametrize(
    "calls",
    [
        [call()],
        [call(index=1)],
        [call(index=0), call("b", index=0)],
        [call(index=0), call(index=0, arguments="")],
    ],
)
def test_call_deltas_that_a_client_would_misjoin(calls):
    assert streamed(*({"tool_calls": [one]} for one in calls)) == {"protocol.wire"}
    assert streamed({"tool_calls": [call(index=0)]}, {"tool_calls": [call("b", index=1)]}) == set()


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_every_prefix_of_json_begins_json(value):
    text = json.dumps({"value": value})
    assert all(begins_json(text[:end]) for end in range(len(text) + 1))


@pytest.mark.parametrize("text", ["Sure", "```json\n{", '{"a": 1} and', '{"a" 1', "{'a'", '{"a": NaN'])
def test_text_that_can_never_become_json(text):
    assert not begins_json(text)
