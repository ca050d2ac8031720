"""A key that a launched server logs reaches none of a plan's files."""

import pytest

from tests.plans.support import outcomes, write_plan

KEY = "sk-first-0123456789"
SHORT_KEY = "hunter2"
VARIABLE_KEY = "sk-second-9876543210"
PLAN = f"probes: completion\nonly: prose-fact\nstop_timeout: 1\nenv: {{SERVER_KEY: {VARIABLE_KEY}}}\n"


@pytest.mark.parametrize("key", [KEY, SHORT_KEY])
def test_the_keys_of_a_cell_are_masked_whether_it_finishes_or_crashes(assay, tmp_path, key):
    arms = {"lives": ["blab", "--api-key", key], "dies": ["blab", f"--api-key={key}", "die=2"]}
    plan = write_plan(tmp_path, arms, PLAN)
    texts = {"terminal": assay("run", plan, "--out", "out").output}
    texts |= {name: assay("report", "out", "--format", name).output for name in ("markdown", "junit")}
    texts["dry run"] = assay("run", plan, "--dry-run").output
    out = tmp_path / "out"
    texts |= {str(path.relative_to(out)): path.read_text() for path in out.rglob("*") if path.is_file()}

    assert outcomes(out) == {"lives": "fail", "dies": "crashed"}
    logged = ("terminal", "junit", "matrix.json", "cells/lives/run/verdict.json", "cells/dies/server.log")
    assert [name for name in logged if "while serving" not in texts[name]] == []
    assert [name for name, text in texts.items() if key in text or VARIABLE_KEY in text] == []
