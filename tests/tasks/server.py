"""A server whose every reply a test dictates, on the chat and completions routes."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Said:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    reasoning: str = ""
    finish: str = ""
    generated: str = ""  # the text before any parser, which comes as token ids
    prompt: str = ""  # as rendered


class Dictated:
    """`answer(body, in_flight)` gives a `Said`, or None for a request that is none of the test's."""

    def __init__(self, answer):
        self.answer, self.bodies, self.url, self._in_flight = answer, [], "", 0

    def app(self):
        app = web.Application()
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/completions", self._generate)
        app.router.add_post("/detokenize", self._detokenize)
        return app

    async def _detokenize(self, request):
        return web.json_response({"prompt": "".join(map(chr, (await request.json())["tokens"]))})

    async def _models(self, request):
        return web.json_response({"data": [{"id": "model"}]})

    async def _generate(self, request):
        body = await request.json()
        self._in_flight += 1
        await asyncio.sleep(0.003)  # Lets the other requests of a batch arrive.
        said = self.answer(body, self._in_flight)
        self._in_flight -= 1
        if said:
            self.bodies.append(body)
        said = said or Said("Paris.")
        message = {"role": "assistant", "content": said.text, "reasoning": said.reasoning}
        message["tool_calls"] = [
            {
                "index": i,
                "id": f"c{i}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for i, (name, arguments) in enumerate(said.calls)
        ]
        choice = {"index": 0, "finish_reason": said.finish or ("tool_calls" if said.calls else "stop")}
        choice |= (
            {"text": said.text} if "prompt" in body else {"delta" if body["stream"] else "message": message}
        )
        tokens = body["max_tokens"] if said.finish == "length" else len(said.generated) or 1
        choice |= {"token_ids": list(map(ord, said.generated))} if said.generated else {}
        usage = {"prompt_tokens": 100, "completion_tokens": tokens, "total_tokens": 100 + tokens}
        reply = {"choices": [choice], "usage": usage} | ({"prompt_text": said.prompt} if said.prompt else {})
        if not body["stream"]:
            return web.json_response(reply)
        reply |= {"id": "reply", "object": "chat.completion.chunk"}
        return web.Response(
            text=f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n", content_type="text/event-stream"
        )
