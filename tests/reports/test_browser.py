"""The page in real Chromium."""

import pytest

from tests.reports.browser import chromium_page

pytestmark = pytest.mark.e2e


def test_the_page_works_offline_by_keyboard_in_the_dark_and_when_narrow(hostile_run):
    address, events = (hostile_run / "report.html").as_uri(), []
    with chromium_page(width=360) as page:
        page.on("request", lambda request: events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto(address)
        assert page.inner_text("h1") == "Fail"

        first = page.locator("details.finding").first
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert first.get_attribute("open") is None

        page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        assert "<script>alert(1)</script>" in first.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light
    assert events == [address]
