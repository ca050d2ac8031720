"""Real faults of llama.cpp b9222, found with no knowledge of that server's faults."""

import pytest

from tests.faults.outcomes import failed

pytestmark = pytest.mark.e2e
MODEL = "SmolLM2-135M-Instruct"
NGRAM = ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "8")


@pytest.mark.parametrize("drafter", ["model", "ngram"])
def test_logprobs_are_placeholders_under_speculation(llama_server, gguf, audit, drafter):
    draft_model = ("-md", gguf(f"{MODEL}-Q4_0"), "--spec-type", "draft-simple", "--spec-draft-n-max", "3")
    flags = draft_model if drafter == "model" else NGRAM
    result = audit(llama_server(f"{MODEL}-Q8_0", "-c", "2048", *flags).url, "sampling")
    assert failed(result) == {"sampling.logprobs"}
    finding = result.find("sampling.logprobs")
    assert finding.status == "fail" and "placeholder" in finding.summary
    assert "speculation off" in finding.cause


def test_a_plain_server_has_two_reported_faults_that_do_not_gate(llama_server, audit):
    server = llama_server(f"{MODEL}-Q8_0", "-c", "1024", "-np", "1")
    small = {"input_tokens": 128, "output_tokens": 16, "repeats": 1, "workloads": "prose"}
    result = audit(server.url, "speed,sampling,cache", **small)
    assert result.verdict == "pass"
    assert result.find("sampling.logprobs").status == "pass"
    held_back, salt = result.find("sampling.logprobs_held_back"), result.find("cache.salt")
    assert held_back.status == "info" and "the logprobs spell" in held_back.summary
    assert salt.status == "info" and "ignored" in salt.summary
    assert result.find("speed.capacity").figures["slots"] == 1
