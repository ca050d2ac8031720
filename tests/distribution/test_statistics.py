import itertools
import math

import numpy as np
import pytest

from assay.stats import bets, learner, repeats, verifiers
from assay.stats.greedy import Shortfalls
from assay.stats.ledger import Ledger
from assay.stats.noise import Noise, divergences
from assay.stats.sampler import Sampler, Scores, nominal, normalised, support

VOCABULARY = 60
SAMPLERS = [Sampler(), Sampler(top_p=0.6), Sampler(1.4, top_k=4), Sampler(1, 16, 0.9), Sampler(0.7, top_k=3)]


def logits(rng, positions=48):
    return -np.sort(-rng.standard_normal((positions, VOCABULARY)) * rng.uniform(0.5, 4, (positions, 1)))


def listed(values):
    logprobs = values - np.logaddexp.reduce(values, 1, keepdims=True)
    order = np.argsort(-logprobs)[:, :20]
    return Scores(order, np.take_along_axis(logprobs, order, 1))


def exact(values, sampler, renormalise=True):
    """A plain sampler over the whole vocabulary, by outcome. The columns of `values` are in rank order."""
    probs = normalised(np.exp(values / sampler.temperature))
    kept = probs * (np.arange(VOCABULARY) < (sampler.top_k or VOCABULARY))
    mass = normalised(kept) if renormalise else probs
    kept = normalised(kept * (mass.cumsum(1) - mass < sampler.top_p))
    return np.column_stack([kept[:, :20], kept[:, 20:].sum(1)])


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
@pytest.mark.parametrize("renormalise", [True, False])
def test_no_bet_gains_on_an_honest_sampler_whichever_way_it_applies_top_p(sampler, renormalise):
    rng = np.random.default_rng(0)
    values, text = logits(rng), rng.integers(6, size=70).tolist()
    sibling = listed(values + rng.standard_normal(values.shape))
    gains = bets.table(listed(values), sampler, 0.08, text, sibling).gains
    assert gains.shape[1] == len(bets.leans(with_sibling=True))
    assert (gains * exact(values, sampler, renormalise)[:, None, :]).sum(2).max() <= 1e-9
    assert gains.min() >= -1 and gains.max() <= bets.MAX_PAYOFF


def test_a_near_tie_at_the_edge_of_top_k_is_neither_bet_on_nor_barred():
    allowed = support(listed(np.array([[3, 1.05, 1, *[-3] * 57]])), Sampler(top_k=2), 0.08)
    assert allowed.core[0, :4].tolist() == [1, 0, 0, 0]
    assert allowed.barred[0, :4].tolist() == [False, False, False, True]


def test_the_learner_bets_fairly_on_a_token_whatever_came_before():
    rng = np.random.default_rng(1)
    values, text = logits(rng, 12), rng.integers(4, size=32).tolist()
    scores, sampler = listed(values), Sampler(1.4, top_k=4)
    core = support(scores, sampler, 0.0).core
    features = learner.features(scores, core, text)
    last = [learner.Learner(0.0).gains(features, core, np.array([1] * 11 + [end]))[-1] for end in range(4)]
    assert max(last) > 0.05
    assert core[-1, :4] @ last == pytest.approx(0, abs=1e-9)
    changed = learner.features(scores, core, [*text[:-1], text[-1] + 1])
    assert np.array_equal(changed, features)


def test_the_formula_for_shared_gumbel_noise_matches_the_mechanism():
    p, q = np.array([0.45, 0.35, 0.15, 0.05]), np.array([0.35, 0.02, 0.13, 0.5])
    rng = np.random.default_rng(0)
    race = rng.standard_exponential((200_000, 4))
    draft, redraw = (q / race).argmax(1), (np.maximum(p - q, 0) / race).argmax(1)
    emitted = np.where(rng.random(len(race)) * q[draft] < p[draft], draft, redraw)
    assert verifiers.coupled(p, q) == pytest.approx(np.bincount(emitted) / len(race), abs=0.004)
    assert np.abs(verifiers.coupled(p, q) - p).max() > 0.02
    assert verifiers.lenient(p, q, 1) == pytest.approx(p)


def test_prompt_lookups_differ_in_which_match_they_follow():
    guesses = verifiers.ngram_guesses([1, 2, 7, 1, 2, 8, 1, 2, 0], positions=1)
    assert guesses[:2, 0].tolist() == [8, 7]
    assert verifiers.ngram_guesses([1, 2, 3], positions=1).max() == -2


def evidence_after(rng, tables, probs):
    ledger, peak = Ledger(1, 0.08, with_sibling=False), -math.inf
    for table, each in zip(tables, probs, strict=True):
        ledger.settle(0, table, (rng.random((len(each), 1)) > each.cumsum(1)[:, :20]).sum(1))
        peak = max(peak, ledger.log_evidence)
    return peak


def test_looking_after_every_reply_keeps_the_false_alarm_rate_and_finds_heat():
    rng = np.random.default_rng(2)
    replies = [logits(rng) for _ in range(20)]
    tables = [bets.table(listed(v), Sampler(), 0.08, rng.integers(6, size=60).tolist()) for v in replies]
    honest, hot = ([exact(values, Sampler(t)) for values in replies] for t in (1, 1.25))
    assert sum(evidence_after(rng, tables, honest) > math.log(20) for _ in range(100)) <= 5
    assert all(evidence_after(rng, tables, hot) > math.log(500) for _ in range(5))


def repeated(counts, noise):
    choice = repeats.RepeatedChoice(np.array([0.5, 0.3, 0.2, *[0] * 18]), noise)
    choice.settle(sum(counts), itertools.chain(*([rank] * count for rank, count in enumerate(counts))))
    return choice.log_evidence


def test_one_context_can_never_decide_and_a_shift_of_the_size_of_rounding_counts_for_nothing():
    assert 3.5 < repeated([3000, 100, 100], 0.08) <= -math.log(repeats.OUTLIERS)
    assert repeated([5200, 2900, 1900], 0.08) < 0
    assert repeated([5600, 2600, 1800], 0.02) > 2 > repeated([5600, 2600, 1800], 0.2)


def test_noise_and_divergence_recover_known_values():
    rng = np.random.default_rng(3)
    values = logits(rng, 500)
    noisy = values + rng.standard_normal(values.shape) * 0.2 / math.sqrt(2)
    assert Noise().including(listed(values), listed(noisy)).measured == pytest.approx(0.2, rel=0.1)
    p, q = normalised(np.exp(values)), normalised(np.exp(noisy))
    true = (p * np.log(p / q)).sum(1).mean()
    assert 0.75 * true < divergences(listed(values), listed(noisy)).mean() <= true
    assert nominal(listed(values), Sampler(1, 16, 0.9)) == pytest.approx(exact(values, Sampler(1, 16, 0.9)))


@pytest.mark.parametrize(("nats", "wrong"), [([0, 0.3, 0.6], False), ([0.6, 0.7], True), ([0, 4], True)])
def test_greedy_needs_two_tokens_outside_the_gap_or_one_far_outside(nats, wrong):
    assert Shortfalls(np.array(nats), 0.08).wrong is wrong
