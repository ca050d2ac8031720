"""What Assay, and each API's official SDK, make of the same bytes. Nothing is sent anywhere."""

import functools
import json
from typing import NamedTuple

import anthropic
import httpx2
import jiter
import openai

from assay.client.reply import parse
from assay.records import Ending, Exchange, Request

BODIES = {
    "messages": {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9},
    "responses": {"model": "m", "input": "Hi"},
}


class Reading(NamedTuple):
    text: str
    reasoning: str
    calls: list[tuple]
    ending: str | None
    usage: tuple


def by_assay(api, raw):
    """The reply, and its reading."""
    request = Request(f"/v1/{api}", BODIES[api] | {"stream": not raw.startswith("{")})
    unused = dict.fromkeys(("id", "probe", "arm", "key", "body_sha256"), "")
    reply = parse(Exchange(request=request, raw=raw, http_status=200, started_at=0, elapsed_s=0, **unused))
    calls = [(call.id, call.name or None, call.arguments) for call in reply.tool_calls]
    if api == "messages":  # Its SDK gives the arguments parsed, as far as they came.
        calls = [(*call[:2], _parsed(call[2])) for call in calls]
    ending = None if reply.ending is Ending.MISSING else reply.finish_reason
    usage = (reply.usage.prompt_tokens, reply.usage.completion_tokens)
    return reply, Reading(reply.content, reply.reasoning_field, calls, ending, usage)


def _parsed(arguments):
    try:
        return jiter.from_json(arguments.encode(), partial_mode=True)
    except ValueError:
        return arguments


def by_sdk(api, raw):
    """Raises whatever the SDK raises, for a user who watches the events and then takes the result."""
    _Answer.raw = raw
    return (_by_anthropic if api == "messages" else _by_openai)(streamed=not raw.startswith("{"))


class _Answer(httpx2.BaseTransport):
    raw = ""

    def handle_request(self, request):
        kind = "text/event-stream" if json.loads(request.content).get("stream") else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, content=self.raw.encode())


@functools.cache
def _client(kind):
    http = httpx2.Client(transport=_Answer(), trust_env=False)
    return kind(api_key="none", base_url="http://127.0.0.1", http_client=http, max_retries=0)


def _by_anthropic(streamed):
    messages = _client(anthropic.Anthropic).messages
    if streamed:
        with messages.stream(**BODIES["messages"]) as stream:
            message = stream.get_final_message()
    else:
        message = messages.create(**BODIES["messages"])
    blocks, usage = message.content, message.usage
    prompt = getattr(usage, "input_tokens", None)
    if prompt is not None:
        prompt += (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return Reading(
        "".join(block.text for block in blocks if block.type == "text"),
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
        message.stop_reason,
        (prompt, getattr(usage, "output_tokens", None)),
    )


def _by_openai(streamed):
    responses = _client(openai.OpenAI).responses
    if streamed:
        with responses.stream(**BODIES["responses"]) as stream:
            cut = [event.response for event in stream if event.type == "response.incomplete"]
            response = cut[0] if cut else stream.get_final_response()
        status = response.status or ("incomplete" if cut else "completed")
    else:
        response = responses.create(**BODIES["responses"])
        status = response.status
    thoughts = (item.content or item.summary or () for item in response.output if item.type == "reasoning")
    reason = getattr(response.incomplete_details, "reason", None)
    return Reading(
        response.output_text,
        "".join(part.text or "" for parts in thoughts for part in parts),
        [(i.call_id, i.name, i.arguments or "") for i in response.output if i.type == "function_call"],
        reason or status if status == "incomplete" else status,
        tuple(getattr(response.usage, name, None) for name in ("input_tokens", "output_tokens")),
    )
