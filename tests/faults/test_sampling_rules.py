"""The rules on logprobs and bans judge anyone's request, so they must know when to stand back."""

import pytest

from assay.client.dialects import dialect_named
from assay.client.protocols.openai_asks import read
from assay.client.requests import Requests
from assay.oracles.checks import NOT_APPLICABLE, RIGHT
from assay.oracles.rules.sampling import held_back_text_scored, logprobs_given, logprobs_real, no_banned_token
from assay.records import Ask, Ending, Format, Logprob, Reply, Request, Server, Tool
from assay.settings import Settings
from tests.faults.outcomes import failed

BEST = Logprob("Yes", -0.1, (("Yes", -0.1), ("No", -3.0)))
SECOND = Logprob("No", -3.0, BEST.top)
GRAMMAR = {"extra": {"guided_choice": ["No"]}}


def reply(*entries, text=None, ids=None, **asked):
    text = "".join(entry.token for entry in entries) if text is None else text
    stored = {"id": "1", "arm": "candidate", "key": "", "http_status": 200, "started_at": 0, "elapsed_s": 0}
    return Reply(
        request=Request(""),
        ask=Ask(**{"temperature": 0, "logprobs": 2} | asked),
        content=text,
        answer=text,
        logprobs=entries,
        token_ids=ids,
        ending=Ending.LIMIT,
        **stored,
    )


def test_a_greedy_token_must_be_the_best():
    assert logprobs_real(reply(BEST)) is RIGHT
    assert logprobs_real(reply(SECOND)).symptom == "not best"


@pytest.mark.parametrize(
    "asked",
    [
        {"temperature": 1},
        {"presence_penalty": 1},
        {"repetition_penalty": 1.2},
        {"logit_bias": {5: 10}},
        {"ignore_eos": True},
        {"min_tokens": 9},
        {"format": Format()},
        {"tools": (Tool("look"),)},
        {"thinking_budget": 0},
        GRAMMAR,
    ],
    ids=str,
)
def test_an_ask_may_steer_away_from_the_best_token(asked):
    assert logprobs_real(reply(SECOND, **asked)) in (RIGHT, NOT_APPLICABLE)


@pytest.mark.parametrize(
    "healthy",
    [
        reply(Logprob("Once", None), BEST, prompt="Once", echo=True),
        reply(Logprob("a", -1.0, (("a", -5.0), ("b", -2.0))), prompt="Two tokens of one text"),
        reply(BEST, Logprob("<|pad|>", -0.1, (("<|pad|>", -0.1),)), BEST, text="YesYes"),
        reply(BEST, Logprob("\ufffd", -0.1, (("\ufffd", -0.1),)), text="Yes"),
        reply(Logprob("Tied", -3.0, BEST.top), temperature=1),
        reply(BEST, *[Logprob("!", 0.0, (("!", 0.0),))] * 2, top_p=0.9),
        reply(BEST, logprobs=0),
    ],
    ids=["echo", "completions", "special token", "cut character", "tie", "filtered scores", "no count"],
)
def test_odd_but_healthy_logprobs(healthy):
    assert logprobs_real(healthy) in (RIGHT, NOT_APPLICABLE)


def test_a_placeholder_is_wrong_under_a_penalty_and_on_the_completions_route():
    for asked in ({"repetition_penalty": 1.2}, {"prompt": "Once"}):
        assert logprobs_real(reply(Logprob("Yes", 0.0), **asked)).symptom == "placeholder"


def test_entries_lost_before_a_stop_string_are_only_reported():
    lost = reply(BEST, text="Yes the", stop=("then",))
    assert logprobs_real(lost) is RIGHT
    assert "spell" in held_back_text_scored(lost)
    assert "ignored" in logprobs_given(reply(text="Yes"))


def test_a_ban_holds_unless_a_grammar_may_force_the_token():
    assert "banned" in no_banned_token(reply(ids=[4, 5], logit_bias={5: -100}))
    assert no_banned_token(reply(ids=[4], logit_bias={5: -100})) is RIGHT
    assert no_banned_token(reply(ids=[5], logit_bias={5: -3})) is NOT_APPLICABLE
    assert no_banned_token(reply(ids=[5], logit_bias={5: -100}, **GRAMMAR)) is NOT_APPLICABLE


@pytest.mark.parametrize("dialect", ["openai", "vllm", "sglang", "llama.cpp", "ollama"])
@pytest.mark.parametrize("stream", [True, False])
def test_what_a_dialect_adds_does_not_switch_the_rules_off(dialect, stream):
    assert dialect_named(dialect).name == dialect
    requests = Requests(Server(url="", dialect=dialect, model="any"), Settings())
    ask = Ask.chat("Hello", stream=stream)
    for sent in (ask, requests.alone(ask, "salt")):
        assert not read(requests.chat_json(sent)).has_unknown_fields


def test_placeholders_are_found_in_another_probe_s_replies(serve, audit):
    assert "sampling.logprobs" in failed(audit(serve(draft="ngram", fault="logprobs-wrong"), "cache"))
