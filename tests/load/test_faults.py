"""What goes wrong only under load is caught, and named by its circumstance."""

import contextlib
import itertools
import json
import shlex
import sys

import pytest
from aiohttp import web

from assay import render
from assay.audit.launch import PORT, launch
from assay.engine.faults.load import SEED_VARIABLE, Garbling, RareRace
from assay.probes.framework.session import Progress
from tests.faults.outcomes import failed, status
from tests.load.servers import MARKER, answer


def after(requests, then, before=answer):
    """For `say`: the mock changes its ways once it has had so many requests."""
    numbers = itertools.count()
    return lambda body: (then if next(numbers) >= requests else before)(body)


def test_the_short_load_of_an_audit_passes_64_in_flight_and_states_its_sample(serve, audit):
    result = audit(serve(), "load")
    assert result.verdict == "pass"
    assert result.find("load.figures").figures["levels"][-1]["peak_in_flight"] >= 64
    assert "rules out a rate of" in result.find("load.answers").summary


def test_a_cap_on_requests_in_flight_is_never_exceeded(able, audit):
    server = able(tpot_s=0.001)
    assert audit(server.url, "load", max_in_flight=3).verdict == "pass"
    assert server.peak_in_flight == 3


@pytest.mark.parametrize(
    ("fault", "seed", "in_common"),
    [
        ("load-crowded-start", "", "requests in flight"),
        pytest.param("load-prefill-spills", "", "beside a prefill", marks=pytest.mark.slow),
        *(
            pytest.param(fault, seed, "", marks=pytest.mark.slow)
            for fault in ("load-crowded-start", "load-prefill-spills")
            for seed in "123"
        ),
    ],
)
def test_a_fault_that_needs_load_fails_an_audit(serve, audit, monkeypatch, fault, seed, in_common):
    monkeypatch.setenv(SEED_VARIABLE, seed)
    found = audit(serve(fault=fault), "load").find("load.answers")
    assert found.status == "fail" and in_common in found.summary, found.summary


def test_one_wrong_reply_is_proof_where_rescoring_shows_it(serve, soaked):
    copies = itertools.count()

    class Once(RareRace):
        def begin(self, sequence):
            # Only a copy is sure to show it: a count may be cancelled, and a grammar mends a call.
            prompt = sequence.guide.vocabulary.decode(sequence.tokens)
            if "Repeat this line" in prompt.rpartition("user")[2] and next(copies) == 15:
                self.spoil(sequence, 1, 3)
            return super(RareRace, self).begin(sequence)

    result = soaked(serve(parts={"scheduler": Once, "decoder": Garbling}), requests=120, concurrency=16)
    found = result.find("load.answers")
    assert (found.status, found.figures["failed"]) == ("fail", 1)
    assert "token 2 of the reply" in found.summary


@pytest.mark.slow
def test_the_saved_traffic_shows_the_fault_again(assay, serve, audit):
    found = audit(serve(fault="load-prefill-spills"), "load").find("load.answers")
    assert assay(*shlex.split(found.reproduce)[1:]).exit_code == 1


def test_another_sessions_marker_is_a_leak(able, soaked):
    seen = []

    def say(body):
        seen.extend(MARKER.findall(json.dumps(body)))
        return answer(body) + ([seen[-40]] if len(seen) > 60 else [])

    assert status(soaked(able(say=say).url, requests=60, concurrency=4), "load.isolation") == "fail"


def test_damage_that_outlasts_the_load_fails(able, soaked):
    result = soaked(able(say=after(50, lambda body: ["nonsense"])).url, requests=60, concurrency=4)
    assert status(result, "load.recovered") == "fail" and result.verdict == "fail"


def test_a_hang_fails(able, soaked):
    def is_the_one(body):  # Some other requests are cancelled, and so cannot hang.
        is_a_copy = "Repeat this line" in body["messages"][-1]["content"]
        return is_a_copy and len(server.bodies) > 30 and next(numbers) == 0

    numbers, server = itertools.count(), able(fault="stall", fault_when=is_the_one)
    found = soaked(server.url, requests=60, concurrency=4, stall_timeout=0.3).find("load.survived")
    assert found.status == "fail" and "hung" in found.summary


def test_a_deadlock_that_outlasts_the_minutes_is_no_pass(able, soaked):
    server = able(fault="stall", fault_when=lambda body: len(server.bodies) > 45)
    result = soaked(server.url, minutes=0.03, concurrency=4)
    assert status(result, "load.survived") == result.verdict == "inconclusive"


def test_a_request_that_is_refused_only_under_load_fails(able, soaked):
    server = able(
        tpot_s=0.002, turn_away=lambda body: web.Response(status=400) if server._in_flight > 4 else None
    )
    found = soaked(server.url, requests=40, concurrency=8).find("load.answers")
    assert found.status == "fail" and "served alone was refused" in found.summary


def test_shedding_load_for_a_moment_afterwards_is_no_damage(able, soaked, monkeypatch):
    class Sheds(Progress):
        def probe(self, name, *counts):
            refusals.extend([web.Response(status=503), web.Response(status=503)] * ("examining" in name))

    monkeypatch.setattr("assay.probes.load.lone_requests._BETWEEN_TIMINGS_S", 0.01)
    refusals = []
    server = able(turn_away=lambda body: refusals.pop() if refusals else None)
    assert soaked(server.url, requests=20, concurrency=4, progress=Sheds()).verdict == "pass"


def test_your_own_replies_that_differ_unexplained_are_no_pass(mock, soaked, tmp_path):
    (prompts := tmp_path / "own.txt").write_text("Name a river.")
    server = mock(
        tpot_s=0.002, say=lambda body: ["garbage"] * 3 if server._in_flight > 2 else ["The", " Nile"]
    )
    found = soaked(server.url, prompts=str(prompts), requests=40, concurrency=8).find("load.answers")
    assert found.status == "inconclusive" and "no logprobs" in found.summary


def test_a_weakness_at_one_task_excuses_no_loss_at_another(able, soaked):
    def say(body):
        asked = body["messages"][-1]["content"]
        if "Repeat this line" in asked and len(server.bodies) > 30 and not spoilt:
            spoilt.append(body)
            return ["garbage"]
        return ["I cannot."] if "locker code?" in asked else answer(body)

    spoilt, server = [], able(say=say)
    assert status(soaked(server.url, requests=60, concurrency=4), "load.answers") == "inconclusive"


def test_a_crash_fails_and_keeps_its_figures(soaked, tmp_path):
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "tests.support.mock_server", "--port", PORT]
        url = stack.enter_context(launch(command, tmp_path / "mock.log")).url

        class Stops(Progress):
            replies = itertools.count()

            def exchange(self):
                if next(self.replies) == 50:
                    stack.close()

        result = soaked(url, requests=500, concurrency=4, progress=Stops())
    assert result.verdict == "fail" and "no longer be reached" in result.find("load.survived").summary
    assert result.find("load.figures")


def test_overload_is_a_figure_and_no_wrong_answer(able, soaked):
    server = able(
        tpot_s=0.002, turn_away=lambda body: web.Response(status=503) if server._in_flight > 5 else None
    )
    result = soaked(server.url, requests=100, concurrency=16)
    assert result.verdict == "pass" and result.find("load.figures").figures["levels"][0]["overloaded"] > 0
    assert "turned away" in render(result.run, "markdown")


def test_replicas_that_differ_are_named_as_the_cause(able, audit):
    templates = itertools.cycle(([], [{"role": "system", "content": "You are another replica."}]))

    def with_its_template(body):
        body["messages"] = next(templates) + body["messages"]

    result = audit(able(turn_away=with_its_template).url, "load")
    assert result.findings[0].check == "load.replicas" and result.findings[0].status == "fail"


def test_a_breach_in_replies_that_are_not_kept_is_counted(able, soaked):
    server = able(fault="no-finish", fault_when=lambda body: len(server.bodies) > 700)
    result = soaked(server.url, requests=760, concurrency=8)
    assert {"load.rules", "completion.finished"} <= failed(result)
    assert result.find("load.rules").figures["failed"] > 50


def test_your_own_requests_are_held_to_the_baseline_in_their_calls_too(serve, soaked, tmp_path):
    parameters = {"type": "object", "properties": {"code": {"enum": ["  007 "]}}, "required": ["code"]}
    tools = [{"type": "function", "function": {"name": "open", "parameters": parameters}}]
    message = {"role": "user", "content": 'Call open with exactly these arguments: {"code": "  007 "}'}
    (prompts := tmp_path / "own.jsonl").write_text(json.dumps({"messages": [message], "tools": tools}))
    baseline, how = serve(), {"prompts": str(prompts), "requests": 8, "concurrency": 4}
    assert soaked(baseline, serve(), **how).verdict == "pass"
    assert status(soaked(baseline, serve(fault="tool-value-altered"), **how), "load.agreement") == "fail"
