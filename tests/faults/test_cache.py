"""Faults of the prefix cache that are not among the planted ones, and servers that must not be blamed."""

import itertools
import zlib

import numpy as np
import pytest

from assay import judge
from assay.engine.api.bodies import ApiError
from assay.engine.api.prompts import Prompter
from assay.engine.decoder import Decoder
from assay.engine.faults.state import overwrite
from assay.engine.prefix_cache import PrefixCache
from assay.engine.scheduler import Scheduler
from tests.faults.outcomes import failed, status


def test_a_healthy_cache_passes_and_is_judged_alike_offline(serve, audit):
    result = audit(serve("scripted", "ngram"), "cache")
    assert [f.status for f in result.findings if f.check.startswith("cache.")] == ["pass"] * 5
    assert result.find("cache.reuse").figures["largest_probability_gap"] == 0
    assert judge(result.run).findings == result.findings


def test_without_hits_nothing_passes(serve, audit):
    result = audit(serve(prefix_cache_tokens=0), "cache")
    assert {f.status for f in result.findings if f.check.startswith("cache.")} == {"skipped"}
    assert result.verdict == "inconclusive"


def test_an_ignored_salt_gates_only_when_required(serve, audit):
    class Unsalted(PrefixCache):
        def find(self, tokens, salt):
            return super().find(tokens, None)

        def store(self, tokens, salt, cuts, cache):
            super().store(tokens, None, cuts, cache)

    result = audit(serve(parts={"prefix_cache": Unsalted}), "cache")
    assert (result.verdict, status(result, "cache.salt")) == ("pass", "info")
    required = judge(result.run, require="cache.salt")
    assert failed(required) == {"cache.salt"}
    command = required.find("cache.salt").reproduce
    assert " --probes cache " in command and command.endswith("--require cache.salt")


def smudged(deviation):
    class Smudged(Decoder):
        def settle(self, sequence, draft, logits):
            if sequence.cached_tokens > 100:
                logits = logits + np.random.default_rng(0).normal(0, deviation, logits.shape)
            return super().settle(sequence, draft, logits)

    return {"decoder": Smudged}


def test_disturbed_state_shows_in_first_tokens(serve, audit):
    result = audit(serve(parts=smudged(6)), "cache")
    assert "cache.first_token" in failed(result)
    assert "speculation" not in result.find("cache.first_token").cause


def test_a_disturbance_no_larger_than_a_changed_word_earns_no_pass(serve, audit):
    assert status(audit(serve(parts=smudged(2)), "cache"), "cache.first_token") != "pass"


def test_state_that_is_wrong_only_when_resumed_in_mid_prompt(serve, audit):
    class BadResume(PrefixCache):
        def restore(self, tokens, salt):
            cache = super().restore(tokens, salt)
            if cache and 1000 < cache.length < len(tokens) - 1:
                overwrite(cache, 700, 1400, 0)
            return cache

    assert failed(audit(serve(parts={"prefix_cache": BadResume}), "cache")) == {"cache.reuse"}


@pytest.mark.parametrize("cache_tokens", [16384, 0])
def test_state_left_by_a_cancelled_request_is_a_leak(serve, audit, cache_tokens):
    class KeepsAborted(Scheduler):
        left = None

        def _retire(self, sequence):
            if sequence.request.max_tokens == 64:  # However soon the hang-up is noticed.
                self.left = sequence.cache
            super()._retire(sequence)

        def begin(self, sequence):
            cache, left, self.left = super().begin(sequence), self.left, None
            return left.copy(128) if left and left.length > 128 and len(sequence.tokens) > 130 else cache

    result = audit(serve(parts={"scheduler": KeepsAborted}, prefix_cache_tokens=cache_tokens), "cache")
    assert "cache.markers" in failed(result)
    assert ("prefix cache" in result.find("cache.markers").cause) == bool(cache_tokens)


class Noisy:
    """Rounding that depends on how a prompt was cut into chunks, far larger than any real kernel's."""

    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        return getattr(self.model, name)

    def forward(self, segments):
        outputs = self.model.forward(segments)
        for segment, logits in zip(segments, outputs, strict=True):
            noise = np.random.default_rng(zlib.crc32(str(segment.tokens).encode()))
            logits += noise.normal(0, 0.1, logits.shape)
        return outputs


def test_a_weak_model_with_noisy_kernels_is_not_blamed(serve, audit):
    result = audit(serve("scripted-weak", "ngram", parts={"model": Noisy}), "cache,sampling")
    assert not failed(result)
    assert result.find("cache.first_token").figures["largest_probability_gap"] > 0


def test_state_spoilt_after_a_cancellation_is_not_blamed_on_the_model(serve, audit):
    aborted = []

    class Forgetful(Scheduler):
        def submit(self, sequences):
            aborted.extend(
                one for one in sequences if "long story" in one.guide.vocabulary.decode(one.tokens)
            )
            super().submit(sequences)

        def begin(self, sequence):
            cache = super().begin(sequence)
            for start in range(20, cache.length - 40, 10) if aborted else ():
                overwrite(cache, start, start + 10, 10)
            return cache

    result = audit(serve(parts={"scheduler": Forgetful}), "cache")
    assert failed(result) == {"cache.markers", "cache.reuse"}  # The long prompts come after a cancellation.
    assert "when cold" in result.find("cache.markers").summary


def test_prompts_shorter_than_a_block_earn_no_pass(serve, audit):
    class LargeBlocks(PrefixCache):
        def find(self, tokens, salt):
            entry, shared = super().find(tokens, salt)
            return (entry, shared // 1024 * 1024) if shared >= 1024 else (None, 0)

    result = audit(serve(parts={"prefix_cache": LargeBlocks}), "cache")
    statuses = [status(result, f"cache.{name}") for name in ("reuse", "first_token", "markers")]
    assert statuses == ["pass", "skipped", "skipped"]


def test_markers_claim_no_cancellation_that_did_not_happen(serve, audit):
    class NoStories(Prompter):
        def chat(self, body):
            if "long story" in str(body.messages):
                raise ApiError("No stories.", "messages")
            return super().chat(body)

    finding = audit(serve(parts={"prompter": NoStories}), "cache").find("cache.markers")
    assert finding.status == "pass" and "cancellation" not in finding.summary


def test_replies_with_nothing_in_them_do_not_match(serve, plain_openai, audit):
    serials = itertools.count()

    def request(body):
        body["user"] = str(next(serials))  # or else the proxy replays its stored reply
        body.pop("logprobs", None)
        body.pop("top_logprobs", None)

    def swallow(part, body):
        if body["max_tokens"] == 1:
            part["content"] = ""

    result = audit(plain_openai(serve(), request=request, part=swallow), "cache")
    assert [status(result, f"cache.{name}") for name in ("reuse", "first_token")] == ["pass", "skipped"]


def test_one_lost_marker_is_tried_on_fresh_callers_and_let_go(serve, plain_openai, audit):
    serials, answered = itertools.count(), []

    def part(part, body):
        if "What is my ticket code" in str(body["messages"]):
            if body["messages"] not in answered[-1:]:
                answered.append(body["messages"])
            if len(answered) == 10 and part.get("content"):
                part["content"] = "x"

    url = plain_openai(serve(), request=lambda body: body.update(user=str(next(serials))), part=part)
    finding = audit(url, "cache").find("cache.markers")
    assert finding.status == "pass" and "did not repeat" in finding.summary
    assert finding.figures["cases"] > 24


def test_the_short_prompts_decide_a_check_within_a_small_budget(serve, audit):
    result = audit(serve(), "cache", token_budget=8000)
    assert [status(result, f"cache.{name}") for name in ("first_token", "reuse")] == ["pass", "skipped"]
