from dataclasses import replace

import numpy as np
import pytest

from assay.engine.distribution import Distribution, Noise, Stream, best
from assay.engine.drafters.base import Draft, Drafter
from assay.engine.drafters.ngram import NgramDrafter
from assay.engine.drafters.small_model import ModelDrafter
from assay.engine.grammar.base import RegexGrammar
from assay.engine.request import Request, Shape
from assay.engine.sampling import Sampler, Sampling
from assay.engine.verifier import Slot, Verifier, synthetic_rates
from assay.errors import InputError
from tests.engine.exactness import misfit, sequence_probabilities
from tests.engine.toys import ToyModel, generate, make_engine, make_vocabulary, random_rule

LETTERS = make_vocabulary((), "abcd")
A, B, C, D, END = range(5)
LIMIT = 3.7  # one in ten thousand
PROMPT = LETTERS.encode("aabacadbbcbdccdda")  # holds every pair, so that the n-gram drafter always drafts


def target(tokens, rule=random_rule(3, 5, 0.7)):  # noqa: B008
    return rule(tokens) - [0, 0, 0, 0, 2]


class TreeDrafter(Drafter):
    method, depth = "tree", 2

    def propose(self, contexts):
        nodes = [2 if context.depth == 1 else 6 for context in contexts]
        return [Draft([C, D, B, A, A, C][:n], parents=[-1, -1, 0, 1, 1, 0][:n]) for n in nodes]


DRAFTERS = {
    "plain": lambda: None,
    "ngram": lambda: NgramDrafter(2),
    "model": lambda: ModelDrafter(ToyModel(random_rule(8, 5, 0.7), 5), "small", 5, 2),
    "tree": TreeDrafter,
}


def measure(drafter, temperature=1.0, grammar=False, samples=640, **options):
    engine = make_engine(target, DRAFTERS[drafter](), LETTERS, prefix_cache_tokens=0, **options)
    matcher = engine.prompter.backend.compile(RegexGrammar("(a?[bc])*a?")) if grammar else None
    request = Request(PROMPT, 4, Sampling(temperature, top_k=3, top_p=0.9), shape=Shape(matcher=matcher))

    def allowed(reply):
        return [B, C, END, *([] if reply[-1:] == (A,) else [A])] if grammar else range(5)

    return misfit(engine, request, sequence_probabilities(target, request, END, allowed), samples)


@pytest.mark.slow
@pytest.mark.parametrize("grammar", [False, True])
@pytest.mark.parametrize("temperature", [0.6, 1.0])
@pytest.mark.parametrize("verification", ["compact", pytest.param("dense", marks=pytest.mark.slow)])
@pytest.mark.parametrize("drafter", DRAFTERS)
def test_sequences_follow_the_target_but_not_under_a_lenient_verifier(
    drafter, verification, temperature, grammar
):
    deviate, accepted = measure(drafter, temperature, grammar, verification=verification)
    assert deviate < LIMIT
    if drafter != "plain":
        assert accepted > 100
        biased, _ = measure(
            drafter, temperature, grammar, 320, verification=verification, fault="spec-lenient"
        )
        assert biased > LIMIT


@pytest.mark.parametrize(
    ("fault", "drafter", "samples"),
    [
        ("top-p-ignored", "plain", 160),
        ("spec-greedy-verify", "ngram", 64),
        ("spec-redraw-from-target", "ngram", 640),
        ("top-k-ignored", "plain", 64),
        pytest.param("spec-lenient-mild", "ngram", 3200, marks=pytest.mark.slow),
        pytest.param("spec-biased-sampling", "model", 4000, marks=pytest.mark.slow),
    ],
)
def test_each_planted_fault_changes_the_distribution(fault, drafter, samples):
    assert measure(drafter, 0.6 if fault == "top-p-ignored" else 1.0, fault=fault, samples=samples)[0] > LIMIT


@pytest.mark.parametrize("drafter", ["ngram", "model", "tree"])
def test_greedy_text_is_plain_decodings_whatever_the_penalties(drafter):
    sampling = Sampling(
        0, frequency_penalty=0.3, presence_penalty=0.2, repetition_penalty=1.2, logit_bias={B: 0.4}
    )
    request = Request(PROMPT, 60, sampling, ignore_eos=True, logprobs=3)
    (plain,), (fast,) = (
        generate(make_engine(target, DRAFTERS[d](), LETTERS), request) for d in ("plain", drafter)
    )
    assert (fast.tokens, fast.scores) == (plain.tokens, plain.scores)
    assert fast.accepted > 5
    unpenalised = replace(request, sampling=Sampling(0))
    assert generate(make_engine(target, None, LETTERS), unpenalised)[0].tokens != plain.tokens


@pytest.mark.parametrize(("fault", "temperature"), [("temperature-hot", 1.1), ("temperature-cold", 0.9)])
def test_the_temperature_faults_sample_as_an_honest_engine_would_at_another(fault, temperature):
    def reply(asked, fault=None):
        request = Request(PROMPT, 200, Sampling(asked), ignore_eos=True)
        return generate(make_engine(target, None, LETTERS, fault=fault), request)[0].tokens

    assert reply(1.0, fault) == reply(temperature) != reply(1.0)


def test_a_lenient_greedy_verifier_departs_from_plain_decoding():
    request = Request(PROMPT, 30, Sampling(0), ignore_eos=True)
    engines = (make_engine(target, NgramDrafter(), LETTERS, fault=f) for f in (None, "spec-lenient-greedy"))
    honest, lenient = (generate(engine, request)[0].tokens for engine in engines)
    assert honest != lenient


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_a_seed_gives_one_reply_alone_batched_dense_or_preempted(drafter):
    requests = [
        Request(PROMPT[n:], 30, Sampling(0.8, 3, 0.9, 0.1), seed=n, ignore_eos=True) for n in range(6)
    ]

    def engine(**options):
        return make_engine(target, DRAFTERS[drafter](), LETTERS, **options)

    alone = [generate(engine(), request)[0].tokens for request in requests]
    tight = engine(kv_cache_gib=100 / 2**14, prefill_chunk=7)
    for other in (engine(), engine(verification="dense"), tight):
        assert [result.tokens for result in generate(other, *requests)] == alone
    assert tight.scheduler.totals.preemptions > 0
    assert len(set(map(tuple, alone))) == len(alone)


def test_ties_go_to_the_lower_id_and_masked_tokens_never_rank():
    logits = np.array([4, -np.inf, 4, 5, 4, -np.inf], np.float32)
    assert best(logits, 3).tolist() == [3, 0, 2]
    assert best(logits, 5).tolist() == best(logits, 99).tolist() == [3, 0, 2, 4]


def test_dense_and_compact_agree_on_logits_full_of_ties():
    rng = np.random.default_rng(0)
    for position in range(300):
        logits = rng.integers(0, 6, 200).astype(np.float32)
        sampling = Sampling(
            rng.choice([0.6, 1.0]), int(rng.integers(1, 250)), rng.uniform(0.05, 1), rng.choice([0, 0.2])
        )
        dense, compact = (Sampler(compact).distribution(logits, sampling) for compact in (False, True))
        np.testing.assert_allclose(compact.at(dense.ids), dense.probs, atol=1e-12)
        assert Noise(1).draw(dense, Stream.TARGET, position) == Noise(1).draw(
            compact, Stream.TARGET, position
        )


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(top_p=0.7), [0.625, 0.375, 0, 0]),
        (Sampling(min_p=0.5), [0.625, 0.375, 0, 0]),
        (Sampling(top_k=2, top_p=0.6), [1, 0, 0, 0]),
        (Sampling(temperature=0.5, top_k=2), [25 / 34, 9 / 34, 0, 0]),
    ],
)
def test_filters_by_hand(sampling, expected):
    found = Sampler().distribution(np.log([0.5, 0.3, 0.15, 0.05]), sampling)
    np.testing.assert_allclose(found.at(np.arange(4)), expected)


def test_penalties_by_hand():
    sampling = Sampling(
        presence_penalty=0.5, frequency_penalty=0.25, repetition_penalty=2, logit_bias={3: -7}
    )
    row = Sampler().adjust(np.array([2, -2, 4, 1], np.float32), sampling, [0, 1, 2, 2], 2, None)
    assert row.tolist() == [1, -4, 1, -6]


def test_an_illegal_sampled_draft_is_corrected_from_the_residual():
    p, q = (Distribution.of(np.array(ids), np.ones(2)) for ids in ([A, B], [A, D]))
    slots = [Slot(np.zeros(5), p, False, Noise(seed), 0, 0) for seed in range(50)]
    assert not any(Verifier().accepts(slot, D, q) for slot in slots)
    assert {Verifier().correct(slot, q) for slot in slots} == {B}


@pytest.mark.parametrize("drafter", ["ngram", "model"])
def test_synthetic_length_is_met_with_the_least_variance(drafter):
    inner = DRAFTERS[drafter]()
    inner.depth = 3
    engine = make_engine(target, inner, LETTERS, synthetic_acceptance_length=2.99)
    results = generate(engine, *(Request([A, END, B], 64, seed=seed) for seed in range(60)))
    lengths = [1 + accepted for result in results for _, accepted in result.sequence.rounds]
    assert np.mean(lengths) == pytest.approx(2.99, abs=0.02)
    assert set(lengths) == {2, 3}


def test_synthetic_rates():
    assert synthetic_rates(2.99, None, 3) == (1, 0.99, 0)
    for length, rates in [
        (4.5, None),
        (float("nan"), None),
        (None, (0.5, 0.6, 0)),
        (None, (1,)),
        (2, (1, 0, 0)),
    ]:
        with pytest.raises(InputError):
            synthetic_rates(length, rates, 3)
