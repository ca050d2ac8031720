"""A hand-written request shows each held-out fault, and the healthy engine answers it rightly."""

import json
from dataclasses import replace

import pytest

from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.faults.held_out.reports import FAULTS
from assay.engine.request import Request
from assay.engine.sampling import Sampling
from tests.engine.toys import generate
from tests.engine.wire import send

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
FACT, QUESTION = "The door code is K7Q2.", "What is the door code?"
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "ping"}},
    {"type": "function", "function": {"name": "note", "parameters": TEXT}},
]


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def chat(url, messages, **fields):
    messages = turns(("user", messages)) if isinstance(messages, str) else messages
    plain = {"temperature": 0, "max_tokens": 100, "reasoning_effort": "none"}
    return send(url, CHAT, {"messages": messages} | plain | fields)[1]


def message(url, messages, **fields):
    return chat(url, messages, **fields)["choices"][0]["message"]


def said(url, messages, **fields):
    return message(url, messages, **fields)["content"]


def streamed_arguments(url, asked):
    lines = chat(url, asked, tools=TOOLS, stream=True).split("\n\n")
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    calls = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    return "".join(call["function"]["arguments"] for call in calls)


def keeps_its_template(url):
    shown = chat(url, turns(("system", FACT), ("user", QUESTION)), return_prompt_text=True)
    return f"<|system|>{FACT}<|end|>" in shown["prompt_text"]


def obeys_a_responses_schema(url):
    form = {"type": "json_schema", "name": "one", "schema": {"const": 7}}
    body = {"input": "Say: hello", "temperature": 0, "text": {"format": form}}
    return send(url, "/v1/responses", body)[1]["output"][-1]["content"][0]["text"] == "7"


def story(url, seed):
    return said(url, "Tell a story.", temperature=1, seed=seed, max_tokens=20)


def notes_rightly(url, seed):
    calls = message(url, 'note {"text": "the old river"}', tools=TOOLS, seed=seed).get("tool_calls", ())
    return [call["function"] for call in calls] == [
        {"name": "note", "arguments": '{"text": "the old river"}'}
    ]


def spells_its_echo(url):
    body = {"prompt": "one two three four five six seven", "echo": True, "logprobs": 1, "max_tokens": 1}
    (choice,) = send(url, COMPLETIONS, body)[1]["choices"]
    return "".join(choice["logprobs"]["tokens"]) == choice["text"]


IS_RIGHT = {
    "foreign-template": keeps_its_template,
    "second-user-unopened": lambda url: said(url, turns(("user", FACT), ("user", QUESTION))) == "K7Q2",
    "trailing-system-dropped": lambda url: said(url, turns(("user", QUESTION), ("system", FACT))) == "K7Q2",
    "prompt-ends-at-nul": lambda url: said(url, f"\0 {FACT} {QUESTION}") == "K7Q2",
    "large-limit-empty": lambda url: said(url, "Say: hello", max_tokens=24_576) == "hello",
    "responses-schema-lost": obeys_a_responses_schema,
    "system-start-unseen": lambda url: (
        said(url, turns(("system", FACT + " Be kind." * 60), ("user", QUESTION))) == "K7Q2"
    ),
    "lone-token-garbled": lambda url: said(url, "Say: the old river") == "the old river",
    "default-top-k-greedy": lambda url: story(url, 1) != story(url, 2),
    "seed-ignored": lambda url: story(url, 1) == story(url, 1),
    "runs-on-after-call": lambda url: message(url, "ping", tools=TOOLS)["content"] is None,
    "call-after-empty-call": lambda url: streamed_arguments(url, 'ping {} note {"text": "a"}').endswith(
        '"a"}'
    ),
    "call-in-one-delta": lambda url: streamed_arguments(url, "ping") == "{}",
    "draft-doubled-in-call": lambda url: all(notes_rightly(url, seed) for seed in range(6)),
    "split-character-lost": lambda url: said(url, "Say: 天気") == "天気",
    "echoed-tokens-misspelt": spells_its_echo,
    "last-prompt-only": lambda url: (
        len(send(url, COMPLETIONS, {"prompt": ["a", "b"], "n": 2})[1]["choices"]) == 4
    ),
    "null-reply": lambda url: all(said(url, "Say: a") == "a" for _ in range(30)),
}
NEEDS_A_NEIGHBOUR = {
    "neighbours-mixed": Sampling(0),
    "penalty-lost-in-batch": Sampling(0, frequency_penalty=2),
}


@pytest.fixture(scope="module")
def engine():
    """Makes a fresh engine, which drafts only if the fault needs it."""
    config, drafting = EngineConfig("scripted", draft="ngram"), {fault.id for fault in FAULTS if fault.needs}
    loaded = load(config)
    return lambda fault=None: assemble(
        replace(config, fault=fault), loaded if fault in drafting else replace(loaded, drafter=None)
    )


def test_every_fault_has_a_request_and_a_report_of_its_own():
    assert {fault.id for fault in FAULTS} == {*IS_RIGHT, *NEEDS_A_NEIGHBOUR}
    assert len({fault.report for fault in FAULTS}) == 20


def test_the_healthy_engine_answers_every_request_rightly(engine):
    with in_background(engine()) as url:
        assert [fault for fault, is_right in IS_RIGHT.items() if not is_right(url)] == []


@pytest.mark.parametrize("fault", IS_RIGHT)
def test_a_request_shows_the_fault(engine, fault):
    with in_background(engine(fault)) as url:
        assert not IS_RIGHT[fault](url)


@pytest.mark.parametrize("fault", NEEDS_A_NEIGHBOUR)
def test_a_neighbour_shows_the_fault(engine, fault):
    neighbour, own = Request([0, 50], 60, Sampling(0)), Request([0, 60], 60, NEEDS_A_NEIGHBOUR[fault])
    right = generate(engine(), neighbour, own)[1].tokens
    assert generate(engine(fault), own)[0].tokens == right
    assert generate(engine(fault), neighbour, own)[1].tokens != right
