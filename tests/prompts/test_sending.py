"""What a prompt file's line says reaches the server, unless a flag says otherwise."""

import json

import pytest

import assay as api

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
ASKED = [{"role": "user", "content": "Name a river."}]
FIELDS = {
    "tools": TOOLS,
    "tool_choice": "auto",
    "max_tokens": 77,
    "temperature": 0.25,
    "seed": 5,
    "stream": False,
    "tags_of_vendor": ["a"],
    "kind": "vendor's",
    "chat_template_kwargs": {"a": 1, "b": 2},
}


@pytest.fixture
def check(tmp_path):
    def run(server, fields, probes="completion", **settings):
        (tmp_path / "p.jsonl").write_text(json.dumps({"messages": ASKED, **fields}))
        result = api.check(
            server.url, prompts=tmp_path / "p.jsonl", probes=probes, out=tmp_path / "run", **settings
        )
        return result, [body for body in server.bodies if "Name a river." in str(body["messages"])]

    return run


def test_a_request_body_is_sent_as_written(mock, check):
    result, (body,) = check(mock(), FIELDS | {"model": "other", "category": "rivers"})
    assert {name: body[name] for name in FIELDS} == FIELDS
    assert (body["model"], "category" in body, "stream_options" in body) == ("mock-model", False, False)
    assert result.find("run.prompts_unsent").figures["unsent"] == {"model": 1, "category": 1}
    assert result.find("run.prompts_overridden") is None


@pytest.mark.parametrize(
    ("settings", "field", "sent", "remark"),
    [
        ({"temperature": 0.9}, "temperature", 0.9, "--temperature replaces temperature in 1 of 1"),
        ({"profile": "coding"}, "temperature", 0.6, "--profile replaces temperature"),
        ({"max_tokens": 99}, "max_tokens", 99, "--max-tokens replaces max_tokens"),
        ({"extra_body": {"tool_choice": "none"}}, "tool_choice", "none", "--extra-body replaces tool_choice"),
        ({"chat_template_kwargs": {"a": 3}}, "chat_template_kwargs", {"a": 3, "b": 2}, "kwargs.a in"),
    ],
)
def test_a_flag_wins_and_the_run_says_so(mock, check, settings, field, sent, remark):
    result, (body,) = check(mock(), FIELDS, **settings)
    assert (body[field], body["tools"]) == (sent, TOOLS)
    finding = result.find("run.prompts_overridden")
    assert finding.status == "info"
    assert remark in finding.summary


def test_the_terminal_shows_it_without_all(mock, assay, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,temperature,topic\nName a river.,0,water\n")
    words = ["--probes", "completion", "--prompts", "p.csv", "--temperature", "1"]
    output = " ".join(assay("check", mock().url, *words).output.split())
    assert "--temperature replaces temperature" in output
    assert "not sent: topic" in output


def test_only_one_limit_is_sent(mock, check):
    _, (body,) = check(mock(), {"max_completion_tokens": 70})
    assert (body["max_completion_tokens"], "max_tokens" in body) == (70, False)


def test_a_short_limit_of_the_prompt_s_own_is_no_fault(mock, check):
    result, (body,) = check(mock(), {"max_tokens": 3})
    assert (body["max_tokens"], result.verdict) == (3, "pass")


def test_a_limit_that_leaves_no_answer_fails(mock, check):
    result, _ = check(mock(thinking_tokens=20), {"max_tokens": 10})
    assert result.find("completion.reasoning_closed").status == "fail"


def test_a_field_that_the_server_refuses_fails(mock, check):
    result, _ = check(mock(refuses="tools"), {"tools": TOOLS})
    assert result.find("completion.finished").status == "fail"


def test_repeats_of_a_seeded_prompt_are_fresh_samples(mock, check):
    _, bodies = check(mock(), {"seed": 5}, thorough=True)
    seeds = [body["seed"] for body in bodies]
    assert 5 in seeds
    assert len(set(seeds)) == 5


def test_speed_sends_the_fields_and_names_those_that_it_sets(mock, check):
    result, bodies = check(mock(), FIELDS, "speed", workloads="prompts", output_tokens=8, repeats=1)
    sent = {(body["temperature"], body["max_tokens"], body["stream"], "tools" in body) for body in bodies}
    assert sent == {(0.25, 8, True, True)}
    assert "speed sets its own max_tokens, seed, stream" in result.find("run.prompts_fields").summary


def test_a_run_that_sends_no_prompt_says_so(mock, check):
    result, bodies = check(mock(), FIELDS, "speed", output_tokens=8, input_tokens=40, repeats=1)
    assert bodies == []
    assert "no built-in probe of this run sends" in result.find("run.prompts_fields").summary


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(
            ["train-drafter", "./no-model", "--method", "dflash2", "--prompts", "p.jsonl"],
            marks=pytest.mark.slow,
        ),
        ["curve", "collect", "--prompts", "p.jsonl", "--out", "curve", "--", "./no-server", "{k}", "{port}"],
    ],
    ids=lambda words: words[0],
)
def test_a_command_that_takes_only_messages_names_the_rest(assay, tmp_path, words):
    (tmp_path / "p.jsonl").write_text(json.dumps({"messages": ASKED, "tools": TOOLS, "temperature": 0}))
    assert "file: tools, temperature." in assay(*words).output
