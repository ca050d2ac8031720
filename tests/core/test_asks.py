"""Asks and bodies turn into each other, and every reply is read whole."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assay import Status, check
from assay.client.protocols import openai_asks
from assay.client.reply import ask_of, parse
from assay.client.requests import Requests, turns_of
from assay.evidence.run import Run
from assay.oracles.checks import Wrong
from assay.oracles.rulebook import all_rules
from assay.records import (
    Ask,
    Breakdown,
    Content,
    Ending,
    Format,
    Server,
    Tool,
    ToolCall,
    ToolChoice,
    Turn,
)
from assay.settings import Settings
from tests.formats.exchanges import exchange

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
ONLY_007 = {"type": "object", "properties": {"id": {"enum": ["  007 "]}}, "required": ["id"]}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.sampled_from(["text", "image_url", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "text", "url", "image_url", "id", "function", "name"]), inner
        )
    ),
    max_leaves=6,
)


def requests(dialect="openai", refuses=(), **given):
    server = Server(url="", dialect=dialect, model="m", budget_tokens=99, refuses=refuses)
    return Requests(server, Settings(profile="model", **given))


def breaches(body, raw):
    reply = parse(exchange(HELLO | body, raw))
    return {rule.check.id for rule in all_rules() if isinstance(rule(reply), Wrong)}


def whole(*messages, finish="stop"):
    choices = [{"index": n, "message": one, "finish_reason": finish} for n, one in enumerate(messages)]
    return json.dumps({"choices": choices, "usage": {"prompt_tokens": 9, "completion_tokens": 5}})


def stream(*deltas, between="\n\n", **envelope):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    chunks = ({"object": "chat.completion.chunk", "choices": [choice]} | envelope for choice in choices)
    return "".join(f"data: {json.dumps(chunk)}{between}" for chunk in chunks)


def call(arguments, **rest):
    return {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}} | rest


@pytest.mark.parametrize(
    "ask",
    [
        Ask(prompt=[1, 2], stream=False, logprobs=3, echo=True, stop=("a",), keep_stop=True, top_k=0),
        Ask.chat("Hi", choices=2, logprobs=0, logit_bias={7: -100.0}, seed=3, repetition_penalty=1.5),
        Ask.chat("Hi", thinking=False, template_variables={"style": 1}, thinking_budget=5, cache_salt="s"),
        Ask.chat("Hi", format=Format(ONLY_007), keep_special_tokens=True, ignore_eos=True, extra={"x": 1}),
        Ask.chat("Hi", tools=(Tool("f", "Does.", ONLY_007, True),), tool_choice=ToolChoice.NONE),
        Ask.chat(
            [
                Turn("user", (Content(text="See"), Content(image_url="data:,"))),
                Turn("assistant", None, tool_calls=(ToolCall("a", "f", "{}"),)),
                Turn("tool", "Done", answers_call="a"),
            ],
            required_tool="f",
            format=Format(),
        ),
    ],
)
@pytest.mark.parametrize("dialect", ["vllm", "llama.cpp"])
def test_an_ask_is_read_back_from_its_request(ask, dialect):
    read = ask_of(requests(dialect).request(ask, evidence=False))
    assert read.extra.items() >= ask.extra.items()
    assert read.but(extra=ask.extra) == ask.but(max_tokens=99, opens_reasoning=False)


def test_what_an_ask_sets_overrides_the_run_and_the_rest_is_the_runs():
    server = requests(temperature=0.7, top_p=0.5, reasoning_effort="high", refuses=("top_k", "seed"))
    assert server.request(Ask.chat("Hi")).body["reasoning_effort"] == "high"
    body = server.request(Ask.chat("Hi", temperature=0, top_k=0, seed=1, thinking=False)).body
    assert (body["temperature"], body["top_p"]) == (0, 0.5)
    assert not body.keys() & {"top_k", "seed", "reasoning_effort"}
    newer = server.request(Ask.chat("Hi", max_completion_tokens=4)).body
    assert (newer["max_completion_tokens"], "max_tokens" in newer) == (4, False)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["content", "tool_calls", "tool_call_id", "name", "reasoning"]), JSON))
def test_a_users_message_is_sent_as_it_was_written(fields):
    message = {"role": "narrator"} | fields
    assert requests().request(Ask(turns=turns_of([message]))).body["messages"] == [message]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from([*openai_asks._READERS, *openai_asks._ALIKE]), JSON, max_size=3))
def test_any_stored_body_can_be_judged(body):
    reply = parse(exchange(HELLO | body, whole({"content": "Hi.", "tool_calls": [call("{}")]})))
    assert len([rule(reply) for rule in all_rules()]) == len(all_rules())


def test_every_choice_is_judged():
    asked, raw = {"n": 2, "stop": "there"}, whole({"content": "Hi."}, {"content": "Hi there."})
    assert [one.answer for one in parse(exchange(HELLO | asked, raw)).each_choice] == ["Hi.", "Hi there."]
    assert breaches(asked, raw) == {"protocol.stop"}


def test_a_strict_schema_is_a_rule_for_any_reply():
    tools = {"tools": [openai_asks.write_tool(Tool("f", "", ONLY_007, True))], "tool_choice": "required"}
    assert breaches(tools, whole({"tool_calls": [call('{"id": "  007 "}')]})) == set()
    assert breaches(tools, whole({"tool_calls": [call('{"id": "007"}')]})) == {"tools.strict"}
    assert breaches(tools, whole({"tool_calls": [call('{"id": " ')]}, finish="length")) == set()
    for schema, found in ((ONLY_007, {"structured.schema"}), ({"$ref": "elsewhere.json"}, set())):
        form = {"type": "json_schema", "json_schema": {"strict": True, "schema": schema}}
        assert breaches({"response_format": form}, whole({"content": '{"id": 7}'})) == found


def test_streams_that_break_the_official_client_are_faults():
    streamed, hi = {"stream": True}, {"role": "assistant", "content": "Hi."}
    assert breaches(streamed, stream(hi)) <= {"stream.envelope"}
    assert "protocol.wire" in breaches(streamed, stream(hi, object=None))
    assert "completion.finished" in breaches(streamed, stream(hi, between="\n \n"))
    assert "protocol.wire" in breaches(streamed, stream({"tool_calls": [call("{}", index=0, type=None)]}))


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "abort", "error"])
def test_a_server_that_gives_up_has_not_finished(reason):
    raw = whole({"content": "Hi"}, finish=reason)
    assert parse(exchange(HELLO, raw)).ending is Ending.GAVE_UP
    assert breaches({}, raw) == {"completion.finished"}


@pytest.mark.parametrize(
    ("path", "event", "breakdown"),
    [
        ("/v1/messages", {"type": "error", "error": {"message": "Overloaded"}}, Breakdown.ERROR_EVENT),
        ("/v1/responses", {"type": "response.failed", "response": {}}, Breakdown.ERROR_EVENT),
        ("/v1/messages", {"type": "content_block_delta"}, Breakdown.NO_ENDING),
        ("/v1/messages", {"type": "message_stop"}, Breakdown.NO_ENDING),  # It has no stop_reason.
        ("/v1/responses", {"type": "response.completed", "response": {"error": None}}, None),
    ],
)
def test_an_error_on_another_route_is_a_failure(path, event, breakdown):
    reply = parse(exchange({"stream": True}, f"event: {event['type']}\ndata: {json.dumps(event)}\n\n", path))
    assert (reply.breakdown, reply.ok) == (breakdown, breakdown is None)


def test_a_loop_is_hung_up_on_once_it_is_proved(mock, tmp_path):
    server = mock(fault="degenerate", fault_when=lambda body: "tides" in str(body), tpot_s=1e-4)
    result = check(server.url, probes="completion", max_tokens=1_000_000, out=tmp_path / "run")
    degenerate = result.find("completion.degenerate")
    assert (degenerate.status, result.find("completion.finished").status) == (Status.FAIL, Status.PASS)
    assert degenerate.cause.startswith("This is a guess.")
    assert "temperature" not in degenerate.cause
    assert "draft" not in degenerate.cause
    with Run.open(tmp_path / "run") as run:
        assert parse(run.exchanges.by_id(degenerate.exchanges[0])).breakdown is Breakdown.HUNG_UP


def test_the_summary_names_every_area_that_was_not_covered(mock, assay):
    server = mock(refuses="tools,response_format")
    shown = assay("check", server.url, "--skip", "speed,context,cache,sampling,stream,template").stdout
    lines = [line for line in shown.splitlines() if line.startswith("Not covered at all")]
    assert all(area in " ".join(lines) for area in ("tools", "structured", "reasoning", "cache", "speed"))
    assert " more" not in shown.partition("Not covered at all")[2].partition("\n\n")[0]
