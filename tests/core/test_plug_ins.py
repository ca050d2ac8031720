"""Dialects and rules can come from other packages, and --dialect names a dialect."""

import pytest

from assay import AssayError, check, judge
from assay.client.dialects.registry import all_dialects
from assay.evidence.run import read_manifest
from assay.oracles.rulebook import all_rules
from assay.probes.framework import NoOptions, Probe
from assay.records import Ask
from tests.core.test_docs import blocks
from tests.formats.conftest import disguised, engine, proxy_of  # noqa: F401

RULE, ACME = blocks("docs/architecture.md", "python")[1:3]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(target, group="assay.dialects"):
        (tmp_path / "acme_dialect.py").write_text(ACME + RULE)
        (about := tmp_path / "acme-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: acme\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[{group}]\nacme = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)
        all_dialects.cache_clear()
        all_rules.cache_clear()

    yield install
    all_rules.cache_clear()
    all_dialects.cache_clear()


def test_another_packages_dialect_is_recognised_and_its_run_opens_without_it(installed, mock, tmp_path):
    installed("acme_dialect:Acme")
    server = mock(owned_by="acme")
    check(server.url, probes="completion", out=tmp_path / "run")
    assert all(body["sparkle"] == 0 for body in server.bodies)
    (tmp_path / "acme-1.dist-info" / "entry_points.txt").unlink()
    all_dialects.cache_clear()
    assert judge(tmp_path / "run").verdict == "pass"


def test_a_broken_dialect_is_named(installed, mock, tmp_path):
    installed("acme_dialect:Absent")
    with pytest.raises(AssayError, match="acme_dialect:Absent cannot be loaded"):
        check(mock().url, out=tmp_path / "run")


def test_the_flag_overrides_what_the_server_says(mock, assay, tmp_path):
    server = mock()
    assert (
        assay("check", server.url, "--probes", "completion", "--dialect", "vLLM", "--out", "run").exit_code
        == 0
    )
    assert read_manifest(tmp_path / "run").arms["candidate"].server.dialect == "vllm"
    assert server.bodies[-1]["return_token_ids"]
    unknown = assay("check", server.url, "--dialect", "vlm")
    assert unknown.exit_code == 2
    assert "llama.cpp" in unknown.output


def test_another_packages_rule_judges_any_probes_replies(installed, disguised, tmp_path):  # noqa: F811
    installed("acme_dialect:echoes_its_prompt", "assay.rules")
    ask = Ask(prompt="One, two,", echo=True, max_tokens=4, stream=False)
    probe = Probe(
        name="own", collect=lambda s: s.candidate.ask("a", ask), judge=lambda _: [], options=NoOptions
    )
    url = disguised(request=lambda body: body.update(echo=False))
    assert check(url, custom=[probe], out=tmp_path / "run").find("echo.prompt").status == "fail"
