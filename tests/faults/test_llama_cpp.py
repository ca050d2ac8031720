"""Real faults of llama.cpp b9222, found with no knowledge of that server's faults."""

import subprocess
import sys
from pathlib import Path

import pytest

from assay import AssayError, shrink, write_canary
from tests.canary import rescoring
from tests.canary.configs import CONFIGS, saved
from tests.faults.outcomes import failed

pytestmark = pytest.mark.e2e
TRAINED = "SmolLM2-135M-Instruct-Q8_0"
SMALL = ("-c", "1024", "-np", "1")


def test_logprobs_are_placeholders_under_speculation(llama_server, gguf, audit):
    drafts = ("-md", gguf("canary"), "-td", "1", "--spec-type", "draft-simple", "--spec-draft-p-min", "0")
    result = audit(llama_server("canary", *SMALL, *drafts).url, "sampling")
    assert failed(result) == {"sampling.logprobs"}
    finding = result.find("sampling.logprobs")
    assert finding.status == "fail" and "placeholder" in finding.summary
    assert "speculation off" in finding.cause


def test_logprobs_that_are_held_back_are_reported_and_do_not_gate(llama_server, audit):
    small = {"input_tokens": 256, "output_tokens": 16, "repeats": 1, "workloads": "prose"}
    result = audit(llama_server("canary", *SMALL).url, "speed,sampling", **small)
    assert result.verdict == "pass"
    assert result.find("sampling.logprobs").status == "pass"
    held_back = result.find("sampling.logprobs_held_back")
    assert held_back.status == "info" and "the logprobs spell" in held_back.summary
    assert result.find("speed.capacity").figures["slots"] == 1


def test_an_ignored_cache_salt_is_reported_and_does_not_gate(llama_server, audit):
    result = audit(llama_server(TRAINED, *SMALL).url, "cache")
    salt = result.find("cache.salt")
    assert result.verdict == "pass" and salt.status == "info" and "ignored" in salt.summary


def test_the_other_apis_and_a_named_tool_have_faults(llama_server, audit):
    result = audit(llama_server("canary", "-c", "4096").url, "routes")
    assert failed(result) == {"routes.ending", "routes.rules", "tools.choice"}
    assert "is called 'completed'" in result.find("routes.ending").summary
    assert "no output_index" in result.find("routes.rules").summary


def test_an_ignored_json_mode_shrinks_to_one_request_and_a_script(llama_server, audit, tmp_path):
    url = llama_server("canary", *SMALL).url
    shrunk = shrink(audit(url, "structured").run, "structured.json_object", out=tmp_path / "shrunk")
    assert shrunk.needs == ("`json_object`",) and shrunk.request_bytes < 300
    assert subprocess.run([sys.executable, "-I", "-S", tmp_path / "shrunk/reproduce.py", url]).returncode == 1


@pytest.mark.parametrize(
    ("flags", "failures"),
    [
        ((), set()),
        (("--rope-freq-base", "10200"), {"state.reference"}),
        (("-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0"), {"state.reference"}),
    ],
)
def test_the_state_probe_tells_a_changed_server_from_the_reference(
    llama_server, gguf, serve, audit, flags, failures
):
    reference = serve(str(Path(gguf("canary")).parent))
    result = audit(llama_server("canary", *SMALL, *flags).url, "state", reference=reference)
    assert failures <= failed(result) and bool(failures) == bool(failed(result))
    assert "magnifies every difference" in result.find("run.canary").summary


def test_echo_is_ignored(llama_server, audit):
    assert "protocol.echo" in failed(audit(llama_server("canary", *SMALL).url, "fuzz"))


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_schema_is_ignored_on_the_other_apis(llama_server, audit, api):
    assert "structured.schema" in failed(audit(llama_server("canary", *SMALL).url, "structured", api=api))


def test_a_repeated_prompt_ends_the_server_of_a_recurrent_model(gguf, audit, tmp_path):
    folder = write_canary(tmp_path / "hybrid", like=saved(tmp_path, CONFIGS["hybrid"]), gguf=True)
    (scenario := tmp_path / "twice.yaml").write_text(
        "concurrency: 1\nsteps:\n"
        + "".join(f"- {{id: {name}, ask: {{prompt: Hi there, max_tokens: 1}}}}\n" for name in "abc")
    )
    with rescoring.llama_cpp(folder) as server:
        try:
            result = audit(server.url, "scenario", scenario=str(scenario), server_log=str(server.log))
            said = result.find("log.engine_error").summary
        except AssayError as error:  # Its port may close before the last request.
            said = str(error)
    assert "failed to remove sequence" in said or "ggml_abort" in said
