import pytest

from assay.errors import InputError
from assay.evidence.serverlog import scan_lines, scan_log


def kinds(events):
    return {event.kind for event in events}


@pytest.mark.parametrize(
    ("name", "capacity"),
    [
        ("llama.cpp/log-plain.txt", 2048),
        ("llama.cpp/log-smollm3.txt", 2048),
        ("llama.cpp/log-spec-draft.txt", 2048),
        ("llama.cpp/log-spec-ngram.txt", 2048),
        ("transformers-serve/log.txt", None),
        ("vllm/log-spec-draft-reasoning.txt", 16768),
    ],
)
def test_healthy_logs_hold_no_fault(shared_data, name, capacity):
    scan = scan_log(shared_data / "transcripts" / name)
    assert scan.faults == []
    assert scan.kv_capacity_tokens == capacity


def test_refused_requests_are_no_fault_but_a_killed_worker_is(shared_data):
    log = shared_data / "transcripts/vllm/log-spec-ngram.txt"
    kill = log.read_bytes().index(b"(EngineCore pid=27027) ERROR")
    before = scan_log(log, end=kill)
    assert before.faults == []
    assert "request_error" in kinds(before.events)
    assert kinds(scan_log(log, start=kill).faults) == {"engine_error", "traceback"}


def test_a_real_crash(shared_data):
    scan = scan_log(shared_data / "transcripts/vllm/log-spec-synthetic-crash.txt")
    assert kinds(scan.faults) == {"engine_error", "traceback", "http_500"}
    assert any("Synthetic acceptance not supported" in text for e in scan.faults for text in e.examples)


def test_running_totals_give_an_exact_acceptance_length(shared_data):
    acceptance = scan_log(shared_data / "transcripts/llama.cpp/log-spec-draft-tools.txt").acceptance
    assert (acceptance.exact, acceptance.drafts, acceptance.accepted_tokens) == (True, 21, 67)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("ERROR [backend_xgrammar.py:158] Failed to advance FSM for request x", "grammar_error"),
        ("\x1b[31mjinja2.exceptions.UndefinedError: 'dict' has no attribute\x1b[0m", "template_error"),
        ('INFO: 127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 500 Internal Server Error', "http_500"),
        (
            "W common_speculative_init: no implementations specified for speculative decoding",
            "draft_disabled",
        ),
        ("[TP0] speculative_adaptive disabled: topk > 1", "draft_degraded"),
        (
            "Dynamic speculative decoding is not supported here. Disabling num_speculative_tokens_per_batch",
            "draft_degraded",
        ),
        ("W spec init: synthetic speculative acceptance is enabled for benchmarking", "draft_pinned"),
        ("[2026-01-01 00:00:00] DetokenizerManager hit an exception: boom", "engine_error"),
        ("Falling back to grammar_backend='none'", "grammar_error"),
        ("WARNING Async scheduling not supported with ngram-based speculative decoding", "slower_path"),
        ("Traceback (most recent call last):", "traceback"),
        ("jinja2.exceptions.TemplateError: Roles must alternate", "request_error"),
        (
            'got exception: {"error":{"code":500,"message":"Error: Jinja Exception: No system"}}',
            "request_error",
        ),
        ('got exception: {"error":{"code":500,"message":"Error: Unknown filter"}}', "http_500"),
    ],
)
def test_kinds(line, kind):
    assert kinds(scan_lines(["starting", line]).events) == {kind}


@pytest.mark.parametrize(
    "start",
    [
        "INFO Received request c-1: prompt:",
        "Receive OpenAI: obj={'content':",
        '{"timestamp": "0", "event": "request.received.openai", "obj":',
        '{"timestamp": "0", "event": "request.finished", "out":',
    ],
)
def test_a_logged_prompt_cannot_raise_an_alarm(start):
    assert not scan_lines([f"{start} 'Explain CUDA out of memory'"]).events


@pytest.mark.parametrize(("unified", "capacity"), [("true", 1024), ("false", 4096)])
def test_newer_llama_cpp_gives_all_its_slots_in_one_line(unified, capacity):
    line = f"I srv load_model: initializing, n_slots = 4, n_ctx_slot = 1024, kv_unified = '{unified}'"
    assert scan_lines([line]).kv_capacity_tokens == capacity


def test_errors_count_again_after_a_restart():
    lines = ["[shutdown] API server: shutdown triggered", "EngineDeadError", "non-default args: {}"]
    assert not scan_lines(lines).faults
    assert scan_lines([*lines, "EngineDeadError"]).faults[0].first_line == 4


def test_a_missing_log(tmp_path):
    with pytest.raises(InputError, match="Cannot read the server log"):
        scan_log(tmp_path / "absent.log")


@pytest.mark.parametrize(
    ("lines", "faults"),
    [
        (["0.02.080.678 E failed to parse grammar"], {"grammar_error"}),
        (["E srv  update_slots: Compute error. i = 0, n_batch = 2048, ret = -3"], {"engine_error"}),
        (
            ["Traceback (most recent call last):", "ValueError: This model's maximum context length is 8"],
            set(),
        ),
    ],
)
def test_a_dropped_grammar_and_a_failed_step_are_faults_and_a_long_prompt_is_not(lines, faults):
    assert kinds(scan_lines(lines).faults) == faults
