"""The command: its loads, its figures, its workers, and carrying on."""

import itertools
import json
import time

import psutil
import pytest

from assay import render
from assay.audit.loop import wait_for
from assay.probes.framework.session import Progress
from assay.records import Ask
from assay.scenarios import Scenario, Step
from assay.traffic.pressure import Load, Pressure


def levels(result):
    return result.find("load.figures").figures["levels"]


def test_each_load_has_its_figures_and_plots(assay, able, tmp_path):
    url = able(ttft_s=0.02, tpot_s=0.002).url
    done = assay("soak", url, "--requests", 90, "--concurrency", "2,16", "--out", "run", "--json")
    assert done.exit_code == 0
    found = next(one for one in json.loads(done.stdout)["findings"] if one["check"] == "load.figures")
    assert [(level["load"], level["requests"]) for level in found["figures"]["levels"]] == [(2, 10), (16, 80)]
    assert found["figures"]["levels"][0]["ttft_ms"]["p50"] >= 20
    page = (tmp_path / "run/report.html").read_text()
    assert "Throughput against load" in page and "TTFT over time" in page


def test_goodput_counts_only_replies_that_are_right_and_on_time(assay, able, soaked):
    result = soaked(able(ttft_s=0.01).url, requests=20, concurrency=4)
    assert levels(result)[0]["good_share"] == 1
    judged = json.loads(assay("judge", result.run, "--goodput", "ttft:5", "--json").stdout)
    found = next(one for one in judged["findings"] if one["check"] == "load.figures")
    assert found["figures"]["levels"][0]["good_share"] == 0


def test_an_open_loop_counts_from_when_a_request_was_due_and_owns_up_to_a_late_client(able, soaked):
    class Stalls(Progress):
        replies = itertools.count()

        def exchange(self):
            time.sleep(0.3 if next(self.replies) == 30 else 0)

    result = soaked(able().url, requests=60, rate=200, progress=Stalls())
    assert levels(result)[0]["ttft_ms"]["p99"] > 200
    assert "the client fell behind" in result.find("load.client").summary


@pytest.mark.parametrize("pressure", [Pressure(), Pressure(rate=20, burstiness=1e6)], ids=["trace", "rate"])
def test_a_request_is_written_before_it_is_due_and_never_leaves_early(pressure):
    moments = []

    def prepare(step):
        async def send(watch, due):
            moments.append((written, due, time.time()))

        written = time.time()
        return send

    sessions = ((at / 20, Scenario(steps=(Step(str(at), Ask.chat("")),))) for at in range(4))
    wait_for(Load(pressure, prepare).play(sessions))
    assert len(moments) == 4 and all(due <= left for _, due, left in moments)
    assert any(written < due for written, due, _ in moments)


def test_two_arms_get_the_same_traffic(able, soaked):
    arms = able(), able()
    result = soaked(*(arm.url for arm in arms), requests=40, concurrency=4)
    baseline, candidate = ({json.dumps(body["messages"]) for body in arm.bodies} for arm in arms)
    assert result.verdict == "pass" and len(baseline & candidate) > 30
    assert "At 4 in flight: goodput" in render(result.run, "markdown")


def test_an_interrupted_soak_carries_on(able, soaked, tmp_path):
    class Interrupts(Progress):
        replies = itertools.count()

        def exchange(self):
            if next(self.replies) == 150:
                raise OSError("interrupted")

    server, how = able(), {"requests": 200, "concurrency": 4, "out": tmp_path / "run"}
    with pytest.raises(OSError, match="interrupted"):
        soaked(server.url, progress=Interrupts(), **how)
    server.bodies.clear()
    result = soaked(server.url, resume=True, **how)
    assert (result.verdict, levels(result)[0]["requests"]) == ("pass", 200)
    assert len(server.bodies) < 140


def test_a_soak_by_the_clock_resumes_under_other_minutes(able, soaked, tmp_path):
    url, how = able(tpot_s=0.001).url, {"concurrency": 2, "out": tmp_path / "run"}
    soaked(url, minutes=0.01, **how)
    assert soaked(url, resume=True, **how).verdict == "pass"


def test_a_killed_worker_loses_only_its_requests_in_flight(able, soaked):
    class Kills(Progress):
        replies = itertools.count()

        def exchange(self):
            if next(self.replies) == 100:
                next(one for one in psutil.Process().children() if "load.worker" in one.cmdline()[-1]).kill()

    server = able(tpot_s=0.001)
    result = soaked(server.url, requests=240, concurrency=8, workers=2, progress=Kills())
    assert (result.verdict, levels(result)[0]["requests"]) == ("pass", 240)
    assert result.find("load.client").figures["deaths"] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--rate", 5, "--concurrency", 4], "Give one"),
        (["--burstiness", 2], "Add --rate"),
        (["--time-scale", 2], "Add --trace"),
        (["--goodput", "speed:5"], "ttft, tpot or e2el"),
        (["--trace", "absent.jsonl"], "absent.jsonl"),
        (["--probes", "tools"], "load probe alone"),
        (["--workers", 2, "--token-budget", 9000], "one worker"),
    ],
)
def test_bad_input_is_refused_before_the_first_request(assay, able, words, cause):
    server = able()
    done = assay("soak", server.url, *words)
    assert done.exit_code == 2 and cause in done.stderr and not server.bodies
