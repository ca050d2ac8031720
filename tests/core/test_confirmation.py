"""The one sequential test: its false alarms, worked out exactly, and what it needs to convict."""

from itertools import product

import pytest

from assay import Status, check
from assay.evidence.run import Run
from assay.oracles.confirmation import Decision, Trial, decide
from assay.probes.framework import Check, NoOptions, Probe, controlled, send_controlled, tally
from assay.records import Ask

SUSPECT = Trial(wrong=True)


def chance_of_conviction(outcomes, alpha, patience):
    """Follows every path. Paths with as many of each outcome have the same future, so one stands for all."""
    convicted, paths = 0.0, {(): (1.0, [SUSPECT])}
    while paths:
        longer = {}
        for (chance, trials), (trial, odds) in product(paths.values(), outcomes.items()):
            decided = decide([*trials, trial], alpha, patience)
            convicted += chance * odds * (decided is Decision.CONFIRMED)
            if decided is Decision.PENDING:
                key = tuple(sorted([*trials[1:], trial]))
                longer[key] = (longer.get(key, (0,))[0] + chance * odds, [*trials, trial])
        paths = longer
    return convicted


def paired(suspect_rate, control_rate):
    def odds(rate, happens):
        return rate if happens else 1 - rate

    pairs = product((True, False), repeat=2)
    return {Trial(a, b): odds(suspect_rate, a) * odds(control_rate, b) for a, b in pairs}


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.05, 1e-4])
@pytest.mark.parametrize("rate", [0.05, 0.3, 0.5, 0.9])
def test_a_healthy_server_is_convicted_at_most_alpha_of_the_time(alpha, rate):
    assert chance_of_conviction(paired(rate, rate), alpha, 24) <= alpha
    bounded = {Trial(True, slip_chance=rate): rate, Trial(False, slip_chance=rate): 1 - rate}
    assert chance_of_conviction(bounded, alpha, 24) <= alpha


def test_a_fault_is_convicted_even_if_it_does_not_always_show():
    assert decide([SUSPECT] * 9, 5e-5) is Decision.CONFIRMED
    assert decide([SUSPECT] * 8, 5e-5) is Decision.PENDING
    assert chance_of_conviction(paired(0.8, 0), 5e-5, 3) > 0.98


def test_a_slip_is_let_go_and_a_weak_model_is_not_blamed():
    assert decide([SUSPECT, *[Trial(False)] * 3], 1e-4) is Decision.NOT_REPEATED
    assert decide([SUSPECT, Trial(True, control_wrong=True)], 1e-4) is Decision.CONTROL_FAILS


def test_all_suspects_of_a_probe_share_its_part_of_the_budget(mock, tmp_path):
    def wrong(reply):
        return "it says no" if "no" in reply.answer else None

    async def collect(session):
        def ask(stream):
            return lambda seed: session.candidate.request(Ask.chat("Well?", stream=stream, seed=seed))

        for key in "abcde":
            await send_controlled(session.candidate, key, ask(True), ask(False), wrong)

    def judge(view):
        agrees = Check("own.agrees", "it agrees", "")
        yield tally(view, agrees, lambda arm: [controlled(arm, key, wrong) for key in "abcde"])

    server = mock(say=lambda body: ["no"] if body["stream"] else ["yes"])
    probe = Probe(name="own", collect=collect, judge=judge, options=NoOptions)
    found = check(server.url, custom=[probe], out=tmp_path / "run").find("own.agrees")
    assert (found.status, found.figures["failed"]) == (Status.FAIL, 5)
    with Run.open(tmp_path / "run") as run:
        drawn = [run.notes.get("own", "candidate", key).value for key in run.notes.keys("own", "candidate")]
    assert len(drawn) == 5
    assert sum(drawn) < 0.01 / 2
