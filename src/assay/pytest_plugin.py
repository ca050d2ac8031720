"""Fixtures for a server's own test suite. pytest finds them wherever Assay is installed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

import assay

if TYPE_CHECKING:
    from assay.records import Result

Audit = Callable[..., "Result"]


@pytest.fixture
def assay_check(tmp_path_factory: pytest.TempPathFactory) -> Audit:
    """`assay_check(url, **settings)` audits a server, and fails the test unless the verdict is a pass."""
    return _must_pass(assay.check, tmp_path_factory)


@pytest.fixture
def assay_compare(tmp_path_factory: pytest.TempPathFactory) -> Audit:
    """`assay_compare(baseline, candidate, **settings)` fails the test unless the candidate is no worse."""
    return _must_pass(assay.compare, tmp_path_factory)


def _must_pass(audit: Audit, folders: pytest.TempPathFactory) -> Audit:
    def run(*servers: Any, **settings: Any) -> "Result":
        result = audit(*servers, **{"out": folders.mktemp("assay") / "run"} | settings)
        if result.verdict is not assay.Verdict.PASS:
            pytest.fail(_why(result), pytrace=False)
        return result

    return run


def _why(result: "Result") -> str:
    from assay.records import printable

    lines = [f"Assay's verdict is {result.verdict}: {result.reason}"]
    for finding in result.findings:
        if finding.status in (assay.Status.FAIL, assay.Status.INCONCLUSIVE):
            lines.append(f"{finding.status.upper()} {finding.check}: {finding.summary}")
            advice = {"expected": finding.expected, "cause": finding.cause, "reproduce": finding.reproduce}
            lines += [f"  {name}: {text}" for name, text in advice.items() if text]
            lines.append(f"  explain: assay explain {finding.check}")
    return "\n".join(map(printable, [*lines, f"The evidence is in {result.run}"]))
