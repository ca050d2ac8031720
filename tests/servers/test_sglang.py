"""SGLang 1.0.1 on a CPU. `make slow-servers` runs these."""

import pytest
from huggingface_hub import snapshot_download

from tests.faults.outcomes import failed, status
from tests.servers import launchers
from tests.support.hub import COMMIT, MODEL

pytestmark = pytest.mark.e2e


def test_a_canary_fits_the_reference_in_every_circumstance(slow_servers, canary, serve, audit, tmp_path):
    with launchers.sglang(slow_servers / "sglang", canary, tmp_path / "sglang.log", 1024) as server:
        result = audit(server.url, "state,cache,context", reference=serve(str(canary)))
    assert not failed(result)
    checks = ("state.reference", "state.cache_hit", "cache.hits", "cache.salt", "context.window")
    assert {status(result, check) for check in checks} == {"pass"}


def test_a_named_tool_choice_can_call_another_tool(slow_servers, audit, tmp_path):
    model = snapshot_download(MODEL, revision=COMMIT, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with launchers.sglang(slow_servers / "sglang", model, tmp_path / "sglang.log", 2048) as server:
        result = audit(server.url, "tools")
    assert "gave a call to 'get_weather'" in result.find("tools.choice").summary
