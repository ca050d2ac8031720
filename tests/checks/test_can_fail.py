"""The plug-in that asks every gating check for a failing case."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checks import catalogue
from tests.checks.can_fail import unproven

ROOT = Path(__file__).parents[2]
ONE_AUDIT = """
import assay

def test_an_empty_answer(mock, tmp_path):
    assay.check(mock(fault="empty").url, probes="completion", out=tmp_path / "run", page=False)
"""


def test_checks_are_found_under_a_name_in_a_table_and_built_by_hand():
    assert {"cache.reuse", "tools.choice", "protocol.wire"} <= catalogue.declared()
    assert {"speed.speedup", "distribution.sampling", "curve.pin"} <= catalogue.spelt_out()
    assert "run.json" not in catalogue.spelt_out()


@pytest.mark.parametrize(
    ("declared", "spelt_out", "heard", "lacking"),
    [
        ("a.x", "a.x", "a.x=fail", ""),
        ("a.x", "a.x", "a.x=info a.x=inconclusive", "a.x"),
        ("", "a.x", "a.x=info", ""),
        ("", "a.x", "", "a.x"),
        ("", "", "a.x=pass", "a.x"),
        ("", "a.x", "a.x=fail a.x_one=pass", "a.x_*"),
        ("", "a.x", "a.x=fail a.x_one=pass a.x_two=fail", ""),
        ("", "a.x_", "a.x_8=pass a.x_16=fail", ""),
        ("a.x_one a.x_two", "a.x", "a.x=fail a.x_two=fail", "a.x_one"),
    ],
)
def test_what_can_pass_must_be_seen_to_fail(declared, spelt_out, heard, lacking):
    pairs = {tuple(pair.split("=")) for pair in heard.split()}
    assert list(unproven(set(declared.split()), set(spelt_out.split()), pairs)) == lacking.split()


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_suite_that_fails_one_check_is_asked_for_the_others(workers, tmp_path):
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "test_one.py").write_text(ONE_AUDIT)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "-n", workers]
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "src")))
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 1 and "1 passed" in done.stdout, done.stdout + done.stderr
    assert "cache.reuse: no test makes it fail" in done.stdout
    assert "completion.answer:" not in done.stdout
