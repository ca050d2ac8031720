import json
import random
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import assay
from assay.client.scoring import scoring_for
from assay.errors import InputError
from assay.probes.distribution.divergence import _how_to_decide
from assay.probes.distribution.judge import _same_failure
from assay.probes.framework.causes import GUESS
from assay.records import Finding, Status

SAMPLING, DRAFT = "distribution.sampling", "scripted-plain-draft"


def sent(result, arm="candidate"):
    lines = (Path(result.run) / "exchanges.jsonl").read_text().splitlines()
    return {e["key"]: e["request"].get("body") for e in map(json.loads, lines) if e["arm"] == arm}


def no_scoring(body):
    body.pop("prompt_logprobs", None)
    return body


def jittered(size):
    """Adds fresh noise to every prompt logprob, and keeps their sum."""
    rng = random.Random(0)

    def change(_, reply):
        for row in filter(None, reply.get("choices", [{}])[0].get("prompt_logprobs") or ()):
            for entry in row.values():
                entry["logprob"] -= abs(rng.gauss(0, size))
        return reply

    return change


def test_honest_speculation_passes_alone_and_is_judged_the_same_offline(serve, audit):
    result = audit(serve(draft=DRAFT), extra_body={"presence_penalty": 1.5})
    finding = result.find(SAMPLING)
    assert result.verdict == "pass" and "own prefill" in finding.summary
    assert finding.figures["drafting_ran"] and finding.figures["drill_draws"] > 50
    assert finding.figures["trace"][-1][0] == finding.figures["tokens"]
    assert assay.judge(result.run).findings == result.findings
    bodies = [body for key, body in sent(result).items() if key.startswith(("sample/", "drill/"))]
    assert len({body["seed"] for body in bodies}) == len(bodies)
    assert not any("logprobs" in body or body["presence_penalty"] for body in bodies)


@pytest.mark.parametrize(
    ("fault", "draft", "reading"),
    [
        ("top-k-ignored", None, "top-k is ignored"),
        ("top-p-ignored", None, "top-p is ignored"),
        ("spec-greedy-verify", DRAFT, "leans to the best token"),
    ],
)
def test_a_failure_names_its_cause_shows_tokens_and_stops_early(serve, audit, fault, draft, reading):
    finding = audit(serve(draft=draft, fault=fault)).find(SAMPLING)
    assert finding.status == "fail" and reading in finding.summary
    assert finding.figures["tokens"] <= 300
    assert finding.cause.startswith(GUESS) and ("verifier" in finding.cause) == bool(draft)
    assert finding.figures["examples"][0]["exchange"] in finding.exchanges
    assert finding.reproduce.endswith("--probes distribution --distribution-tokens 700")


def test_a_sibling_finds_a_lenient_verifier_fast(serve, audit):
    finding = audit(serve(draft=DRAFT, fault="spec-lenient"), sibling=serve(DRAFT)).find(SAMPLING)
    assert finding.status == "fail" and "leans to the drafter" in finding.summary


@pytest.mark.slow
def test_repeated_choices_find_a_lenient_verifier_whose_drafter_has_no_habits(serve, audit):
    finding = audit(serve(draft=DRAFT, fault="spec-lenient"), distribution_tokens=1700).find(SAMPLING)
    assert finding.status == "fail" and "repeated choice" in finding.summary


def test_a_lenient_greedy_rule_fails_the_greedy_check_only(serve, audit):
    result = audit(serve(draft=DRAFT, fault="spec-lenient-greedy"), distribution_tokens=100)
    assert result.find("distribution.greedy").status == "fail"
    assert result.find(SAMPLING).status == "inconclusive"  # 100 tokens show nothing, so cannot pass


def test_samples_saved_without_scores_are_scored_later_by_a_live_arm(serve, audit):
    saved = audit(serve(draft=DRAFT, fault="spec-greedy-verify", request=no_scoring), distribution_tokens=200)
    assert saved.verdict == "inconclusive" and "speculation is on" in saved.find(SAMPLING).summary
    finding = audit(serve(), saved.run, distribution_tokens=200).find(SAMPLING)
    assert finding.status == "fail" and finding.figures["scored_by"] == "baseline"


def test_a_saved_baseline_that_sampled_some_of_the_same_replies_does_not_break_the_test(serve, audit):
    saved = audit(serve(), distribution_tokens=100)
    result = audit(saved.run, serve())
    assert result.verdict == "pass" and result.find(SAMPLING).figures["scored_by"] == "candidate"
    assert result.find("distribution.divergence").figures["kl_nats"] < 1e-9


def test_without_token_ids_it_is_skipped_unless_speculation_is_on(mock, audit):
    def status(server, **settings):
        return audit(server.url, distribution_tokens=None, **settings).find(SAMPLING).status

    assert status(mock()) == "skipped"
    assert status(mock(draft_tokens=3)) == "inconclusive"
    assert status(mock(draft_tokens=3), waive="distribution=no ids here") == "info"


def test_a_fault_that_the_baseline_shares_gates_only_if_it_hides_a_new_verifier(serve, audit):
    baseline = serve(fault="top-k-ignored")
    finding = audit(baseline, serve(fault="top-k-ignored")).find(SAMPLING)
    assert finding.status == "info" and finding.summary.startswith("pre-existing")
    assert audit(baseline, serve(draft=DRAFT, fault="top-k-ignored")).verdict == "inconclusive"


def test_another_model_fails_as_same_and_is_held_to_the_margin_as_close(serve, audit):
    reference, other = serve(), serve(DRAFT)
    result = audit(other, reference=reference)
    assert "another model's" in result.find(SAMPLING).summary
    assert result.find("distribution.divergence").status == "fail"
    close = audit(other, reference=reference, expect="close")
    assert [close.find(name).status for name in (SAMPLING, "distribution.divergence")] == ["pass", "fail"]
    assert assay.judge(close.run, max_divergence=2).verdict == "pass"


def test_noise_that_could_hide_a_fault_is_inconclusive(serve, audit):
    finding = audit(serve(reply=jittered(0.7)), distribution_tokens=100).find(SAMPLING)
    assert finding.status == "inconclusive" and "disagrees with itself" in finding.summary


def test_a_reference_with_another_tokenizer_is_not_silently_dropped(serve, audit):
    def shifted(_, reply):
        return reply | {"tokens": [1, 1, *reply["tokens"]]} if "tokens" in reply else reply

    result = audit(serve(), reference=serve(reply=shifted), distribution_tokens=100)
    assert "another tokenizer" in result.find("distribution.reference").summary


def test_a_lossy_setting_fails_outright(serve, audit):
    def fly(_, reply):
        if "vllm_config" in reply:
            reply["vllm_config"]["speculative_config"]["rejection_sample_method"] = "fly"
        return reply

    finding = audit(serve(draft=DRAFT, reply=fly), distribution_tokens=1).find("distribution.settings")
    assert finding.status == "fail" and "fly" in finding.summary


def test_a_verifier_that_never_ran_is_inconclusive_even_after_long_matches(serve, audit):
    def undrafted(_, reply):
        drafting = (reply.get("metrics") or {}).get("speculative_decoding")
        if drafting:
            drafting |= {"num_spec_steps": 0, "num_draft_tokens": 0, "num_accepted_draft_tokens": 0}
        return reply

    result = audit(serve(draft=DRAFT, reply=undrafted))
    assert "no draft was verified" in result.find(SAMPLING).summary
    assert any(body["temperature"] == 3 for key, body in sent(result).items() if key.startswith("sample/"))


def test_a_reference_named_as_a_model_is_started_on_the_engine(serve, audit):
    result = audit(serve(fault="top-k-ignored"), reference="scripted-plain")
    assert result.find(SAMPLING).figures["scored_by"] == "reference" and result.verdict == "fail"


@pytest.mark.parametrize("settings", [{"sibling": "--help"}, {"sibling": "m", "probes": "completion"}])
def test_an_unusable_helper_is_refused(mock, audit, settings):
    with pytest.raises(InputError, match="--sibling"):
        audit(mock().url, **settings)


def test_a_server_that_does_not_speculate_is_not_told_of_a_drafter(serve, audit):
    result = audit(serve(request=lambda body: body | {"repetition_penalty": 2.0}))
    for finding in (result.find(SAMPLING), result.find("distribution.greedy")):
        assert finding.status == "fail" and finding.cause.startswith(GUESS)
        assert not re.search("draft|verifier|specul", finding.cause + finding.summary.partition(":")[0])


@pytest.mark.parametrize(("misses", "same"), [(3, True), (12, True), (60, False)])
def test_a_few_greedy_misses_of_the_baseline_do_not_excuse_many(misses, same):
    def greedy(beyond_gap):
        figures = {"symptom": "not best", "tokens": 200, "beyond_gap": beyond_gap}
        return Finding("distribution.greedy", "candidate", Status.FAIL, "", figures)

    assert _same_failure(greedy(misses), greedy(3)) == same


@pytest.mark.parametrize(("dialect", "has_perplexity"), [("vllm", True), ("llama.cpp", False)])
def test_an_undecided_divergence_advises_perplexity_only_where_it_can_be_had(dialect, has_perplexity):
    arm = SimpleNamespace(scoring=scoring_for(dialect))
    advice = _how_to_decide(arm, arm, high=0.03)
    assert ("perplexity" in advice) == has_perplexity and "--max-divergence" in advice
