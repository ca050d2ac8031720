"""A CPU build of vLLM 0.32.0. `make slow-servers` runs this."""

import pytest

from tests.faults.outcomes import failed, status
from tests.servers import launchers

pytestmark = pytest.mark.e2e


def test_a_canary_fits_the_reference_in_every_circumstance(slow_servers, canary, serve, audit, tmp_path):
    with launchers.vllm(slow_servers / "vllm", canary, tmp_path / "vllm.log", 1024) as server:
        result = audit(server.url, "state,context", reference=serve(str(canary)))
    assert not failed(result)
    assert {status(result, check) for check in ("state.reference", "state.cache_hit", "context.window")} == {
        "pass"
    }
