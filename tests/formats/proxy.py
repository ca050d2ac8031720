"""The scripted engine disguised as a plain OpenAI server, with a hook on each request and each reply.

It shows no token ids and has no other route, so the probes must manage with what any server gives.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web


def _nothing(*given):
    return None


@dataclass
class Proxy:
    upstream: str
    request: Callable = _nothing  # edits the body; may return an HTTP status to answer with
    part: Callable = _nothing  # edits a delta or a message, given the body
    chunk: Callable = _nothing  # edits a chunk or a whole reply, given the body
    error_message: str = "not supported"
    errors_in_stream: bool = False  # that status comes as an event, after HTTP 200
    listed: dict = field(default_factory=dict)  # more fields for its entry in /v1/models
    # The upstream's replies. Share them only while it runs, since a later server may be given its port.
    remembered: dict = field(default_factory=dict)

    def app(self):
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/{route:.*completions}", self._generate)
        return app

    async def _models(self, request):
        return web.json_response({"data": [{"id": "any", "owned_by": "someone"} | self.listed]})

    async def _forward(self, path, body):
        key = (self.upstream, path, json.dumps(body))
        if key not in self.remembered:
            async with aiohttp.ClientSession() as session:
                async with session.get(f"{self.upstream}/v1/models") as listing:
                    model = (await listing.json())["data"][0]["id"]
                async with session.post(self.upstream + path, json=body | {"model": model}) as response:
                    self.remembered[key] = response.status, await response.text()
        return self.remembered[key]

    async def _generate(self, request):
        body, sent = await request.json(), await request.json()
        if status := self.request(sent):
            error = json.dumps({"error": {"message": self.error_message, "code": status}})
            if self.errors_in_stream and body.get("stream"):
                return web.Response(
                    text=f"data: {error}\n\ndata: [DONE]\n\n", content_type="text/event-stream"
                )
            return web.json_response(text=error, status=status)
        status, text = await self._forward(request.path, sent)
        if status != 200:
            return web.json_response(text=text, status=status)
        if not body.get("stream"):
            return web.json_response(text=self._edited(text, body))
        events = (event.removeprefix("data: ") for event in text.split("\n\n") if event)
        edited = (event if event == "[DONE]" else self._edited(event, body) for event in events)
        return web.Response(
            text="".join(f"data: {event}\n\n" for event in edited), content_type="text/event-stream"
        )

    def _edited(self, text, body):
        chunk = json.loads(text)
        for choice in chunk["choices"]:
            if part := choice.get("delta") or choice.get("message"):
                self.part(part, body)
        self.chunk(chunk, body)
        return json.dumps(chunk)
