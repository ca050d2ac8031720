"""A failure says how large its fault is, and the page draws that."""

from pathlib import Path

import numpy as np
import pytest

from assay.records import Finding, Status
from assay.report.effect import effect_plots
from assay.stats.bets import Lean
from assay.stats.effects import Tallies
from assay.stats.sampler import Sampler, normalised, support
from tests.distribution.test_probe import DRAFT, SAMPLING
from tests.distribution.test_statistics import listed, logits

TOKENS = 48


def tallied(temperature, replies, seed):
    """A server that is asked for temperature 1. Also gives the true share of unlikely tokens."""
    rng, tallies, chances = np.random.default_rng(seed), Tallies(0.0), []
    for _ in range(replies):
        values = logits(rng, TOKENS)
        scores = listed(values)
        tokens = (values / temperature + rng.gumbel(size=values.shape)).argmax(1)
        tallies.add_reply(scores, Sampler(), support(scores, Sampler(), 0.0), [0, *tokens.tolist()], None)
        asked, served = (normalised(np.exp(values / t)) for t in (1, temperature))
        due, true = ((probs * (asked < 0.05)).sum(1) for probs in (asked, served))
        chances += list(true[(due > 0.05) & (due < 0.95)])
    return tallies, np.mean(chances)


def test_the_interval_holds_the_true_share_of_a_cold_sampler_and_leaves_out_the_expected_one():
    tallies, true_share = tallied(0.6, 20, seed=0)
    effect = tallies.effect(Lean.TOP)
    assert "under 5%" in effect.what
    assert effect.low < true_share < effect.high < effect.expected


def test_picking_the_most_telling_count_finds_no_effect_in_an_honest_sampler():
    effects = [tallied(1.0, 3, seed)[0].effect(Lean.HOT) for seed in range(40)]
    assert sum(not effect.low <= effect.expected <= effect.high for effect in effects) <= 2


def test_a_lean_that_nothing_measured_has_no_effect():
    assert tallied(1.0, 1, seed=0)[0].effect(Lean.SIBLING) is None


@pytest.mark.parametrize(
    ("fault", "check", "what"),
    [
        ("spec-greedy-verify", SAMPLING, "the model's best token"),
        ("top-k-ignored", SAMPLING, "should remove"),
        ("spec-lenient-greedy", "distribution.greedy", "under the best"),
    ],
)
def test_a_failure_gives_its_size_and_the_page_draws_it(serve, audit, fault, check, what):
    tokens = 700 if check == SAMPLING else 100
    result = audit(serve(draft=DRAFT, fault=fault), page=True, distribution_tokens=tokens)
    finding = result.find(check)
    effect = finding.figures["effect"]
    assert what in effect["what"]
    assert effect["expected"] < effect["low"] <= effect["observed"] <= effect["high"]
    assert f"to {effect['high']:.0%})" in finding.summary
    assert f"observed {effect['observed']:.0%}" in (Path(result.run) / "report.html").read_text()


@pytest.mark.parametrize("effect", ["large", {"observed": 2, "low": 0, "high": 1, "expected": 0}, {}])
def test_a_plug_in_may_keep_something_else_under_that_name(effect):
    assert effect_plots(Finding("own.check", "candidate", Status.FAIL, "", {"effect": effect})) == []
