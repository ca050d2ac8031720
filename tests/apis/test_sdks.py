"""Assay reads Responses and Messages as the official SDKs do, and fails whatever breaks them."""

import json
import urllib.request
from pathlib import Path

import pytest

from assay.client.requests import Requests
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.parts import Parts
from assay.records import Api, Ask, Server, Tool
from assay.settings import Settings
from tests.apis.mutations import mutations
from tests.apis.readings import by_assay, by_sdk

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

STREAMS = Path(__file__).with_name("streams")  # as real servers sent them
BELL = Tool("ring_bell", "Rings.", {"type": "object", "properties": {"times": {"type": "integer"}}})
ASKS = {
    "answer": Ask.chat("Reply with the word OK.", max_tokens=200),
    "cut": Ask.chat("Tell a story.", max_tokens=4, thinking=False),
    "calls": Ask.chat("ring_bell times = 2, ring_bell times = 3", tools=(BELL,), max_tokens=200),
}
ENGINES = [
    f"engine-{name}-{form}-{api}"
    for name in ASKS
    for form in ("streamed", "whole")
    for api in ("messages", "responses")
]
REAL = sorted(path.stem for path in STREAMS.glob("*.sse"))
BROKEN = "broken-llamacpp-responses"  # b9222 leaves out every index
HEALTHY = [name for name in ENGINES + REAL if name != BROKEN]
QUICK = ("engine-cut-streamed-responses", "engine-calls-streamed-messages")


@pytest.fixture(scope="module")
def replies():
    """The bytes of each reply, by a name that ends in its API."""
    config, found = EngineConfig("scripted"), {name: (STREAMS / f"{name}.sse").read_text() for name in REAL}
    with in_background(assemble(config, load(config), Parts())) as url:
        for name in ENGINES:
            _, ask, form, api = name.split("-")
            server = Server(url=url, dialect="openai", model="scripted", api=Api(api))
            request = Requests(server, Settings(temperature=0)).request(ASKS[ask].but(stream=form != "whole"))
            headers = {"Content-Type": "application/json"}
            sent = urllib.request.Request(url + request.path, json.dumps(request.body).encode(), headers)
            with urllib.request.urlopen(sent) as response:
                found[name] = response.read().decode()
    return found


def disagreement(api, raw):
    """Assay may be stricter than an SDK, but never laxer."""
    reply, ours = by_assay(api, raw)
    if not reply.ok or reply.defects:
        return None
    try:
        theirs = by_sdk(api, raw)
    except Exception as error:
        return f"Assay passes it, and the SDK raises {error!r}"
    # Of a Responses stream Assay keeps the deltas, and the SDK the last copy, which servers may trim.
    ours, theirs = (one._replace(text=one.text.strip(), reasoning="") for one in (ours, theirs))
    return None if ours == theirs else f"Assay reads {ours}, and the SDK {theirs}"


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_reply_passes_and_reads_the_same(replies, name):
    api = name.rpartition("-")[2]
    reply, ours = by_assay(api, replies[name])
    assert reply.ok and not reply.defects
    assert ours == by_sdk(api, replies[name])
    assert len(ours.calls) == 2 if "calls" in name else ours.text
    assert ours.reasoning or "answer" not in name


def test_a_real_stream_that_breaks_its_sdk_fails(replies):
    with pytest.raises(TypeError):
        by_sdk("responses", replies[BROKEN])
    assert "no output_index" in by_assay("responses", replies[BROKEN])[0].defects[0]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in HEALTHY]
)
def test_a_damaged_reply_fails_or_reads_the_same(replies, name):
    api = name.rpartition("-")[2]
    found = {how: disagreement(api, raw) for how, raw in mutations(replies[name])}
    assert len(found) > 30
    assert not [f"{how}: {what}" for how, what in found.items() if what]


@pytest.mark.parametrize(("kind", "is_refusal"), [("invalid_request_error", True), ("api_error", False)])
def test_an_error_event_before_any_output_can_be_a_refusal(kind, is_refusal):
    opening = (STREAMS / "sglang-messages.sse").read_text().partition("\n\n")[0]
    error = json.dumps({"type": "error", "error": {"type": kind, "message": "Too long."}})
    closing = 'event: message_stop\ndata: {"type":"message_stop"}'
    raw = f"{opening}\n\nevent: error\ndata: {error}\n\n{closing}\n\n"
    reply, _ = by_assay("messages", raw)
    assert not reply.ok and reply.refused == is_refusal
