"""A budget may end either probe at any request."""

import json
from pathlib import Path

import pytest

from assay.evidence.manifest import Cut
from assay.evidence.run import Run
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.framework import View
from assay.probes.framework.registry import all_probes, alpha_of

SAMPLING, GREEDY, DRAFT = "distribution.sampling", "distribution.greedy", "scripted-plain-draft"


def judged_at(result, kept, probe="distribution"):
    """The run's findings by check, had it been cut with only the exchanges that `kept(order)` returns."""
    with Run.open(result.run) as run:
        spans = run.exchanges._spans
        stored = map(json.loads, Path(result.run, "exchanges.jsonl").read_text().splitlines())
        order = [(one["arm"], one["key"]) for one in stored if one["probe"] == probe]
        keep = set(kept(order))
        for name, arm in run.manifest.arms.items():
            arm.cut[probe] = Cut.MINUTES
            spans[probe, name] = {
                key: span for key, span in spans[probe, name].items() if (name, key) in keep
            }
        found = all_probes()[probe]
        view = View(run, probe, found.read_options(run.manifest.settings), alpha_of(probe, [probe]))
        return {finding.check: finding for finding in found.judge(view)}


def before(key, arm="candidate"):
    return lambda order: order[: order.index((arm, key))]


@pytest.mark.slow
def test_a_healthy_pair_is_never_failed_or_inconclusive_and_says_how_little_was_tested(serve, audit):
    result = audit(serve(), serve(draft=DRAFT), distribution_tokens=400)
    for count in range(0, 90, 6):
        findings = judged_at(result, lambda order, count=count: order[:count])
        assert {finding.status for finding in findings.values()} <= {"pass", "skipped"}, count
    early = judged_at(result, before("calibration/0", "baseline"))
    assert early[SAMPLING].status == "skipped"
    assert early[GREEDY].status == "pass" and "only 60 greedy tokens" in early[GREEDY].summary
    late = judged_at(result, before("counters/after"))[SAMPLING]
    assert late.status == "pass" and f"only {late.figures['tokens']} tokens" in late.summary

    def draws(missing):
        kept = judged_at(result, lambda order: [one for one in order if one[1] != missing])
        return kept[SAMPLING].figures["drill_draws"]

    assert draws("drill/0000005") == 5  # Later ones may have finished first because of what they drew.


def test_a_fault_found_early_fails_once_the_baseline_is_seen_not_to_share_it(serve, audit):
    faulty = serve(draft=DRAFT, fault="spec-greedy-verify")
    compared = audit(serve(), faulty, distribution_tokens=1)
    assert judged_at(compared, before("counters/after"))[SAMPLING].status == "inconclusive"
    assert judged_at(compared, before("counters/after", "baseline"))[SAMPLING].status == "fail"


def test_greedy_misses_fail_only_once_the_noise_is_measured(serve, audit):
    result = audit(serve(draft=DRAFT, fault="spec-lenient-greedy"), distribution_tokens=1)
    assert judged_at(result, before("calibration/0"))[GREEDY].status == "skipped"
    assert judged_at(result, before("counters/after"))[GREEDY].status == "fail"


@pytest.mark.parametrize(
    ("key", "status"), [("segment/0000", "skipped"), ("repeat/0001", "skipped"), ("segment/0003", "pass")]
)
def test_perplexity_pairs_the_segments_that_both_arms_reached(serve, audit, tmp_path, key, status):
    (tmp_path / "text.txt").write_text("\n".join(PASSAGES * 2))
    small = {"data": tmp_path / "text.txt", "segments": 4, "segment_tokens": 32}
    result = audit(serve(), serve(), probes="perplexity", **small)
    finding = judged_at(result, before(key, "baseline"), "perplexity")["perplexity.paired"]
    assert finding.status == status
    assert status == "skipped" or "after 3 segments" in finding.summary
