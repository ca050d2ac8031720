"""The same asks mean the same through every API, and any probe can run through each."""

from pathlib import Path

import pytest

from assay import AssayError
from assay.engine.api.messages_api import MessagesApi
from tests.faults.outcomes import failed, status


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("responses-cut-completed", "routes.ending"),
        ("responses-events-unindexed", "routes.rules"),
        ("responses-instructions-dropped", "routes.prompt"),
        ("messages-cache-counted-twice", "routes.usage"),
        ("messages-named-tool-lost", "routes.rules"),
        ("messages-temperature-dropped", "routes.text"),
    ],
)
def test_a_fault_on_one_route_fails_one_check(serve, audit, fault, check):
    assert failed(audit(serve(fault=fault), "routes")) == {check}


def test_a_route_that_loses_calls_fails(serve, audit):
    class ForbidsCalls(MessagesApi):
        @staticmethod
        def as_chat(fields):
            chat = MessagesApi.as_chat(fields)
            return {"tool_choice": "none"} | chat if chat.get("tools") else chat

    assert status(audit(serve(parts={"messages_api": ForbidsCalls}), "routes"), "routes.calls") == "fail"


def test_a_missing_route_is_no_fault(mock, audit):
    result = audit(mock().url, "completion,routes")
    assert not failed(result) and "no other API" in result.not_covered["routes"]


@pytest.mark.parametrize("route", ["/v1/responses", "/v1/messages"])
@pytest.mark.parametrize(("fault", "failures"), [(None, set()), ("tool-value-altered", {"tools.values"})])
def test_a_url_that_ends_in_a_route_runs_probes_through_it(serve, audit, route, fault, failures):
    result = audit(serve(fault=fault) + route, "completion,tools,structured")
    assert failed(result) - {"tools.strict"} == failures
    assert result.find("run.api").figures["api"] == route.removeprefix("/v1/")
    assert "asks were skipped" in result.find("run.unsent").summary or route == "/v1/responses"


@pytest.mark.slow
@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_whole_audit_through_another_api_raises_no_alarm(serve, audit, api):
    assert not failed(audit(serve("scripted", "ngram"), (), api=api))


def test_a_route_and_an_api_that_disagree_are_refused(serve, audit):
    with pytest.raises(AssayError, match="Leave one of them out"):
        audit(serve() + "/v1/messages", "completion", api="responses")


def test_a_server_without_that_api_is_said_to_lack_it(mock, audit):
    with pytest.raises(AssayError, match="does not serve the Messages API"):
        audit(mock().url, "completion", api="messages")


def test_a_route_that_loses_a_second_result_fails(serve, audit):
    class KeepsOneResult(MessagesApi):
        @staticmethod
        def as_chat(fields):
            chat = MessagesApi.as_chat(fields)
            for turn in [turn for turn in chat["messages"] if turn["role"] == "tool"][1:]:
                turn["content"] = ""
            return chat

    assert failed(audit(serve(parts={"messages_api": KeepsOneResult}), "routes")) == {"routes.prompt"}


def test_no_api_is_sent_a_neutral_penalty_which_another_might_not_read(serve, audit):
    lines = Path(audit(serve(), "routes").run, "exchanges.jsonl").read_text().splitlines()
    assert {'"probe":"routes"' in line for line in lines if "repetition_penalty" in line} == {False}
    assert any('"probe":"routes"' in line for line in lines)
