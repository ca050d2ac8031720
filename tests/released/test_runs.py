"""Runs that the released code recorded open whole, give their old results, and can be used further."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

import assay as api
from tests.released.stored import CORRECTED, RECORDINGS, RELEASE, VERDICT, assert_same_results, read

RUNS = [name for name in RECORDINGS if name not in ("plan", "curve", "drafters")]
# Each way in which the release confirmed a suspicion: a recording, the keys that it sent, and what failed.
CONFIRMATIONS = {
    "fresh tries against controls": ("broken-code", r"~try\d", "completion.code"),
    "streamed against whole": ("no-token-ids", r"~control\d", "stream.text"),
    "fresh seeds on both arms": ("compare-degenerate", r"^confirm/", "completion.degenerate"),
    "warm against cold": ("fault-cache-hit-corrupt", r"/twin$", "cache.reuse"),
    "callers' markers": ("fault-cross-request-leak", r"^caller/2/", "cache.markers"),
    "repeated experiments": ("fault-sampling-param-ignored", r"penalt.*/2", "sampling.penalties"),
    "the search for a cliff": ("fault-long-context-corrupt", r"/at\d+/.*~try\d", "context.retrieval"),
}


def judged(run):
    return msgspec.to_builtins(api.judge(run))


def failed(result):
    return {finding["check"] for finding in result["findings"] if finding["status"] == "fail"}


def lines(path):
    return Path(path).read_text().split("\n")[:-1]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_old_results(name, unpack):
    unpack(name)
    today = judged("run")
    assert_same_results(name, read("run/verdict.json"), today)
    assert "run.intact" not in {finding["check"] for finding in today["findings"]}


def test_a_comparison_gives_its_old_results_under_other_gates(unpack):
    unpack("compare-healthy")
    assert_same_results("close", read("close.json"), msgspec.to_builtins(api.judge("run", expect="close")))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_renders(name, unpack):
    unpack(name)
    stored = read("run/verdict.json")
    failures = {check for check in failed(stored) if (name, check) not in CORRECTED}
    page, comment = api.render("run", "html"), api.render("run", "markdown")
    assert page.rstrip().endswith("</html>")
    assert [check for check in failures if check not in page or check not in comment.replace("\\", "")] == []
    cases = ElementTree.fromstring(api.render("run", "junit")).findall(".//testcase")
    assert len(cases) >= len(stored["findings"])
    assert sum(case.find("failure") is not None for case in cases) >= len(failures)


@pytest.mark.parametrize(("name", "keys", "check"), CONFIRMATIONS.values(), ids=CONFIRMATIONS)
def test_the_recordings_hold_every_kind_of_confirmation(name, keys, check, unpack):
    unpack(name)
    assert any(re.search(keys, json.loads(line)["key"]) for line in lines("run/exchanges.jsonl"))
    assert check in failed(read("run/verdict.json"))
    assert (name, check) not in CORRECTED


def test_each_correction_changes_a_stored_result_and_says_why(unpack):
    for (name, check), (status, reason) in CORRECTED.items():
        unpack(name)
        stored = read("run/verdict.json")
        statuses = {f["check"]: f["status"] for f in stored["findings"]} | {VERDICT: stored["verdict"]}
        assert statuses[check] != status and reason


def test_the_recordings_are_all_there_and_small():
    assert len(RECORDINGS) == 40
    assert sum(path.stat().st_size for path in RELEASE.glob("*.tar.xz")) < 2_000_000


def test_new_gates_can_be_kept_in_a_run(unpack, assay):
    unpack("fault-double-bos")
    assert assay("judge", "run", "--waive", "template.bos=known", "--save").exit_code == 0
    assert api.judge("run").find("template.bos").waived == "known"


def test_a_stored_request_is_replayed(unpack, assay, serve):
    unpack("compare-saved")
    [finding] = (f for f in read("run/verdict.json")["findings"] if f["check"] == "tools.values")
    outcome = assay("replay", "run", finding["exchanges"][0], "--url", serve())
    assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize(("fault", "failures"), [(None, set()), ("tool-value-altered", {"tools.values"})])
def test_a_run_is_the_baseline_of_a_live_server(fault, failures, unpack, serve):
    unpack("compare-saved")
    result = api.compare("baseline", serve(fault=fault), out="today", page=False)
    assert result.verdict == ("fail" if fault else "pass"), result.reason
    assert failures <= failed(msgspec.to_builtins(result))
    assert result.find("tools.values").figures["baseline_cases"] > 0


def test_an_unfinished_run_is_carried_on(unpack, serve, plain_openai):
    unpack("unfinished")
    url = plain_openai(serve(fault="tool-value-altered"))
    manifest = Path("run/run.json")
    manifest.write_text(re.sub(r"http://127\.0\.0\.1:\d+", url, manifest.read_text()))
    before = lines("run/exchanges.jsonl")

    result = api.check(url, probes="completion,stream,tools", out="run", resume=True, page=False)

    after = lines("run/exchanges.jsonl")
    assert after[: len(before)] == before
    assert {json.loads(line)["probe"] for line in after[len(before) :]} == {"stream", "tools"}
    assert result.find("run.complete") is None and result.find("stream.text").status == "pass"
    assert failed(read("resumed/verdict.json")) <= failed(msgspec.to_builtins(result))


def test_a_default_run_is_carried_on_with_the_probes_that_it_began_with(unpack, serve, plain_openai):
    unpack("unfinished")
    url, manifest = plain_openai(serve()), Path("run/run.json")
    stored = json.loads(re.sub(r"http://127\.0\.0\.1:\d+", url, manifest.read_text()))
    stored["settings"]["probes"] = []
    manifest.write_text(json.dumps(stored))
    result = api.check(url, out="run", resume=True, page=False)
    assert result.find("stream.text").status == "pass" and "fuzz" in result.not_covered


@pytest.mark.parametrize("words", [["run"], ["signed", "--key", "key.pub"]], ids=["unsigned", "signed"])
def test_a_seal_verifies_until_a_file_changes(words, unpack, assay):
    unpack("sealed")
    outcome = assay("verify", *words)
    assert outcome.exit_code == 0, outcome.output
    Path(words[0], "report.html").write_text("edited")
    assert assay("verify", *words).exit_code == 1
