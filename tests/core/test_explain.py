import subprocess
import sys
from pathlib import Path

import pytest

from assay.errors import InputError
from assay.report.explaining import Effect, areas, explain, explanations
from tests.checks import catalogue
from tests.docs.pages import blocks


def test_no_check_lacks_what_it_asks_how_or_its_cause():
    lacking = []
    for check in sorted(catalogue.declared() | catalogue.spelt_out()):
        try:
            one = explain(check)
        except InputError:
            lacking.append(check)
            continue
        has_cause = one.cause or one.effect is Effect.INFORMS
        if not (one.asks and areas()[one.area].method and has_cause):
            lacking.append(check)
    assert lacking == [], "Add these to src/assay/report/checks.toml."


def test_the_table_describes_no_check_that_is_gone():
    described = {f"{name}.{key}" for name, area in areas().items() for key in (*area.how, *area.cause)}
    assert described - {check.removesuffix("*") for check in explanations()} == set()


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (" Cache.Reuse", ["same answer warm as cold", "A, B, A, B, A", "Reused KV state is wrong"]),
        ("cache.salt", ["--require"]),
        ("distribution.sampling", ["20 to 1", "verifier", "distribution.md"]),
        ("speed.decode", ["never fails"]),
        ("tasks.score_mbpp", ["each suite"]),
        ("tasks.mbpp_seed_2", ["one seed's scores"]),
        ("log.http_500", ["HTTP 500"]),
        ("tools.served", ["refused for the feature"]),
        ("cache", ["cache.hits", "cache.salt"]),
    ],
)
def test_it_explains(assay, check, words):
    outcome = assay("explain", check)
    assert outcome.exit_code == 0
    assert [word for word in words if word not in " ".join(outcome.output.split())] == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("cache.resue", "cache.reuse"), ("json-object", "structured.json_object"), ("tols", "tools")],
)
def test_a_near_miss_suggests_the_id(assay, typed, meant):
    outcome = assay("explain", typed)
    assert outcome.exit_code == 2 and f"Did you mean {meant}" in outcome.output


def test_a_failure_points_to_a_command_that_works(assay, mock):
    printed = assay("check", mock(fault="empty").url, "--probes", "completion", "--out", "run").output
    words = printed.partition("What a check means: assay ")[2].splitlines()[0].split()
    assert "visible answer" in assay(*words).output
    assert f"assay {' '.join(words)}" in Path("run/report.html").read_text()


def test_the_checks_of_plug_ins_are_explained(tmp_path):
    probe, rule = blocks("docs/architecture.md", "python")[:2]
    (tmp_path / "limit_probe.py").write_text(probe)
    (tmp_path / "echo_rule.py").write_text(rule)
    (metadata := tmp_path / "extras-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[assay.probes]\nlimit = limit_probe:PROBE\n[assay.rules]\necho = echo_rule:echoes_its_prompt\n"
    )
    for check, words in (("limit.obeyed", "runs too late"), ("echo.prompt", "judges every reply")):
        command = [sys.executable, "-m", "assay", "explain", check]
        assert words in subprocess.check_output(command, cwd=tmp_path, text=True)
