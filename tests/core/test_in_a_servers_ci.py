"""The GitHub Action and the pytest fixtures."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from assay.pytest_plugin import assay_check, assay_compare  # noqa: F401

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def run_the_audit_step(folder, **inputs):
    [step] = (step for step in ACTION["runs"]["steps"] if step.get("id") == "audit")
    given = {name: described.get("default") for name, described in ACTION["inputs"].items()} | inputs
    env = {name: given[value.split(".")[1].rstrip(" }")] for name, value in step["env"].items()}
    (folder / "assay").symlink_to(sys.prefix)
    env |= {"RUNNER_TEMP": str(folder), "GITHUB_OUTPUT": str(folder / "outputs")}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    return done.returncode, (folder / "outputs").read_text().strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "outcome"),
    [
        ("--probes completion", (1, "verdict=fail")),
        ("--probes completion\n--waive 'completion=known, and $(not run)'", (0, "verdict=pass")),
        ("--no-such-flag", (2, "verdict=error")),
    ],
)
def test_the_action_gives_the_verdict_and_its_exit_code(args, outcome, mock, tmp_path):
    assert run_the_audit_step(tmp_path, url=mock(fault="empty").url, args=args) == outcome


@pytest.mark.slow
def test_the_action_compares_with_a_baseline(mock, tmp_path):
    servers = {"baseline": mock().url, "url": mock(fault="empty").url}
    assert run_the_audit_step(tmp_path, **servers, args="--probes completion") == (1, "verdict=fail")
    assert '"baseline"' in (tmp_path / "assay-run" / "run.json").read_text()


@pytest.mark.e2e
@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_workflows_and_the_action_that_they_use():
    subprocess.run(["actionlint"], cwd=ROOT, check=True)


def test_the_fixture_passes_a_healthy_server(assay_check, mock):  # noqa: F811
    result = assay_check(mock().url, probes="completion", page=False)
    assert result.find("completion.answer").status == "pass"


def test_the_fixtures_fail_with_the_finding_and_its_reproducer(assay_check, assay_compare, mock):  # noqa: F811
    healthy, faulty = mock().url, mock(fault="empty").url
    for audit, servers in ((assay_check, [faulty]), (assay_compare, [healthy, faulty])):
        with pytest.raises(pytest.fail.Exception, match=r"(?s)FAIL completion\.answer.*assay replay"):
            audit(*servers, probes="completion", page=False)
