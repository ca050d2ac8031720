"""Speed figures from runs whose time stamps are rewritten to a known clock, so that nothing here is timed."""

import json
import random

import pytest
from scipy import stats

import assay as api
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


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 60])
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
