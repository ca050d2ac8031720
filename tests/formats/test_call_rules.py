"""Lost tool calls that one request and its reply show, with no token ids and no dictated values."""

import json
import re

import pytest

from assay import Status
from assay.client.reply import ask_of
from assay.oracles.calls import call_filed_as_reasoning, cut_call_marked_complete
from assay.records import Ending, Reply, Request, ToolCall, Usage

TOOLS = [{"type": "function", "function": {"name": "look"}}]
HERMES = '<tool_call>\n{"name": "look", "arguments": {"at": "sky"}}\n</tool_call>'


def reply(body=None, **given):
    request = Request("/v1/chat/completions", {"tools": TOOLS, "max_tokens": 20} | (body or {}))
    head = {"id": "", "arm": "", "key": "", "http_status": 200, "started_at": 0, "elapsed_s": 0}
    given = {"finish_reason": "stop", "choices": 1} | given
    ending = {"stop": Ending.STOP, "length": Ending.LIMIT, "tool_calls": Ending.TOOL_CALLS}[
        given["finish_reason"]
    ]
    return Reply(request=request, ask=ask_of(request), ending=ending, **head, **given)


@pytest.mark.parametrize(
    "call",
    [
        HERMES,
        "<tool_call>\n<function=look>\n<parameter=at>\nsky\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>look<arg_key>at</arg_key><arg_value>sky</arg_value></tool_call>",
        '[TOOL_CALLS]look[ARGS]{"at": "sky"}',
        '[{"name": "look", "parameters": {"at": "sky"}}]',
    ],
)
def test_a_call_that_ends_the_reasoning_is_lost_in_any_format(call):
    assert call_filed_as_reasoning(reply(reasoning_field=f"I should look.\n{call}\n"))


@pytest.mark.parametrize(
    "given",
    [
        {"answer": "It is blue."},
        {"finish_reason": "length"},
        {"tool_calls": (ToolCall("1", "look", "{}"),)},
        {"body": {"tool_choice": "none"}},
        {"reasoning_field": HERMES.replace("look", "other")},
        {"reasoning_field": HERMES.replace('"sky"', "sky")},
        {"reasoning_field": f"{HERMES} No, a < b and b > [c]"},
    ],
)
def test_a_thought_about_a_call_is_not_a_lost_call(given):
    assert call_filed_as_reasoning(reply(**{"reasoning_field": HERMES} | given)) is None


@pytest.mark.parametrize(
    ("arguments", "reason", "tokens", "wrong"),
    [
        ('{"at": "sk', "tool_calls", 20, True),
        ('{"at": "sk', "tool_calls", None, True),
        ('{"at": "sk', "stop", 20, True),
        ('{"at": {"x": 1}', "tool_calls", 20, True),
        ('{"at": "sk', "length", 20, False),
        ('{"at": "sk', "tool_calls", 12, False),
        ('{"at": "sky"}', "tool_calls", 20, False),
        ("", "tool_calls", None, False),
    ],
)
def test_a_call_cut_by_the_limit_must_say_so(arguments, reason, tokens, wrong):
    cut = reply(
        tool_calls=(ToolCall("1", "look", arguments),),
        finish_reason=reason,
        usage=Usage(completion_tokens=tokens),
    )
    assert bool(cut_call_marked_complete(cut)) is wrong


def miscopies(body):
    """No call is the dictated one, forced or not."""
    body.update(json.loads(json.dumps(body).replace("b c", "b d").replace("Lisbon", "Porto")))


def test_calls_filed_as_reasoning_fail_without_token_ids(disguised, audit):
    def as_reasoning(part, body):
        for call in part.pop("tool_calls", None) or ():
            function = call["function"]
            head = f"[TOOL_CALLS]{function['name']}[ARGS]" if function.get("name") else ""
            part["reasoning"] = (part.get("reasoning") or "") + head + function.get("arguments", "")

    finding = audit(disguised(request=miscopies, part=as_reasoning), "tools").find("tools.parsed")
    assert finding.status is Status.FAIL and "filed as reasoning" in finding.summary


def test_a_cut_stream_marked_as_a_call_fails_though_the_model_miscopies(disguised, audit):
    def marks_calls(chunk, body):
        """The engine releases a cut call as text, in its last chunk."""
        for choice in chunk["choices"] if body.get("stream") else ():
            cut = re.search(r'"name": "(\w+)", "arguments": (.+)', choice["delta"].get("content") or "")
            if cut:
                call = {
                    "index": 0,
                    "id": "1",
                    "type": "function",
                    "function": {"name": cut[1], "arguments": cut[2]},
                }
                choice["delta"] = {"tool_calls": [call]}
            if choice["finish_reason"] and choice["delta"].get("tool_calls"):
                choice["finish_reason"] = "tool_calls"

    finding = audit(disguised(request=miscopies, chunk=marks_calls), "tools").find("protocol.finish")
    assert finding.status is Status.FAIL and "cut a call short" in finding.summary
