"""What the adapters send to, and read from, server versions that no transcript covers."""

import json

import pytest

from assay.client.dialects import dialect_named
from assay.client.reply import parse
from assay.client.secrets import HIDDEN, public_value
from assay.client.speculation import of_reply
from assay.records import Exchange, Request

SGLANG = dialect_named("sglang")


@pytest.mark.parametrize(("info", "window"), [({"max_req_input_len": 4086}, 4086), ({}, 4096), (None, 4096)])
def test_sglang_s_window_is_what_it_will_admit(info, window):
    assert SGLANG.context_tokens({"max_model_len": 4096}, {"/server_info": info}) == window


def sglang_drafting(*schedulers, **flags):
    info = {"speculative_algorithm": "EAGLE", "internal_states": list(schedulers)} | flags
    return SGLANG.speculation({"/server_info": info})


def test_sglang_s_live_thresholds_count_over_its_launch_flags():
    name = "speculative_accept_threshold_acc"
    assert sglang_drafting({name: 1.0}, {name: 0.5}, **{name: 1.0}).lossy == (f"{name}=0.5",)
    assert sglang_drafting({name: 1.0}, **{name: 0.5}).lossy == ()
    assert sglang_drafting(**{name: 0.5}).lossy == (f"{name}=0.5",)


@pytest.mark.parametrize(("length", "pinned"), [("2.5", True), ("-1", False), ("", False), (None, False)])
def test_sglang_s_simulated_acceptance_is_seen_in_its_environment(length, pinned):
    assert bool(sglang_drafting({"env_vars": {"SGLANG_SIMULATE_ACC_LEN": length}}).pinned) is pinned


def sglang_stream(*extensions):
    chunks = [
        {"choices": [{"index": 0, "delta": {"reasoning_content": None, "content": "Hi"}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop", "matched_stop": 2}]},
        *({"choices": [], "sglext": extension} for extension in extensions),
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}},
    ]
    raw = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    head = dict.fromkeys(("id", "probe", "arm", "key", "body_sha256"), "")
    request = Request("/v1/chat/completions", {"stream": True})
    return parse(Exchange(request=request, started_at=0, elapsed_s=0, http_status=200, raw=raw, **head))


def test_sglang_s_streamed_chat_carries_its_ids_at_the_end():
    asked = SGLANG.evidence_fields(chat=True, stream=True)
    assert set(asked) == {"return_input_ids_in_sglext", "return_output_ids_in_sglext"}
    ids = {"input_ids": [4, 5, 6], "output_ids": [[7, 2]]}
    counts = {"spec_tokens_details": {"spec_verify_ct": 1}}
    for reply in (sglang_stream(counts | ids), sglang_stream(counts, ids)):
        assert (reply.failure, reply.prompt_token_ids, reply.token_ids) == (None, [4, 5, 6], [7, 2])
        assert of_reply(reply).steps == 1
    assert "malformed" in sglang_stream({"output_ids": "7"}).failure


def test_the_code_that_opens_llama_cpp_s_tunnel_is_not_stored():
    assert public_value({"connect_code": "c" * 40}) == {"connect_code": HIDDEN}
