"""A server that a test steers by events and never by the clock.

A prompt is a name, and may go on with `until` and other names: the reply then holds back all but its first
tokens until those requests have arrived. `a-gone` is the hanging up of `a`,
and `next-a` ignores earlier ones.
"""

import asyncio
import contextlib
import itertools
import json
from collections import defaultdict

import pytest
from aiohttp import web

import assay
from assay.evidence.run import Run
from tests.support.mock_server import serve_app

TOKENS_BEFORE_HOLDING = 3
WORDS = ["The", " code", " is", " 4711", " today", "."]


class Steered:
    def __init__(self, owned_by="mock", reset=None, lead=5.0, answer=None, refuses=None, calls=False):
        self.owned_by, self.reset, self.lead, self.refuses, self.calls = owned_by, reset, lead, refuses, calls
        self.answer = answer or (lambda server, name, body: WORDS)
        self.log, self.bodies, self.present, self.peak = [], defaultdict(list), [], 0
        self.cached_tokens = 0
        self._arrived = defaultdict(asyncio.Event)

    def app(self):
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._chat)
        if self.reset:
            app.router.add_post(self.reset[0], self._reset)
        return app

    def events(self, kind):
        return [name for what, name in self.log if what == kind]

    async def _models(self, request):
        return web.json_response({"data": [{"id": "model", "owned_by": self.owned_by}]})

    async def _reset(self, request):
        self.log.append(("start", "reset"))
        return web.json_response(self.reset[1])

    async def _chat(self, request):
        body = await request.json()
        name, _, awaited = body["messages"][-1]["content"].partition(" until ")
        if " " in name:  # the pilot's question
            return await self._reply(request, body, ["Paris"], [], name="")
        self.bodies[name].append(body)
        if name == self.refuses:
            return web.json_response({"error": {"message": "no such field"}}, status=400)
        tokens = self.answer(self, name, body)
        self.log.append(("start", name))
        self.present.append(name)
        self.peak = max(self.peak, len(self.present))
        self._arrived[name].set()
        self._arrived.pop(f"next-{name}", asyncio.Event()).set()
        events = [self._arrived[other] for other in awaited.split()]
        try:
            return await self._reply(request, body, tokens, events, name)
        except asyncio.CancelledError:
            self._leave("gone", name)
            raise

    def _leave(self, how, name):
        if name in self.present:
            self.present.remove(name)
            self.log.append((how, name))
            self._arrived[f"{name}-{how}"].set()

    async def _reply(self, request, body, tokens, awaited, name):
        usage = {"prompt_tokens": 9, "completion_tokens": len(tokens), "total_tokens": 9 + len(tokens)}
        usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        if not body["stream"]:
            self._leave("end", name)
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": "".join(tokens)},
                "finish_reason": "stop",
            }
            if body.get("logprobs") and self.lead:
                choice["logprobs"] = {"content": [self._ranked(token) for token in tokens]}
            return web.json_response(
                {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice], "usage": usage}
            )
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def emit(delta, finish=None, **rest):
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **rest}
            chunk |= {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "model", "created": 1}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        await emit({"role": "assistant"})
        for number, token in enumerate(tokens):
            for event in awaited if number == TOKENS_BEFORE_HOLDING else ():
                await event.wait()
            await emit({"content": token})
        if self.calls and body.get("tools"):
            call = {
                "index": 0,
                "id": "call-7",
                "type": "function",
                "function": {"name": "f", "arguments": "{}"},
            }
            await emit({"tool_calls": [call]})
        self._leave("end", name)
        await emit({}, "tool_calls" if self.calls and body.get("tools") else "stop", usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    def _ranked(self, token):
        best = {"token": token, "logprob": -0.7}
        return best | {"top_logprobs": [best, {"token": " 9999", "logprob": -0.7 - self.lead}]}


@pytest.fixture
def steered():
    with contextlib.ExitStack() as stack:

        def start(**behaviour):
            server = Steered(**behaviour)
            server.url = stack.enter_context(serve_app(server.app()))
            return server

        yield start


@pytest.fixture
def step():
    """`step("a until b", after="c")` has the id `a`."""

    def build(prompt, ask=None, **fields):
        asked = assay.Ask.chat(prompt, **{"temperature": 0, "max_tokens": 32} | (ask or {}))
        return assay.Step(prompt.split()[0], asked, **fields)

    return build


@pytest.fixture
def saved(tmp_path):
    """Writes steps to a scenario's file, and gives its path."""
    numbers = itertools.count()

    def write(*steps, **fields):
        path = tmp_path / f"scenario-{next(numbers)}.json"
        assay.write_scenario(assay.Scenario(steps=steps, **fields), path)
        return str(path)

    return write


@pytest.fixture
def audit(tmp_path):
    """Runs the probe alone. A reply that waits for what never comes is cut off, and fails its test."""
    numbers = itertools.count()

    def run(server, file, **values):
        usual = {"out": tmp_path / f"run-{next(numbers)}", "stall_timeout": 20, "probes": "scenario"}
        return assay.check(server.url, scenario=file, page=False, **usual | values)

    return run


@pytest.fixture
def exchanges():
    """Those of a scenario's first playing, by step."""

    def read(result):
        with Run.open(result.run) as run:
            keys = [key for key in run.exchanges.keys("scenario", "candidate") if key.startswith("step/")]
            return {
                key.removeprefix("step/"): run.exchanges.get("scenario", "candidate", key) for key in keys
            }

    return read
