"""The page of each auditing command, passing and failing, in real Chromium."""

import pytest

import assay
from tests.reports.browser import chromium_page

pytestmark = pytest.mark.e2e
COMMANDS = {
    "check": ("tool-value-altered", {"probes": "completion,tools"}),
    "compare": ("tool-value-altered", {"probes": "completion,tools"}),
    "soak": ("load-prefill-spills", {"requests": 120, "concurrency": (4, 12)}),
    "fuzz": ("min-tokens-ignored", {"fuzz_cases": 40}),
}


@pytest.mark.parametrize("verdict", ["Pass", "Fail"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_report_opens_with_its_verdict(serve, tmp_path, command, verdict):
    fault, settings = COMMANDS[command]
    baseline = [serve()] if command == "compare" else []
    candidate = serve(fault=fault if verdict == "Fail" else None)
    getattr(assay, command)(*baseline, candidate, out=tmp_path / "run", **settings)
    with chromium_page(width=1100) as page:
        errors = []
        for event in ("console", "pageerror"):
            page.on(event, errors.append)
        page.goto((tmp_path / "run/report.html").as_uri())
        assert page.inner_text("h1") == verdict and not errors
        assert page.evaluate("document.documentElement.scrollWidth") <= 1100
        assert (page.locator("svg").count() > 0) or command != "soak"
        page.screenshot(path=tmp_path / "report.png", full_page=True)  # for a person to look at
