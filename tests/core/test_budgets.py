"""--minutes, --token-budget and --max-in-flight: a cap is never exceeded, and what fitted is judged."""

import copy

import pytest

from assay import Status, check, compare
from assay.audit.judging import judge_run
from assay.client.reply import parse
from assay.evidence.manifest import Cut
from assay.evidence.run import Run
from assay.probes.framework import Check, NoOptions, Observation, Probe, tally
from assay.probes.framework.registry import build_settings, chosen_probes
from assay.records import Ask
from tests.formats.conftest import engine  # noqa: F401

DEFAULT_PROBES = [probe.name for probe in chosen_probes(build_settings({}))]


def replies(folder):
    with Run.open(folder) as run:
        return [parse(run.exchanges.by_id(name)) for name in run.exchanges.ids()]


def asking(name, requests):
    async def collect(session):
        for number in range(requests):
            await session.candidate.ask(str(number), Ask.chat(name, max_tokens=20, seed=number))

    def judge(view):
        served = Check(f"{name}.served", "it is served", "")
        yield tally(view, served, lambda arm: [Observation(one.key, (one.id,)) for one in arm.replies()])

    return Probe(name=name, collect=collect, judge=judge, options=NoOptions)


def test_a_token_budget_is_shared_and_never_exceeded_and_a_resume_carries_on(mock, tmp_path):
    url, folder = mock().url, tmp_path / "run"
    probes = [asking("first", 100), asking("second", 100), asking("short", 2)]
    result = check(url, custom=probes, token_budget=3000, out=folder)
    assert 2000 < sum(reply.usage.total_tokens for reply in replies(folder)) <= 3000
    first, second = (result.find(f"{name}.served").figures["cases"] for name in ("first", "second"))
    assert abs(first - second) < 0.3 * first
    assert result.verdict == "pass"
    covered = result.find("run.budget").figures
    assert (covered["in_full"], covered["in_part"]) == (["short"], ["first", "second"])

    whole = check(url, custom=probes, out=folder, resume=True)
    assert whole.find("run.budget") is None
    assert whole.find("second.served").figures["cases"] == 100


def test_minutes_end_an_endless_audit_and_every_probe_has_had_a_turn(mock, tmp_path):
    probes = [asking(name, 10**9) for name in ("first", "second", "third")]
    result = check(mock(ttft_s=0.01).url, custom=probes, minutes=0.05, out=tmp_path / "run")
    assert result.verdict == "pass"
    assert result.find("run.budget").figures["in_part"] == ["first", "second", "third"]
    assert {reply.in_flight for reply in replies(tmp_path / "run")} == {0}


def test_an_area_that_got_no_reply_is_inconclusive(mock, tmp_path):
    server = mock(fault="stall", fault_when=lambda body: "stuck" in str(body["messages"]))
    result = check(
        server.url, custom=[asking("fine", 1), asking("stuck", 1)], minutes=0.04, out=tmp_path / "run"
    )
    assert result.verdict == "inconclusive"
    assert result.not_covered["stuck"] == "not decided before --minutes ran out"


def test_a_budget_too_small_for_the_pilot_is_inconclusive(mock, tmp_path):
    server = mock()
    result = check(server.url, token_budget=10, out=tmp_path / "run")
    assert result.verdict == "inconclusive"
    assert "--token-budget" in result.find("run.complete").summary
    assert not server.bodies


def test_a_gate_is_not_passed_on_part_of_its_probe(mock, tmp_path):
    given = {"probes": "speed", "min_speedup": 0.1, "input_tokens": 50, "output_tokens": 20, "repeats": 500}
    result = compare(mock().url, mock().url, token_budget=5000, out=tmp_path / "run", **given)
    assert result.find("run.budget").status is Status.INCONCLUSIVE


def test_max_in_flight_holds_for_every_probe(mock, tmp_path, assay):
    server = mock(ttft_s=0.01)
    check(server.url, probes="completion,structured", max_in_flight=2, out=tmp_path / "run")
    assert server.peak_in_flight == 2
    refused = assay("check", server.url, "--max-in-flight", 2, "--concurrency", 8)
    assert refused.exit_code == 2
    assert "--concurrency is over --max-in-flight" in refused.output


def test_a_log_shows_the_time_left(mock, assay):
    assert "left" in assay("check", mock().url, "--probes", "completion,stream").stderr


@pytest.mark.slow
@pytest.mark.parametrize("probe", DEFAULT_PROBES)
def test_a_probe_that_is_cut_anywhere_is_judged_and_blames_no_healthy_server(engine, tmp_path, probe):  # noqa: F811
    small = {"input_tokens": 100, "output_tokens": 16, "context_tokens": 1200, "distribution_tokens": 300}
    options = {name: value for name, value in small.items() if name in _options_of(probe)}
    check(engine(), probes=probe, out=tmp_path / "run", page=False, **options)
    with Run.open(tmp_path / "run") as run:
        run.manifest.arms["candidate"].cut[probe] = Cut.MINUTES
        spans, group = run.exchanges._spans, (probe, "candidate")
        whole = copy.copy(spans[group])
        for count in {*range(min(len(whole), 12)), *range(0, len(whole), len(whole) // 12 + 1)}:
            spans[group] = dict(list(whole.items())[:count])
            findings = judge_run(run).findings
            assert not [f for f in findings if f.status is Status.FAIL or f.check == f"{probe}.judged"], count


def _options_of(name):
    return next(p for p in chosen_probes(build_settings({})) if p.name == name).options.__struct_fields__
