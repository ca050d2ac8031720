"""The state probe, against the engine."""

import pytest
from msgspec import structs

from assay import write_canary
from assay.engine.api.prompts import Prompter
from assay.engine.faults.reported import Variant, faults_of
from assay.oracles.confirmation import Decision, decide
from assay.oracles.departure import paired_trials, patience_for
from tests.faults.outcomes import failed, status

CHECKS = ("state.cold", "state.cache_hit", "state.batch", "state.long_reply")
WINDOW = 1300  # Just past the depth at which positions shift, since deeper prompts cost most.


def test_a_healthy_server_passes_in_every_circumstance(serve, audit):
    result = audit(serve(), "completion,state", deterministic=True)
    assert {status(result, check) for check in (*CHECKS, "state.deterministic", "state.other_replies")} == {
        "pass"
    }


@pytest.mark.parametrize(
    ("fault", "check", "window"),
    [("state-block-wrong", "state.cache_hit", 460), ("state-row-crossed", "state.batch", 460)],
)
def test_a_fault_is_named_by_its_circumstance_with_its_size(serve, audit, canary, fault, check, window):
    result = audit(serve(canary, fault=fault, max_model_len=window), "state")
    assert failed(result) == {check}
    found = result.find(check)
    assert "; none of" in found.summary and "of the context" in found.summary
    assert found.figures["effect"]["low"] > found.figures["effect"]["expected"] == 0
    assert "magnifies" in found.cause


@pytest.mark.parametrize(
    ("fault", "draft", "check", "window"),
    [
        ("state-position-shift", None, "state.cold", WINDOW),
        ("state-not-rolled-back", "ngram", "state.rejected_draft", 460),
    ],
)
def test_one_server_alone_shows_that_its_decoding_is_wrong(serve, audit, canary, fault, draft, check, window):
    assert status(audit(serve(canary, draft, fault=fault, max_model_len=window), "state"), check) == "fail"


def test_a_gross_fault_in_one_hit_of_four_is_no_slip():
    healthy, corrupt = (0.01, 0.01), (2.0, 0.01)
    trials = paired_trials([corrupt, *[healthy, healthy, healthy, corrupt] * 6])
    assert decide(trials, 0.0001, patience_for(trials)) is Decision.CONFIRMED
    once = paired_trials([corrupt, *[healthy] * 24])
    assert decide(once, 0.0001, patience_for(once)) is Decision.NOT_REPEATED


def test_the_end_of_a_long_reply_is_judged(serve, audit):
    parts = next(one.replaces for one in faults_of(Variant(sound_tokens=100)) if one.id == "long-reply")
    url = serve(parts=parts)
    assert failed(audit(url, "state", extra_body={"ignore_eos": True})) == {"state.long_reply"}


def test_other_weights_fail_against_a_reference(serve, audit, canary, tmp_path):
    other = serve(str(write_canary(tmp_path / "other", seed=1)), max_model_len=300)
    assert failed(audit(other, "state", reference=serve(canary))) == {"state.reference"}


def test_deterministic_holds_a_cache_hit_to_the_cold_reply(serve, audit, canary):
    result = audit(serve(canary, fault="state-block-wrong", max_model_len=300), "state", deterministic=True)
    assert status(result, "state.deterministic") == "fail"


def test_a_loop_is_the_models_own_only_if_another_server_agrees_with_it(serve, audit, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Write the word again 200 times.")
    url, how = serve(max_model_len=400), {"prompts": str(prompts)}
    assert failed(audit(url, "completion,state", **how)) == {"completion.degenerate"}
    cleared = audit(url, "completion,state", reference=serve(), **how)
    assert not failed(cleared) and "the model's own" in cleared.find("state.suspects").summary


@pytest.mark.slow
def test_a_loop_that_the_reference_would_not_write_still_fails(serve, audit):
    result = audit(serve(fault="degenerate-repeat", max_model_len=600), "completion,state", reference=serve())
    assert result.find("state.suspects").figures["agreed"] == 0
    assert status(result, "completion.degenerate") == "fail"


def test_a_sampler_that_ignores_the_temperature_shows_in_other_replies(serve, audit):
    class Hot(Prompter):
        def request(self, body, *given, **named):
            hot = structs.replace(body, temperature=2.0, top_k=-1, top_p=1.0) if body.stream else body
            return super().request(hot, *given, **named)

    result = audit(serve(parts={"prompter": Hot}), "completion,state", seeds="1,2", temperature=0.3)
    assert status(result, "state.other_replies") == "fail", result.find("state.other_replies").summary


def test_speed_prompts_fit_a_canary_though_it_reads_english_byte_by_byte(serve, audit, canary):
    assert not failed(audit(serve(canary, max_model_len=800), "speed", repeats=1, output_tokens=8))
