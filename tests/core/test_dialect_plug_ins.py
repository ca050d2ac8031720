"""Dialects can come from other packages, and --dialect names one."""

import pytest

from assay import AssayError, check, judge
from assay.client.dialects.registry import all_dialects
from assay.evidence.run import read_manifest

ACME = """
from assay.client.dialects import Dialect

class Acme(Dialect):
    name = "acme"
    owners = ("acme",)
    neutral_sampling = {"sparkle": 0}
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(target):
        (tmp_path / "acme_dialect.py").write_text(ACME)
        (about := tmp_path / "acme-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: acme\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[assay.dialects]\nacme = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)
        all_dialects.cache_clear()

    yield install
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
