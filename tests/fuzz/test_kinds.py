"""Kinds of fault that the brief set must meet, each planted in a proxy that shows no token ids."""

import json

import pytest

from tests.faults.outcomes import failed

pytestmark = pytest.mark.slow
WINDOW = {"max_model_len": 8192}


def schema_of(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema", {})


def forgets_early_turns(body):
    if len(body.get("messages", ())) > 40:
        body["messages"] = body["messages"][-39:]


def keeps_few_tools(body):
    if len(body.get("tools", ())) > 32 and body.get("tool_choice") in (None, "auto", "required"):
        body["tools"] = body["tools"][:31] + body["tools"][-1:]


def hides_a_turn_with_no_calls(body):
    for message in body.get("messages", ()):
        if message.get("tool_calls") == []:
            message["content"] = ""


def ignores_a_longest_length(body):
    for member in schema_of(body).get("properties", {}).values():
        member.pop("maxLength", None)


def drops_logprobs_beside_stops(body):
    if body.get("stream") and body.get("stop"):
        body.pop("logprobs", None)
        body.pop("top_logprobs", None)


def keeps_a_bias_for_a_like_prompt():
    slot = {}

    def request(body):
        start = json.dumps(body.get("messages"))[:45]
        if slot.get("start") != start or "logit_bias" in body:
            slot.update(start=start, bias=body.get("logit_bias"))
        if slot["bias"]:
            body["logit_bias"] = slot["bias"]

    return request


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (forgets_early_turns, "fuzz.reach"),
        (keeps_few_tools, "fuzz.reach"),
        (hides_a_turn_with_no_calls, "fuzz.reach"),
        (ignores_a_longest_length, "structured.schema"),
        (drops_logprobs_beside_stops, "fuzz.same"),
        (keeps_a_bias_for_a_like_prompt(), "fuzz.answer"),
    ],
)
def test_an_altered_request_is_caught(serve, plain_openai, audit, fault, check):
    assert check in failed(audit(plain_openai(serve(), request=fault, listed=WINDOW), "fuzz"))


def test_a_stream_that_hides_a_cut_after_a_call_is_caught(serve, plain_openai, audit):
    def calls_it_whole(chunk, body):
        for choice in chunk["choices"]:
            if body.get("stream") and body.get("tools") and choice["finish_reason"] == "length":
                choice["finish_reason"] = "tool_calls"

    assert "fuzz.ending" in failed(audit(plain_openai(serve(), chunk=calls_it_whole, listed=WINDOW), "fuzz"))


@pytest.mark.parametrize("seed", [1, 4])
def test_a_server_may_hide_the_tools_that_may_not_be_called(serve, plain_openai, audit, seed):
    def hides_them(body):
        if (choice := body.get("tool_choice")) == "none":
            del body["tools"], body["tool_choice"]
        elif isinstance(choice, dict):
            name = choice["function"]["name"]
            body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == name]

    url = plain_openai(serve(), request=hides_them, listed=WINDOW)
    assert failed(audit(url, "fuzz", seeds=[seed])) <= {"fuzz.variety"}  # The proxy remembers its replies.
