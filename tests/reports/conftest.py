import pytest

import assay as api
from tests.faults.conftest import serve  # noqa: F401

HOSTILE = (
    "<script>alert(1)</script><img src=x onerror=alert(2)> \x1b[2J\x1b]0;title\x07 ``` | @octocat #12 "
    "[link](http://127.0.0.1:1/) ]]> \x00\x0b\ufffe \u202e $(touch x)"
)


@pytest.fixture
def hostile_run(mock, tmp_path):
    """A failing comparison whose model name, replies and failure summary all hold markup."""
    line = HOSTILE[:38] + "\x1b[2J|@octocat```"
    baseline = mock(model=HOSTILE, thinking_tokens=5, say=lambda body: [HOSTILE], draft_tokens=3)
    candidate = mock(
        model=HOSTILE, thinking_tokens=5, say=lambda body: [HOSTILE, *[f"\n{line}"] * 14], draft_tokens=3
    )
    result = api.compare(
        baseline.url,
        candidate.url,
        probes="completion,acceptance",
        only="prose-fact",
        out=tmp_path / "run",
        waive=[f"completion.code={HOSTILE}"],
    )
    assert result.verdict == "fail" and "<script>" in result.find("completion.degenerate").summary
    return tmp_path / "run"
