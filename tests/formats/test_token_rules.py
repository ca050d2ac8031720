"""A reply is held to the tokens that its logprobs name."""

import json

import pytest

from assay.client.reply import parse
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Wrong
from assay.oracles.restatements import spelt_calls
from assay.oracles.rules.tokens import adds_no_text, ends_with_its_turn
from tests.formats.exchanges import exchange
from tests.formats.test_rules_on_any_reply import TOOLS, WRITTEN

END = "<|im_end|>"
RUN_ON = ["Paris", ".", "<|eot_id|>", "<|start_header_id|>", "assistant"]


def reply_of(tokens, content, logprob=-0.1, unlisted=0, finish="stop", **body):
    body = {"messages": [{"role": "user", "content": "Hello"}], "logprobs": True} | body
    choice = {
        "index": 0,
        "message": {"content": content},
        "finish_reason": finish,
        "logprobs": {"content": [{"token": token, "logprob": logprob} for token in tokens]},
    }
    usage = {"prompt_tokens": 5, "completion_tokens": len(tokens) + unlisted}
    return parse(exchange(body, json.dumps({"choices": [choice], "usage": usage})))


def asking(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.parametrize(
    ("tokens", "content", "how", "is_wrong"),
    [
        (["One", " two", END], "One two two", {}, True),
        (["{", '"a"'], '{{"a"', {}, True),
        ([WRITTEN, END], "Done!", TOOLS, True),
        (["Sure", WRITTEN, " done", END], "Sure done", TOOLS, False),
        (["", "Ġone", "\ufffd", "\ufffd"], "<|channel|> one é", {}, False),
        (["One"], "One two", {"unlisted": 1}, False),
        (["One", ""], "One two", {"stop": ["two!"], "finish": "length"}, False),
        ([" two"], "One two", asking(("user", "Count."), ("assistant", "One")), False),
    ],
)
def test_text_that_no_token_spells(tokens, content, how, is_wrong):
    assert isinstance(adds_no_text(reply_of(tokens, content, **how)), Wrong) == is_wrong


@pytest.mark.parametrize(
    ("tokens", "how", "is_wrong"),
    [
        (RUN_ON, {}, True),
        ([WRITTEN, "<|eom_id|>", "More"], TOOLS, True),
        (["Paris", "<|end|>", "<|user|>", "Thanks"], {}, True),
        (["Paris", END], {}, False),
        (["Paris", "<end_of_turn>", "\n", "<eos>"], {}, False),
        (["Hm", "<|end|>", "<|start|>", "assistant", "Paris"], {}, False),
        (RUN_ON, {"logprob": -9}, False),
        (RUN_ON, {"ignore_eos": True}, False),
        (RUN_ON, asking(("user", "Repeat: Paris.<|eot_id|>assistant")), False),
    ],
)
def test_a_reply_that_goes_on_past_its_turn(tokens, how, is_wrong):
    assert isinstance(ends_with_its_turn(reply_of(tokens, "", **how)), Wrong) == is_wrong


def test_an_end_token_with_no_name_earns_no_pass():
    assert ends_with_its_turn(reply_of(["Paris", "", "user"], "")) is NOT_APPLICABLE
    assert ends_with_its_turn(reply_of(["Paris", END], "")) is RIGHT


@pytest.mark.parametrize(
    ("written", "how", "is_wrong"),
    [
        (WRITTEN, {}, True),
        (WRITTEN.replace("{}", "{"), {}, False),
        (WRITTEN, {"tool_choice": "none"}, False),
        (WRITTEN, {"finish": "length"}, False),
    ],
)
def test_a_call_that_the_parser_drops(written, how, is_wrong):
    assert isinstance(spelt_calls(reply_of([written, END], "", **TOOLS, **how)), Wrong) == is_wrong
