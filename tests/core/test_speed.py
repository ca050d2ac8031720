"""Speed figures from runs whose time stamps are rewritten to a known clock, so that nothing here is timed."""

import json
import random

import pytest
from scipy import stats

import assay as api
from assay.probes.framework.causes import GUESS
from assay.probes.speed.speedup import _gate
from assay.stats.intervals import geometric_mean, t_quantile

SMALL = {"repeats": 3, "page": False, "probes": "speed", "input_tokens": 64, "output_tokens": 30}


def rewrite(path, change):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows:
        change(row)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def on_clock(folder, tpot_s, chunk_tokens=1, jitter=0.0, client_cpu_s=0.0):
    """Each event arrives in a read of its own, 50 ms after the request and then at `tpot_s[arm]` a token."""
    noise = random.Random(0)

    def stamp(exchange):
        step = tpot_s[exchange["arm"]] * chunk_tokens * (1 + noise.gauss(0, jitter))
        events = exchange["raw"].encode().split(b"\n\n")[:-1]
        exchange["arrived_bytes"] = [sum(len(e) + 2 for e in events[: n + 1]) for n in range(len(events))]
        exchange["arrived_us"] = [round((0.05 + n * step) * 1e6) for n in range(len(events))]

    def calm(note):
        note["value"] |= {
            "wall_s": 0.05 + 30 * tpot_s[note["arm"]],
            "client_cpu_s": client_cpu_s,
            "client_lag_s": 0,
        }

    rewrite(folder / "exchanges.jsonl", stamp)
    rewrite(folder / "notes.jsonl", calm)


@pytest.mark.parametrize(("chunk_tokens", "running_usage"), [(1, True), (1, False), (3, True)])
def test_tpot_subtracts_the_first_chunk(mock, tmp_path, chunk_tokens, running_usage):
    api.check(mock(chunk_tokens=chunk_tokens, running_usage=running_usage).url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"candidate": 0.01}, chunk_tokens)
    result = api.judge(tmp_path)
    assert result.find("speed.decode").figures["tpot_ms"] == pytest.approx(10, rel=1e-3)
    assert result.find("speed.decode").figures["first_chunk_known"]
    assert result.find("speed.prefill").figures["ttft_ms"] == pytest.approx(50 + 10 * chunk_tokens)


def test_it_says_when_the_first_chunk_is_unknown(mock, tmp_path):
    api.check(mock(chunk_tokens=3, running_usage=False).url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"candidate": 0.01}, 3)
    assert "token count is unknown" in api.judge(tmp_path).find("speed.decode").summary


@pytest.mark.parametrize(
    ("ratio", "min_speedup", "status"),
    [
        (1.0, None, "pass"),
        (0.8, None, "fail"),
        (1.04, 1.02, "pass"),
        (1.04, 1.1, "fail"),
        (1.04, 1.04, "inconclusive"),
    ],
)
def test_the_speed_up_gates(mock, tmp_path, ratio, min_speedup, status):
    api.compare(mock().url, mock().url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"baseline": 0.01, "candidate": 0.01 / ratio}, jitter=0.005)
    finding = api.judge(tmp_path, min_speedup=min_speedup).find("speed.speedup")
    assert finding.status == status
    assert finding.figures["low"] < ratio < finding.figures["high"] < ratio * 1.02


def test_a_slow_candidate_s_command_asks_as_the_run_did(mock, tmp_path):
    api.compare(mock().url, mock().url, out=tmp_path, model="mock-model", temperature=0.5, **SMALL)
    on_clock(tmp_path, {"baseline": 0.01, "candidate": 0.02}, jitter=0.005)
    command = api.judge(tmp_path).find("speed.speedup").reproduce
    for flag in ("--probes speed", "--model mock-model", "--temperature 0.5", "--input-tokens 64"):
        assert flag in command


def test_a_loss_beyond_the_allowance_for_drift_never_passes():
    loss = geometric_mean([[0.82, 0.84, 0.86, 0.88, 0.90, 0.92]])
    assert 0.9 < loss.interval()[1] < 1
    assert _gate(loss, None, None, floor=0.9, alpha=0.001)[0] == "inconclusive"


def test_a_saturated_client_withholds_the_figure(mock, tmp_path):
    api.check(mock().url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"candidate": 0.01}, client_cpu_s=0.35)
    figures = api.judge(tmp_path).find("speed.decode").figures
    assert figures["tokens_per_s"] is None and "saturated" in figures["not_measured"]


@pytest.mark.parametrize("fault", ["degenerate", "error-event", "empty"])
def test_invalid_replies_have_no_speed(mock, tmp_path, fault):
    result = api.check(mock(fault=fault).url, out=tmp_path, **SMALL | {"output_tokens": 64})
    assert result.verdict != "pass" and result.find("speed.decode").figures["tokens_per_s"] is None


def test_arms_alternate_on_cold_prompts_of_the_set_length(mock, tmp_path):
    arms = mock(), mock()
    api.compare(arms[0].url, arms[1].url, out=tmp_path, **SMALL | {"input_tokens": 500})
    rows = [json.loads(line) for line in (tmp_path / "exchanges.jsonl").read_text().splitlines()]
    rounds = [row for row in rows if row["key"].startswith("round/")]
    assert "".join(row["arm"][0] for row in rounds[:4]) == "bccb"
    prompts = [row["request"]["body"]["messages"][0]["content"] for row in rounds]
    assert len({prompt[:10] for prompt in prompts}) == len(prompts)
    assert all(len(json.dumps(prompt)) / 4 == pytest.approx(500, rel=0.1) for prompt in prompts)


@pytest.mark.slow
def test_there_is_no_hidden_connection_limit(mock, tmp_path):
    server = mock(ttft_s=2.0)
    api.check(server.url, out=tmp_path, concurrency=150, workloads="prose", **SMALL | {"repeats": 1})
    assert server.peak_in_flight == 150


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 60, 500, 501, 100_000])
def test_t_quantiles_match_scipy(degrees):
    for confidence in (0.95, 0.9995):
        assert t_quantile(confidence, degrees) == pytest.approx(stats.t.ppf((1 + confidence) / 2, degrees))


def test_the_interval_covers_at_its_stated_rate():
    noise = random.Random(1)
    covered = 0
    for _ in range(2000):
        low, high = geometric_mean(
            [[m * noise.lognormvariate(0, 0.1) for _ in range(3)] for m in (0.5, 2)]
        ).interval()
        covered += low < 1 < high
    assert 0.935 < covered / 2000 < 0.965


def with_reasoning_tokens(folder, count, arm="candidate"):
    """Adds tokens that were never streamed to each reply's final usage."""

    def inflate(exchange):
        if exchange["arm"] != arm or not exchange["key"].startswith("round/"):
            return
        *events, last, done, end = exchange["raw"].split("\n\n")
        chunk = json.loads(last.removeprefix("data: "))
        chunk["usage"]["completion_tokens"] += count
        chunk["usage"]["total_tokens"] += count
        chunk["usage"]["completion_tokens_details"] = {"reasoning_tokens": count}
        exchange["raw"] = "\n\n".join([*events, f"data: {json.dumps(chunk)}", done, end])

    rewrite(folder / "exchanges.jsonl", inflate)


@pytest.mark.parametrize("running_usage", [True, False])
def test_hidden_reasoning_is_no_speed_up(mock, tmp_path, running_usage):
    api.compare(*(mock(running_usage=running_usage).url for _ in range(2)), out=tmp_path, **SMALL)
    with_reasoning_tokens(tmp_path, 90)
    on_clock(tmp_path, {"baseline": 0.01, "candidate": 0.01}, jitter=0.005)
    result = api.judge(tmp_path, min_speedup=2)
    assert result.find("speed.speedup").status == "fail"
    assert result.find("speed.speedup").figures["speedup"] == pytest.approx(1, abs=0.02)
    assert "hidden reasoning" in result.find("speed.prefill").figures["not_measured"]


def test_summarised_reasoning_has_no_decode_speed(mock, tmp_path):
    api.check(mock(thinking_tokens=6).url, out=tmp_path, **SMALL)
    with_reasoning_tokens(tmp_path, 90)
    on_clock(tmp_path, {"candidate": 0.01})
    assert "only part of the reasoning" in api.judge(tmp_path).find("speed.decode").figures["not_measured"]


def throttle(folder, name, wait_s=30.0):
    """The first request of one round waited after a 429, and the round with it."""

    def wait(exchange):
        if exchange["key"] == f"{name}/0/0":
            exchange["throttled_s"] = wait_s

    def lengthen(note):
        if note["key"] == name:
            note["value"]["wall_s"] += wait_s

    rewrite(folder / "exchanges.jsonl", wait)
    rewrite(folder / "notes.jsonl", lengthen)


def test_a_wait_after_a_429_is_never_timed(mock, tmp_path):
    api.check(mock().url, out=tmp_path, concurrency="1,2", **SMALL)
    on_clock(tmp_path, {"candidate": 0.01})
    throttle(tmp_path, "round/1/prose/0")
    throttle(tmp_path, "round/2/prose/0")
    findings = api.judge(tmp_path).findings
    alone, together = (finding for finding in findings if finding.check == "speed.throughput")
    assert alone.figures["tokens_per_s"] == pytest.approx(30 / 0.35)
    assert "1 as throttled" in alone.summary
    assert together.figures["tokens_per_s"] is None and "throttled" in together.summary


def test_a_slow_candidate_that_does_not_speculate_is_not_told_of_drafts(mock, tmp_path):
    api.compare(mock().url, mock().url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"baseline": 0.01, "candidate": 0.02}, jitter=0.005)
    cause = api.judge(tmp_path).find("speed.speedup").cause
    assert cause.startswith(GUESS) and "draft" not in cause


def test_capacity_is_no_more_than_the_server_s_slots(mock, tmp_path):
    api.check(mock().url, out=tmp_path, **SMALL)
    on_clock(tmp_path, {"candidate": 0.01})
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["arms"]["candidate"]["server"] |= {"kv_capacity_tokens": 4096, "slots": 1}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    finding = api.judge(tmp_path).find("speed.capacity")
    assert finding.figures["max_concurrency"] == 1 and "at most 1 at once" in finding.summary
