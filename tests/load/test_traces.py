"""Traces keep their timing, their lengths and their shared prefixes."""

import json

import pytest

from assay import AssayError
from assay.traffic.trace_files import read_trace

MOONCAKE = [
    {"timestamp": 1000, "input_length": 1100, "output_length": 12, "hash_ids": [0, 1, 2]},
    {"timestamp": 1400, "input_length": 1200, "output_length": 12, "hash_ids": [0, 1, 3]},
]


def saved(folder, rows, ending="\n", encoding="utf-8"):
    (path := folder / "trace.jsonl").write_text("".join(json.dumps(row) + ending for row in rows), encoding)
    return str(path)


def test_a_replay_has_the_traces_times_lengths_and_hits(serve, soaked, tmp_path):
    result = soaked(serve(), trace=saved(tmp_path, MOONCAKE))
    level, trace = result.find("load.figures").figures["levels"][0], result.find("load.trace").figures
    assert result.verdict == "pass" and "2 had their known answer" in result.find("load.answers").summary
    assert level["seconds"] > 0.4
    assert level["prompt_tokens_per_s"] * level["seconds"] == pytest.approx(2300, rel=0.03)
    assert trace["cache_hit_rate"] == pytest.approx(trace["hit_rate_allowed"], abs=0.03)
    assert trace["hit_rate_allowed"] == pytest.approx(1024 / 2300, abs=0.01)


def test_a_trace_that_exceeds_the_window_says_which_scale_fits(serve, soaked, tmp_path):
    result = soaked(serve(max_model_len=600), trace=saved(tmp_path, MOONCAKE), time_scale=0)
    assert "2 of the trace's 2 requests exceed" in result.find("load.trace").summary
    assert "--length-scale 0.4" in result.find("load.trace").summary


def test_a_trace_as_people_save_it_reads_the_same(tmp_path):
    clean = read_trace(saved(tmp_path, MOONCAKE))
    shouted = [{name.upper(): value for name, value in row.items()} for row in MOONCAKE]
    assert read_trace(saved(tmp_path, shouted, "\r\n\r\n", "utf-8-sig")) == clean


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "trace"),
        ([{"prompt": "Hi"}], "use --prompts"),
        ([MOONCAKE[0], {"input_length": -1, "output_length": 1}], "Row 2"),
        ([{"requests": [{"out": 3}]}], "no `in`"),
    ],
)
def test_what_is_no_trace_is_refused_with_its_row(tmp_path, rows, cause):
    with pytest.raises(AssayError, match=cause):
        read_trace(saved(tmp_path, rows))


@pytest.mark.parametrize("name", ["mooncake_conversation.jsonl", "weka", "mlperf_agentic_coding.jsonl"])
def test_each_public_format_replays_with_an_answer_in_every_turn(serve, soaked, shared_data, name):
    trace = str(shared_data / "traces" / name)
    result = soaked(serve(), trace=trace, requests=12, concurrency=2, time_scale=0, length_scale=0.02)
    assert result.verdict == "pass" and "12 had their known answer" in result.find("load.answers").summary
