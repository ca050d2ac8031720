import pytest

from assay import judge
from assay.audit.launch import engine_command, launch

pytestmark = pytest.mark.e2e
MODEL = "SmolLM2-135M-Instruct"


def test_a_lenient_verifier_is_caught_on_a_real_model_with_no_second_arm(audit, tmp_path):
    command = engine_command(f"HuggingFaceTB/{MODEL}", "--draft", "ngram", "--fault", "spec-lenient")
    with launch(command, tmp_path / "engine.log") as server:
        finding = audit(server.url).find("distribution.sampling")
    assert finding.status == "fail" and finding.figures["tokens"] <= 1000


def test_llama_cpp_scores_itself_honestly_and_its_q4_cache_is_another_model(audit, llama_server, gguf):
    drafts = ("-md", gguf("canary"), "-td", "1", "--spec-type", "draft-simple", "--spec-draft-p-min", "0")
    exact = audit(llama_server("canary", "-c", "4096", *drafts).url, distribution_tokens=1)
    assert exact.find("distribution.greedy").status == "pass"
    assert exact.find("distribution.sampling").figures["drafting_ran"]
    coarse = llama_server("canary", "-c", "4096", "-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0")
    paired = audit(coarse.url, exact.run, distribution_tokens=1, expect="close")
    divergence = paired.find("distribution.divergence")
    assert divergence.status == "fail"
    at_the_margin = judge(paired.run, max_divergence=divergence.figures["kl_nats"]).find(divergence.check)
    assert at_the_margin.status == "inconclusive" and "perplexity" not in at_the_margin.cause
