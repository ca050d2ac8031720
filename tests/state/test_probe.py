"""The state probe, against the engine."""

import pytest

from tests.faults.outcomes import failed, status

CHECKS = ("state.cold", "state.cache_hit", "state.batch", "state.long_reply")
WINDOW = 1300  # Just past the depth at which positions shift, since deeper prompts cost most.


def test_a_healthy_server_passes_in_every_circumstance(serve, audit):
    result = audit(serve(), "completion,state", deterministic=True)
    assert {status(result, check) for check in (*CHECKS, "state.deterministic", "state.other_replies")} == {
        "pass"
    }


@pytest.mark.parametrize(
    ("fault", "check", "window"),
    [("state-block-wrong", "state.cache_hit", 460), ("state-row-crossed", "state.batch", 460)],
)
def test_a_fault_is_named_by_its_circumstance_with_its_size(serve, audit, canary, fault, check, window):
    result = audit(serve(canary, fault=fault, max_model_len=window), "state")
    assert failed(result) == {check}
    found = result.find(check)
    assert "; none of" in found.summary and "of the context" in found.summary
    assert found.figures["effect"]["low"] > found.figures["effect"]["expected"] == 0
    assert "magnifies" in found.cause
