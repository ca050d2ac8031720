"""The checks of streams, reasoning and prompts that judge every reply of a run."""

import pytest

from assay import Status
from assay.client.dialects import dialect_named
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Wrong
from assay.oracles.rules.prompts import starts_once
from assay.oracles.rules.reasoning import counted_thoughts_stay_apart
from assay.oracles.rules.streams import gives_each_choice, sends_usage, whole_envelope
from assay.records import Ask, Reply, Request, Usage
from tests.formats.test_transcripts import recorded
from tests.formats.test_unlisted_faults import dropping

ASK = Ask.chat("Hello")
THIRTY_WORDS = "word " * 30


def reply(ask=ASK, **fields):
    head = {"id": "", "arm": "", "key": "", "http_status": 200, "started_at": 0, "elapsed_s": 0}
    return Reply(request=Request(""), ask=ask, **head, **fields)


@pytest.mark.parametrize(
    ("rule", "fields", "expected"),
    [
        (sends_usage, {"usage_asked": True}, Wrong),
        (sends_usage, {"ask": ASK.but(stream=False)}, Wrong),
        (sends_usage, {"usage_asked": False}, NOT_APPLICABLE),
        (sends_usage, {"usage": Usage(5, 0)}, RIGHT),
        (gives_each_choice, {"ask": ASK.but(choices=3), "choices": 2}, Wrong),
        (gives_each_choice, {"ask": ASK.but(choices=3), "choices": 3}, RIGHT),
        (gives_each_choice, {"choices": 1}, NOT_APPLICABLE),
        (whole_envelope, {"lapses": ("no role",)}, Wrong),
        (whole_envelope, {"lapses": ()}, RIGHT),
        (whole_envelope, {"lapses": None}, NOT_APPLICABLE),
        (counted_thoughts_stay_apart, {"answer": THIRTY_WORDS, "usage": Usage(5, 40, 45, 35)}, Wrong),
        # Hidden reasoning, counted inside the completion and beside it.
        (
            counted_thoughts_stay_apart,
            {"answer": THIRTY_WORDS, "usage": Usage(5, 75, 80, 35)},
            NOT_APPLICABLE,
        ),
        (
            counted_thoughts_stay_apart,
            {"answer": THIRTY_WORDS, "usage": Usage(5, 40, 80, 35)},
            NOT_APPLICABLE,
        ),
        (counted_thoughts_stay_apart, {"reasoning_field": "Hm.", "usage": Usage(5, 4, 9, 3)}, RIGHT),
        (starts_once, {"prompt_text": "<s> <s>Hello", "prompt_token_ids": [1, 9, 1]}, Wrong),
        (starts_once, {"prompt_text": "<s>Hello", "prompt_token_ids": [1, 1, 7]}, Wrong),
        (starts_once, {"prompt_text": "<s>Hello", "prompt_token_ids": [1, 7]}, RIGHT),
        (starts_once, {"prompt_text": "## Hello", "prompt_token_ids": [4, 4, 7]}, NOT_APPLICABLE),
        (
            starts_once,
            {"ask": Ask.chat("<s>Hello"), "prompt_text": "<s><s>Hello", "prompt_token_ids": [1, 1, 7]},
            NOT_APPLICABLE,
        ),
    ],
)
def test_a_rule_blames_only_what_is_certain(rule, fields, expected):
    outcome = rule(reply(**fields))
    assert isinstance(outcome, Wrong) if expected is Wrong else outcome is expected


def test_no_recorded_exchange_fails_a_rule_that_gates(shared_data):
    replies = dict(recorded(shared_data / "transcripts"))
    rules = (sends_usage, counted_thoughts_stay_apart, starts_once)
    outcomes = {(name, rule.check.id): rule(one) for name, one in replies.items() for rule in rules}
    assert {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, Wrong)} == {}
    assert RIGHT in outcomes.values()


def test_missing_usage_shows_without_the_stream_probe(disguised, audit):
    assert (
        audit(disguised(**dropping("stream_options")), "reasoning").find("stream.usage").status is Status.FAIL
    )
    assert audit(disguised(), "reasoning").find("stream.usage").summary.startswith("usage is sent:")


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("sglang", lambda parser: {"/server_info": {"reasoning_parser": parser}}),
        (
            "vllm",
            lambda parser: {
                "/server_info?config_format=json": {
                    "vllm_config": {"structured_outputs_config": {"reasoning_parser": parser}}
                }
            },
        ),
    ],
)
def test_a_configured_reasoning_parser_is_seen(name, says):
    dialect = dialect_named(name)
    assert [dialect.has_reasoning_parser(says(parser)) for parser in ("qwen3", "", None)] == [
        True,
        False,
        False,
    ]
