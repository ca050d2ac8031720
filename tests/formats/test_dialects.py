"""What the adapters send to, and read from, server versions that no transcript covers."""

import pytest

from assay.client.dialects import dialect_named

SGLANG = dialect_named("sglang")


@pytest.mark.parametrize(("info", "window"), [({"max_req_input_len": 4086}, 4086), ({}, 4096), (None, 4096)])
def test_sglang_s_window_is_what_it_will_admit(info, window):
    assert SGLANG.context_tokens({"max_model_len": 4096}, {"/server_info": info}) == window
