"""Every trained drafter behind the real engine: exact text and distributions, whatever the batch."""

import json
from functools import cache

import pytest

from assay.engine.grammar.base import JsonGrammar, RegexGrammar
from assay.engine.models.base import Segment
from assay.engine.request import Request, Shape
from assay.engine.sampling import Sampling
from tests.drafters.tiny import METHODS, edited, engine_for
from tests.engine.exactness import misfit, sequence_probabilities
from tests.engine.toys import BYTES, EOS, generate

pytestmark = pytest.mark.slow

SETUPS = {
    **{method: (method, {}) for method in METHODS},
    "dflash2-greedy": ("dflash2", {"sampling": "greedy"}),
    "dflash2-shortlist": ("dflash2", {"shortlist": "on"}),
    "dflash2-tree": ("dflash2", {"tree": "10"}),
    "dflash-tree": ("dflash", {"tree": "10"}),
}
PROMPTS = [BYTES.encode(f"user: {text}{EOS}assistant:") for text in ("Hi", "Name a bird.", "Count to ten.")]
GREEDY = Sampling(temperature=0)
LIMIT = 3.7  # one in ten thousand


@pytest.fixture(params=SETUPS)
def start(request, target, drafters):
    method, options = SETUPS[request.param]
    return lambda **settings: engine_for(target, drafters[method], options, **{"draft_tokens": 3} | settings)


def test_greedy_text_equals_plain_decoding_with_and_without_a_grammar(start, target):
    def replies(engine):
        schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}
        shape = Shape(matcher=engine.prompter.backend.compile(JsonGrammar(schema)))
        free = [Request(prompt, 16, GREEDY) for prompt in PROMPTS]
        return generate(engine, *free, Request(PROMPTS[0], 300, GREEDY, shape=shape))

    plain, fast = replies(engine_for(target)), replies(start())
    assert [result.tokens for result in fast] == [result.tokens for result in plain]
    assert sum(result.accepted for result in fast) >= 10
    assert len(json.loads(fast[-1].output.content)) in (2, 3)


def test_neither_the_batch_nor_a_cache_hit_changes_a_single_round(start):
    requests = [
        Request(prompt, 16, Sampling(0.8, top_k=20), seed=seed) for seed, prompt in enumerate(PROMPTS)
    ]
    engine = start()
    together = generate(engine, *requests)
    for request, cold in zip(requests, together, strict=True):
        [warm] = generate(engine, request)
        assert warm.sequence.cached_tokens == len(request.prompt) - 1 > cold.sequence.cached_tokens
        assert (warm.tokens, warm.sequence.rounds) == (cold.tokens, cold.sequence.rounds)


def test_dense_and_compact_rejection_pick_the_same_tokens(start):
    requests = [Request(PROMPTS[0], 16, Sampling(t, top_k=20, top_p=0.95), seed=7) for t in (0.6, 1.0)]
    dense, compact = (generate(start(verification=kind), *requests) for kind in ("dense", "compact"))
    assert [result.tokens for result in dense] == [result.tokens for result in compact]


@pytest.mark.parametrize("method", METHODS)
def test_a_drafter_works_in_bf16_beside_an_fp8_cache(target, drafters, method):
    engine = engine_for(target, drafters[method], dtype="bfloat16", kv_cache_dtype="fp8")
    assert sum(result.accepted for result in generate(engine, *(Request(p, 12, GREEDY) for p in PROMPTS)))


@pytest.mark.parametrize("method", ["dflash2", "eagle3"])
def test_a_drafter_that_overflows_costs_no_request(target, drafters, tmp_path, caplog, method):
    folder = edited(
        drafters[method], tmp_path / "huge", lambda _, tensors: tensors["norm.weight"].fill_(3e38)
    )
    request = Request(PROMPTS[0], 6, GREEDY)
    assert (
        generate(engine_for(target, folder), request)[0].tokens
        == generate(engine_for(target), request)[0].tokens
    )
    assert ["overflows" in message for message in caplog.messages] == [True]


def measure(engine, temperature, grammar, samples):
    model, letters = engine.scheduler.decoder.model, BYTES.encode("abcd")

    @cache
    def logits(tokens):
        return model.forward([Segment(model.new_cache(), list(tokens), 1)])[0][0]

    matcher = engine.prompter.backend.compile(RegexGrammar("[a-d]{9}")) if grammar else None
    request = Request(PROMPTS[0], 4, Sampling(temperature, top_k=3, top_p=0.9), shape=Shape(matcher=matcher))
    allowed = letters if grammar else range(BYTES.size)
    expected = sequence_probabilities(
        lambda t: logits(tuple(t)), request, BYTES.eos_ids[0], lambda _: allowed
    )
    return misfit(engine, request, expected, samples)


@pytest.mark.slow
@pytest.mark.parametrize(("temperature", "grammar"), [(1.0, False), (0.6, True)])
def test_sampled_replies_follow_the_target(start, temperature, grammar):
    deviate, accepted = measure(start(), temperature, grammar, 192)
    assert deviate < LIMIT
    assert accepted > 20


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_that_measure_catches_a_lenient_verifier(target, drafters, method):
    engine = engine_for(target, drafters[method], {"sampling": "greedy"}, fault="spec-lenient")
    assert measure(engine, 1.0, False, 192)[0] > LIMIT
