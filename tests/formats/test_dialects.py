"""What the adapters send to, and read from, server versions that no transcript covers."""

import pytest

from assay.client.dialects import dialect_named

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
