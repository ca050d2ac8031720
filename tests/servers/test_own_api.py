"""The routes probe, when the API with the fault is the one that carries the audit."""

from tests.faults.outcomes import failed


def test_a_cut_reply_that_the_audited_api_calls_complete_fails(serve, audit):
    result = audit(serve(fault="responses-cut-completed"), "routes", api="responses")
    assert failed(result) == {"routes.ending"}
    assert "but Responses calls it 'completed'" in result.find("routes.ending").summary


def test_a_healthy_one_passes(serve, audit):
    result = audit(serve(), "routes", api="responses")
    assert not failed(result) and result.find("routes.ending").status == "pass"
