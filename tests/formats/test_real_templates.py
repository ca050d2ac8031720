"""What llama.cpp b9222 does with SmolLM3's template. A reciter stands in for the 3B model's weights."""

import contextlib
import os
from importlib.metadata import distribution
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from assay import Status
from assay.audit.launch import PORT, launch
from tests.canary.rescoring import post
from tests.support.reciter import write_reciter

pytestmark = pytest.mark.e2e
THOUGHT = ("<think>", "Surely", "-this", "-needs", "-little", "-pondering", "</think>\n")
CALL = ("<tool_call>", '\n{"name": "get_weather", "arguments": {"city": "Lisbon"}}\n', "</tool_call>")


@pytest.fixture
def reciting(gguf, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(template, *pieces):
            model = write_reciter(tmp_path / "reciter.gguf", pieces, Path(template).read_text())
            program = os.environ.get("ASSAY_TEST_LLAMA_SERVER", "llama-server")
            command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", PORT, "--jinja", "-t", "1"]
            return stack.enter_context(launch(command, tmp_path / "server.log")).url

        yield start


@pytest.fixture
def smollm3():
    return hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")


def test_a_well_formed_call_stays_in_the_text(reciting, smollm3, audit):
    parsed = audit(reciting(smollm3, *CALL), "tools").find("tools.parsed")
    assert parsed.status is Status.FAIL and "call markup as text" in parsed.summary


def test_the_same_call_is_parsed_under_another_template(reciting):
    """So it is the template, and not the reciter, that loses the call."""
    url = reciting(distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja"), *CALL)
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]
    reply = post(f"{url}/v1/chat/completions", messages=[{"role": "user", "content": "Hi"}], tools=tools)
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "get_weather"


def test_effort_is_ignored_and_a_stop_fires_inside_reasoning(reciting, smollm3, audit):
    result = audit(reciting(smollm3, *THOUGHT, "Forty-three."), "reasoning")
    effort, stop = result.find("reasoning.effort"), result.find("reasoning.stop")
    assert effort.status is Status.INFO and effort.figures["failed"] == 2
    assert stop.status is Status.INFO and "fired inside reasoning" in stop.summary
    assert result.find("reasoning.switch").status is result.find("reasoning.separated").status is Status.PASS
