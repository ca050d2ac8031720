"""An audit knows a canary by its replies, and asks it nothing that needs sense."""

import random

import pytest

import assay as api
from assay.canary.words import random_prompt
from assay.evidence.run import Run
from assay.probes.framework.registry import all_probes

WORDS = [f" {word}" for word in random_prompt(random.Random(0), 20).split()]
NEED_SENSE = ("tools", "reasoning")


def server_of(folder):
    with Run.open(folder) as run:
        return run.manifest.arms["candidate"].server


@pytest.mark.parametrize(
    ("model", "tokens", "is_canary"),
    [
        ("production-70b", WORDS, True),
        ("production-70b", [WORDS[0].strip()], True),
        ("canary", ["Paris", "."], False),
        ("canary", [*WORDS, " Paris"], False),
        ("canary", [" "], False),
    ],
)
def test_the_reply_decides_and_the_name_does_not(mock, tmp_path, model, tokens, is_canary):
    url = mock(model=model, say=lambda body: tokens).url
    result = api.check(url, out=tmp_path / "run", probes="completion", page=False)
    assert server_of(tmp_path / "run").canary is is_canary
    assert (result.find("run.canary") is not None) is is_canary


def test_probes_that_need_sense_send_nothing_and_every_report_says_why(assay, mock, tmp_path):
    others = ",".join(name for name in all_probes() if name not in ("completion", *NEED_SENSE))
    printed = assay("check", mock(say=lambda body: WORDS).url, "--skip", others, "--out", "run")
    result = api.judge(tmp_path / "run")
    assert printed.exit_code == 0 and result.verdict == "pass"
    with Run.open(tmp_path / "run") as run:
        for probe in NEED_SENSE:
            assert "this is a canary" in result.not_covered[probe]
            assert not run.exchanges.keys(probe, "candidate")
    for report in (printed.stdout, *(api.render(tmp_path / "run", form) for form in ("markdown", "html"))):
        assert "magnifies every difference" in report


@pytest.mark.parametrize("asked", ["completion,tools", "completion,tasks"])
def test_asking_a_canary_for_sense_does_not_pass(mock, tmp_path, asked):
    result = api.check(mock(say=lambda body: WORDS).url, out=tmp_path / "run", probes=asked, page=False)
    assert result.verdict == "inconclusive"


def test_a_gate_that_needs_sense_does_not_pass(mock, tmp_path):
    url = mock(say=lambda body: WORDS).url
    result = api.compare(url, mock(say=lambda body: WORDS).url, out=tmp_path, probes="tasks", margin=2)
    assert result.find("tasks.judged").status == "inconclusive"
