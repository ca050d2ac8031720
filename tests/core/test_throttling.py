"""A throttled request was never served: it is sent again, and says nothing about what it carried."""

import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from assay import Status, check, compare, judge
from assay.client.throttling import advised_wait_s
from assay.evidence.run import Run
from tests.formats.conftest import engine  # noqa: F401
from tests.formats.proxy import Proxy
from tests.support.mock_server import serve_app


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("assay.client.throttling.FIRST_WAIT_S", 1e-5)


def refusal(status, **headers):
    return web.json_response({"error": {"message": "slow down"}}, status=status, headers=headers)


def is_greedy(body):
    return body.get("temperature") == 0 and body["max_tokens"] > 1  # not the pilot's


def times(count, answer, when=is_greedy):
    left = iter(range(count))
    return lambda body: answer() if when(body) and next(left, None) is not None else None


def stored(folder):
    with Run.open(folder) as run:
        return [run.exchanges.by_id(name) for name in run.exchanges.ids()]


def test_seven_429s_do_not_hide_a_fault(engine, tmp_path):  # noqa: F811
    throttle = times(7, lambda: 429, when=lambda body: "tools" in body)
    with serve_app(Proxy(engine(fault="tool-value-altered"), request=throttle).app()) as url:
        result = check(url, probes="tools", out=tmp_path / "run", page=False)
    assert result.find("tools.values").status is Status.FAIL
    assert result.find("run.throttled") is None


def test_a_request_waits_as_long_as_it_is_told_and_the_wait_is_not_its_time(mock, tmp_path):
    server = mock(turn_away=times(1, lambda: refusal(429, **{"retry-after-ms": "300"})))
    assert check(server.url, probes="completion", out=tmp_path / "run").verdict == "pass"
    [waited] = [exchange for exchange in stored(tmp_path / "run") if exchange.throttled_s]
    assert waited.http_status == 200
    assert waited.throttled_s >= 0.29


def test_a_rate_limit_in_a_stream_is_retried_too(mock, tmp_path):
    event = f"data: {json.dumps({'error': {'message': 'slow down', 'code': 429}})}\n\ndata: [DONE]\n\n"
    server = mock(turn_away=times(2, lambda: web.Response(text=event, content_type="text/event-stream")))
    assert check(server.url, probes="completion", out=tmp_path / "run").verdict == "pass"


@pytest.mark.parametrize("status", [429, 402])
def test_what_stays_unserved_is_inconclusive_and_is_sent_on_resuming(mock, tmp_path, status):
    server = mock(turn_away=lambda body: refusal(status) if is_greedy(body) else None)
    result = check(server.url, probes="completion", out=tmp_path / "run")
    assert (result.verdict, result.reason) == ("inconclusive", "run.throttled could not be decided")
    assert f"HTTP {status}" in result.find("run.throttled").summary
    assert result.find("completion.finished").status is Status.PASS
    assert sum(map(is_greedy, server.bodies)) == (10 if status == 429 else 1)

    server.behaviour.turn_away = lambda body: None
    resumed = check(server.url, probes="completion", out=tmp_path / "run", resume=True)
    assert resumed.verdict == judge(tmp_path / "run").verdict == "pass"
    assert resumed.find("completion.greedy")


def test_a_quota_that_lifts_tomorrow_is_not_waited_for(mock, tmp_path):
    server = mock(turn_away=lambda body: refusal(429, **{"Retry-After": "86400"}))
    result = check(server.url, probes="completion", out=tmp_path / "run")
    assert result.verdict == "inconclusive"
    assert "HTTP 429" in result.find("run.complete").summary
    assert len(server.bodies) == 1


@pytest.mark.parametrize("baseline_status", [429, 503])
def test_only_the_same_failure_is_pre_existing(mock, tmp_path, baseline_status):
    def failing(status):
        return mock(turn_away=lambda body: refusal(status) if "Python" in str(body["messages"]) else None).url

    result = compare(failing(baseline_status), failing(500), probes="completion", out=tmp_path / "other")
    assert result.find("completion.finished").status is Status.FAIL
    same = compare(failing(500), failing(500), probes="completion", out=tmp_path / "same")
    assert same.find("completion.finished").figures["pre_existing"]


def test_each_way_to_say_when_to_return():
    assert advised_wait_s({"retry-after": "7"}) == 7
    assert advised_wait_s({"retry-after": "7", "retry-after-ms": "1500"}) == 1.5
    for spelling in (str, str.lower):
        date = spelling(formatdate(time.time() + 1000, usegmt=True))
        assert 900 < advised_wait_s({"retry-after": date}) <= 1000
    assert [advised_wait_s({"retry-after": odd}) for odd in ("soon", "nan", "-3", "")] == [0] * 4
