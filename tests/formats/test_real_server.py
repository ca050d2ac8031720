import pytest

from assay import Status


@pytest.mark.e2e
def test_a_weak_model_on_llama_cpp_fails_just_what_the_server_gets_wrong(llama_server, audit):
    server = llama_server("SmolLM2-135M-Instruct-Q8_0", "-c", "4096")
    result = audit(server.url, "structured,tools,reasoning,stream")
    statuses = {finding.check: finding.status for finding in result.findings}
    # Both are faults of build 9222: see docs/findings.md.
    failed = {check for check, status in statuses.items() if status is Status.FAIL}
    assert failed == {"structured.json_object", "stream.text"}
    assert statuses["structured.schema"] is statuses["stream.stop"] is Status.PASS
    assert statuses["tools.parsed"] is statuses["reasoning.separated"] is Status.SKIPPED
