"""Model output stays text in every format."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from markdown_it import MarkdownIt

import assay as api
from assay.report.exchanges import mark
from assay.report.markdown import text
from tests.reports.conftest import HOSTILE

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\u202e\ufffe]")


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)

    def handle_data(self, data):
        self.text += data


def test_html(hostile_run):
    page = (hostile_run / "report.html").read_text()
    assert page == api.render(hostile_run, "html")
    tags = Tags(page)
    assert not tags.names & {"script", "img", "a"} and not CONTROL.search(page)
    assert "<script>alert(1)</script>" in tags.text and {"mark", "svg"} <= tags.names
    assert page.index("Why it fails") < page.index("Not covered<") < page.index("<svg")


def test_markdown(hostile_run):
    comment = api.render(hostile_run, "markdown")
    tags = Tags(MarkdownIt("commonmark").enable("table").render(comment))
    assert not tags.names & {"script", "img", "a"} and not CONTROL.search(comment)
    assert "<script>alert(1)</script>" in tags.text
    # A waiver's reason is in the command, where GitHub leaves a mention alone.
    assert "@octocat" not in re.sub(r"(`{4,})sh\n.*\n\1\n", "", comment)
    assert {"b", "br"} <= tags.names and "Not covered" in comment


def test_a_table_cell_holds_hostile_text_whole():
    rendered = MarkdownIt("commonmark").enable("table").render(f"|a|b|\n|-|-|\n|{text(HOSTILE)}|end|")
    assert rendered.count("<td>") == 2 and "<td>end</td>" in rendered and "<code>" not in rendered


def test_junit(assay, hostile_run, tmp_path):
    assert assay("report", hostile_run, "--format", "junit", "--output", "out/junit.xml").exit_code == 0
    root = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    failures = root.findall(".//failure")
    assert int(root.get("failures")) == len(failures) > 0
    assert int(root.get("tests")) == len(api.judge(hostile_run).findings)
    assert any("<script>" in failure.get("message") for failure in failures)


def test_junit_is_not_green_when_the_verdict_is_inconclusive(mock, tmp_path):
    assert api.check(mock().url, probes="acceptance", out=tmp_path / "run").verdict == "inconclusive"
    assert ElementTree.fromstring(api.render(tmp_path / "run", "junit")).get("errors") == "1"


def test_terminal_and_step_summary(assay, hostile_run, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    shown = assay("judge", hostile_run)
    assert shown.exit_code == 1 and "<script>" in shown.stdout and not CONTROL.search(shown.stdout)
    assert len(shown.stdout.splitlines()) <= 40
    assert "Assay: fail" in (tmp_path / "summary.md").read_text()
    assert not CONTROL.search(assay("replay", hostile_run, "completion-0001", "--offline").stdout)


def test_the_first_difference_is_marked():
    assert mark("the cat sat", "the cow sat")[:2] == ("the c", "at sat")
    assert mark("same", "same").difference == ""


def test_a_folder_that_is_no_run(assay, tmp_path):
    outcome = assay("report", tmp_path)
    assert outcome.exit_code == 2 and "is not a run" in outcome.stderr
