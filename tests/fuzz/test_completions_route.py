"""The rules for what only the completions route has: echo, and a list of prompts."""

from pathlib import Path

import pytest

from assay import Ask, Scenario, Step, write_scenario
from tests.faults.outcomes import status

ECHOED = Ask(prompt="the old man and the river by the stone bridge", echo=True, logprobs=1)
LISTED = Ask(prompt="", choices=2, temperature=1, extra={"prompt": ["the river", "the stone", "the field"]})


@pytest.fixture
def played(audit, tmp_path):
    def play(url, ask):
        step = Step("only", ask.but(stream=False, max_tokens=4))
        write_scenario(Scenario(steps=(step,)), tmp_path / "scenario.json")
        return audit(url, "scenario", scenario=tmp_path / "scenario.json")

    return play


@pytest.mark.parametrize(
    ("fault", "ask", "check"),
    [
        ("echoed-tokens-misspelt", ECHOED, "protocol.echoed_tokens"),
        ("last-prompt-only", LISTED, "protocol.each_prompt"),
    ],
)
def test_a_fault_fails_its_rule(serve, played, fault, ask, check):
    assert [status(played(url, ask), check) for url in (serve(fault=fault), serve())] == ["fail", "pass"]


def test_a_completion_that_is_trimmed_fails(serve, plain_openai, played):
    def trims(chunk, body):
        for choice in chunk["choices"]:
            choice["text"] = choice["text"].lstrip()

    ask = Ask(prompt="the old man and the", temperature=0, logprobs=1)
    urls = (plain_openai(serve(), chunk=trims), serve())
    assert [status(played(url, ask), "protocol.leading_space") for url in urls] == ["fail", "pass"]


def test_an_echo_asks_for_no_token_ids_since_vllm_would_then_leave_it_out(serve, played):
    url, asked = serve(), []
    for ask in (ECHOED, ECHOED.but(echo=False)):
        lines = Path(played(url, ask).run, "exchanges.jsonl").read_text().splitlines()
        asked.append(any("return_token_ids" in line for line in lines if '"probe":"scenario"' in line))
    assert asked == [False, True]
