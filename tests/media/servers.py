"""Mocks with pictures and adapters, which Assay's own engine lacks. Each can have a fault."""

import asyncio
import base64
import io
import json
import random

from aiohttp import web
from PIL import Image

from tests.support.mock_server import WORDS, Behaviour, Mock

BASE = "mock-model"
_PREFIX_CHARACTERS = 200


def _parts(body):
    for message in body["messages"]:
        content = message.get("content") or ""
        yield from content if isinstance(content, list) else [{"text": content}]


def text_of(body):
    return "".join(part.get("text", "") for part in _parts(body))


def colours_of(body):
    urls = (part["image_url"]["url"] for part in _parts(body) if "image_url" in part)
    pictures = (Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls)
    levels = (picture.getpixel((picture.width // 2,) * 2) for picture in pictures)
    return [("red", "green", "blue")[pixel.index(max(pixel))] for pixel in levels]


class _Ranked(Mock):
    """Its text and logprobs follow from what `state` gives, and nothing else."""

    def __init__(self, fault):
        super().__init__(Behaviour(owned_by="vllm"))
        self.fault, self.cache = fault, {}

    async def _chat(self, request):
        body = await request.json()
        self.bodies.append(body)
        state, answer = await self.answer(body)
        chance, limit = random.Random(repr(state)), body.get("max_tokens") or 12
        tokens = answer or [f" {word}" for word in chance.choices(WORDS, k=12)]
        finish, tokens = "length" if len(tokens) > limit else "stop", tokens[:limit]
        if body.get("stream"):
            return await self._stream(request, body, [("content", one) for one in tokens], finish, "", 0)
        choice = {"index": 0, "message": {"content": "".join(tokens)}, "finish_reason": finish}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": [_entry(token, chance) for token in tokens]}
        return web.json_response({"choices": [choice], **self._totals(body, len(tokens))})


def _entry(token, chance):
    own = {"token": token, "logprob": -chance.uniform(0.1, 0.2)}
    return own | {"top_logprobs": [own, {"token": " else", "logprob": -4.0}]}


class Seeing(_Ranked):
    async def _models(self, request):
        entry = {"id": BASE, "architecture": {"input_modalities": ["text", "image"]}}
        return web.json_response({"data": [entry]})

    async def answer(self, body):
        text, colours = text_of(body), colours_of(body)
        if self.fault == "cache-ignores-picture" and colours:
            colours = self.cache.setdefault(text, colours)
        colours = {
            "blind": [],
            "first-only": colours[:1],
            "reversed": colours[::-1],
            "channels-swapped": [{"red": "blue", "blue": "red"}.get(one, one) for one in colours],
        }.get(self.fault, colours)
        asked = colours[-1:] if "second" in text else colours if "colours" in text else colours[:1]
        return (text, colours), [f" {colour}" for colour in asked]


class Adapted(_Ranked):
    NAMES = ("sql", "poems")

    def __init__(self, fault):
        super().__init__(fault)
        self.batch = []

    async def _models(self, request):
        adapters = [{"id": name, "parent": BASE, "owned_by": "vllm"} for name in self.NAMES]
        return web.json_response({"data": [{"id": BASE, "owned_by": "vllm"}, *adapters]})

    async def answer(self, body):
        text, model = text_of(body), body["model"]
        self.batch.append(model)
        await asyncio.sleep(0.01)
        first = self.batch[0]
        await asyncio.sleep(0.01)
        self.batch.remove(model)
        if self.fault == "cache-ignores-adapter":
            model = self.cache.setdefault(
                json.dumps([text[:_PREFIX_CHARACTERS], body.get("cache_salt")]), model
            )
        if self.fault == "batch-shares-adapter":
            model = first
        if self.fault == "adapter-ignored" and model == self.NAMES[-1]:
            model = BASE
        return (text, model), None
