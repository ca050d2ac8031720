"""Faults of the sampler that are not among the planted ones, and servers that must not be blamed."""

from dataclasses import replace

import numpy as np
import pytest

from assay import compare, judge
from assay.engine.faults.tokens import BareDraftRows
from assay.engine.sampling import Sampler, Score
from assay.engine.sequence import Sequence
from assay.probes.framework.causes import GUESS
from tests.faults.outcomes import failed, status


def without(*names):
    def drop(body):
        for name in names:
            body.pop(name, None)

    return drop


def test_a_healthy_server_passes_every_check_and_is_judged_alike_offline(serve, audit):
    result = audit(serve("scripted", "ngram"), "sampling")
    own = [finding for finding in result.findings if finding.check.startswith("sampling.")]
    assert {finding.status for finding in own} == {"pass"}
    assert len(own) == 9
    assert judge(result.run).findings == result.findings


@pytest.mark.parametrize(
    ("field", "check"),
    [
        ("frequency_penalty", "sampling.penalties"),
        ("presence_penalty", "sampling.penalties"),
        ("logit_bias", "sampling.logit_bias"),
    ],
)
@pytest.mark.parametrize("hidden", [(), ("logprobs", "top_logprobs")], ids=["logprobs", "text alone"])
def test_a_dropped_field_is_named(serve, plain_openai, audit, field, check, hidden):
    result = audit(plain_openai(serve(), request=without(field, *hidden)), "sampling")
    assert failed(result) == {check}
    assert field in result.find(check).summary


def test_a_refused_field_is_skipped_and_an_ignored_extension_does_not_gate(serve, plain_openai, audit):
    def request(body):
        without("min_p", "logprobs", "top_logprobs")(body)
        return 400 if "logit_bias" in body else None

    result = audit(plain_openai(serve(), request=request), "sampling")
    assert result.verdict == "pass"
    assert status(result, "sampling.logit_bias") == status(result, "sampling.logprobs") == "skipped"
    assert status(result, "sampling.extra_filters") == status(result, "sampling.logprobs_offered") == "info"


@pytest.mark.parametrize(
    ("code", "message", "failures"),
    [
        (400, "logit_bias is not supported", set()),
        (400, "the model ran out of memory", {"completion.finished"}),
        (500, "logit_bias has the wrong shape", {"completion.finished"}),
    ],
)
def test_a_stream_may_open_with_a_refusal_but_not_a_crash(
    serve, plain_openai, audit, code, message, failures
):
    hooks = {"request": lambda body: "logit_bias" in body and code, "error_message": message}
    assert failed(audit(plain_openai(serve(), errors_in_stream=True, **hooks), "sampling")) == failures


def test_error_400_after_output_is_no_refusal(serve, plain_openai, audit):
    def chunk(event, body):
        if "logit_bias" in body and not event["choices"]:
            event["error"] = {"message": "bad logit_bias", "code": 400}

    assert failed(audit(plain_openai(serve(), chunk=chunk), "sampling")) == {"completion.finished"}


def test_min_p_must_work_on_a_server_that_documents_it(serve, audit):
    class NoMinP(Sampler):
        def distribution(self, logits, sampling):
            return super().distribution(logits, replace(sampling, min_p=0.0))

    result = audit(serve(parts={"sampler": NoMinP}), "sampling")
    assert failed(result) == {"sampling.filters"}
    assert "min_p" in result.find("sampling.filters").summary


def test_one_seed_for_every_request_shows_as_no_variety(serve, plain_openai, audit):
    result = audit(plain_openai(serve(), request=lambda body: body.update(seed=7)), "sampling")
    assert failed(result) == {"sampling.temperature"}


def test_a_server_that_never_samples_earns_no_pass_for_its_filters_or_seed(serve, plain_openai, audit):
    result = audit(plain_openai(serve(), request=lambda body: body.update(temperature=0)), "sampling")
    assert failed(result) == {"sampling.temperature"}
    assert {result.find(f"sampling.{name}").status for name in ("filters", "seed")} == {"skipped"}


def test_a_promoted_token_is_seen_without_logprobs(serve, plain_openai, audit):
    class Promoting(Sampler):
        draws = 0

        def distribution(self, logits, sampling):
            self.draws += 1
            if not sampling.greedy and self.draws % 97 == 0:
                logits = np.where(np.arange(len(logits)) == 70, 99, logits)
            return super().distribution(logits, sampling)

    url = plain_openai(serve(parts={"sampler": Promoting}), request=without("logprobs", "top_logprobs"))
    assert "sampling.tokens" in failed(audit(url, "sampling"))


class OneRowLate(Sequence):
    previous = None

    def score(self, token, logits):
        late, self.previous = logits if self.previous is None else self.previous, logits
        return super().score(token, late)


class RawLogits(Sequence):
    def score(self, token, logits):
        real = super().score(token, logits)
        return real and replace(real, logprob=float(logits[token]))


@pytest.mark.parametrize("sequence", [OneRowLate, RawLogits])
def test_logprobs_that_are_not_the_tokens_own(serve, audit, sequence):
    assert "sampling.logprobs" in failed(audit(serve(parts={"sequence": sequence}), "sampling"))


@pytest.mark.parametrize(
    ("edit", "words"), [(lambda rows: rows[1:], "spell"), (lambda rows: rows * 2, "logprobs")]
)
def test_logprobs_that_do_not_line_up(serve, plain_openai, audit, edit, words):
    def chunk(reply, body):
        for choice in reply["choices"]:
            if not body.get("stream") and choice.get("logprobs"):
                choice["logprobs"]["content"] = edit(choice["logprobs"]["content"])

    result = audit(plain_openai(serve(), chunk=chunk), "sampling")
    assert failed(result) == {"sampling.logprobs"}
    assert words in result.find("sampling.logprobs").summary


@pytest.mark.parametrize("real_every", [2, 1000])
def test_a_placeholder_that_lists_itself_is_no_logprob(serve, audit, real_every):
    class Certain(Sequence):
        def score(self, token, logits):
            real = super().score(token, logits)
            return Score(token, 0.0, 1, [token], [0.0]) if real and self.generated % real_every else real

    assert "sampling.logprobs" in failed(audit(serve(parts={"sequence": Certain}), "sampling"))


def test_penalties_skipped_for_ngram_drafts_are_seen_without_logit_bias(serve, audit):
    result = audit(serve("scripted", "ngram", parts={"decoder": BareDraftRows}), "sampling")
    assert status(result, "sampling.penalties") == "fail"


def test_a_pass_claims_only_what_was_exercised(serve, plain_openai, audit):
    def request(body):
        without("logprobs", "top_logprobs")(body)
        return 400 if "presence_penalty" in body or "min_p" in body else None

    result = audit(plain_openai(serve(), request=request), "sampling")
    claims = {f.check: f.summary.partition(", over ")[0] for f in result.findings if f.status == "pass"}
    assert claims["sampling.penalties"] == "frequency_penalty changes the text"
    assert claims["sampling.logit_bias"] == "logit_bias forces a token"
    assert claims["sampling.extra_filters"] == "top_k=1 gives the greedy text"
    assert claims["sampling.temperature"] == "a high temperature gives variety"


def test_one_slot_is_no_batch(serve, audit):
    summary = audit(serve(max_running=1), "sampling").find("sampling.tokens").summary
    assert "one slot" in summary and "batch" not in summary


def test_filters_earn_no_pass_where_variety_could_not_be_seen(serve, plain_openai, audit):
    def request(body):
        hot = body.get("temperature") == 1.5
        body["temperature"] = 0
        return 400 if hot else None

    result = audit(plain_openai(serve(), request=request), "sampling")
    assert {status(result, f"sampling.{name}") for name in ("temperature", "filters", "seed")} == {"skipped"}


def hidden_penalty(body):
    body["repetition_penalty"] = 5.0


def test_a_hidden_penalty_is_not_blamed_on_speculation_that_is_off(serve, plain_openai, audit):
    finding = audit(plain_openai(serve(), request=hidden_penalty), "sampling").find("sampling.logprobs")
    assert finding.status == "fail" and finding.cause.startswith(GUESS)
    assert "repetition penalty" in finding.cause and "specul" not in finding.cause.lower()


def test_only_the_baseline_s_own_failures_are_pre_existing(serve, plain_openai, tmp_path):
    def baseline_s(body):
        hidden_penalty(body)
        without("presence_penalty", "logit_bias")(body)

    def no_rivals(reply, body):
        for choice in reply["choices"]:
            for entry in (choice.get("logprobs") or {}).get("content") or ():
                entry["top_logprobs"] = []

    url = serve()
    baseline = plain_openai(url, request=baseline_s)
    candidate = plain_openai(url, request=without("frequency_penalty", "logit_bias"), chunk=no_rivals)
    result = compare(baseline, candidate, probes="sampling", out=tmp_path / "run", page=False)
    assert failed(result) == {"sampling.logprobs", "sampling.penalties"}
    assert result.find("sampling.logit_bias").figures["pre_existing"]
