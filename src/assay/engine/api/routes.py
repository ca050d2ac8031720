"""The routes. Anything slower than parsing runs off the event loop, so that no request stalls another."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, generate_latest

from assay.engine.api import bodies, status
from assay.engine.api.bodies import ApiError, Object
from assay.engine.api.messages_api import MessagesApi
from assay.engine.api.other_apis import Translator
from assay.engine.api.replies import ChatReply, CompletionReply, Reply
from assay.engine.api.translated_replies import TranslatedReply
from assay.engine.assembly import Engine
from assay.engine.decoder import log
from assay.engine.scheduler import QueueFull
from assay.engine.sequence import Update
from assay.errors import AssayError

_SMALLEST_BODY_LIMIT = 2**20
_BODY_BYTES_PER_TOKEN = 64
_MESSAGES = "/v1/messages"
_ERROR_TYPES = {
    401: "AuthenticationError",
    404: "NotFoundError",
    429: "RateLimitError",
    500: "InternalServerError",
}


def _json(content: object, code: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=code, content_type="application/json")


def _error(message: str, code: int, param: str | None = None) -> Object:
    message = message.encode(errors="replace").decode()
    kind = _ERROR_TYPES.get(code, "BadRequestError")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    param = None
    try:
        return await handler(request)
    except ApiError as error:
        message, code, param = str(error), error.status, error.param
    except AssayError as error:
        message, code = str(error), 400
    except RecursionError:
        message, code = "The request is nested too deeply.", 400
    except web.HTTPException as error:
        message, code = error.text or error.reason, error.status
    except (web.RequestPayloadError, ConnectionError) as error:
        message, code = f"The body could not be read: {error}", 400
    except Exception as error:
        log.exception("Engine error: %s", error)
        message, code = f"{type(error).__name__}: {error}", 500
    body = _error(message, code, param)
    response = _json(MessagesApi.error_body(body) if request.path == _MESSAGES else body, code)
    if code == HTTPStatus.TOO_MANY_REQUESTS:
        response.headers["Retry-After"] = "1"
    return response


class Routes:
    def __init__(self, engine: Engine, api_key: str | None) -> None:
        self.engine, self.api_key = engine, api_key
        self.registry = CollectorRegistry(auto_describe=False)
        self.registry.register(status.Metrics(engine))  # type: ignore[arg-type,unused-ignore]

    def application(self) -> web.Application:
        limit = max(_SMALLEST_BODY_LIMIT, _BODY_BYTES_PER_TOKEN * self.engine.prompter.window)
        app = web.Application(middlewares=[_errors_as_json, self.authorise], client_max_size=limit)
        app.add_routes([
            web.post("/v1/chat/completions", self.chat),
            web.post("/v1/completions", self.completions),
            web.post("/v1/responses", self.responses),
            web.post(_MESSAGES, self.messages),
            web.get("/v1/models", self.models),
            web.post("/tokenize", self.tokenize),
            web.post("/apply-template", self.apply_template),
            web.post("/detokenize", self.detokenize),
            web.post("/reset_prefix_cache", self.reset_prefix_cache),
            web.get("/health", self.health),
            web.get("/version", self.version),
            web.get("/server_info", self.server_info),
            web.get("/metrics", self.metrics),
        ])  # fmt: skip
        return app

    @web.middleware
    async def authorise(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self.api_key and request.path != "/health":
            scheme, _, key = request.headers.get("Authorization", "").partition(" ")
            if not scheme:  # Anthropic's clients
                scheme, key = "bearer", request.headers.get("x-api-key", "")
            matches = hmac.compare_digest(key.encode(errors="replace"), self.api_key.encode(errors="replace"))
            if scheme.lower() != "bearer" or not matches:
                raise ApiError(
                    "The API key is missing or wrong. Send `Authorization: Bearer KEY`.", None, 401
                )
        return await handler(request)

    async def _fields(self, request: web.Request) -> Object:
        fields, name = bodies.parse(await request.read()), self.engine.config.name
        if (asked := bodies.convert(fields, bodies.Body).model) and asked != name:
            raise ApiError(
                f"The model `{asked[:200]}` does not exist. This server has `{name}`.", "model", 404
            )
        return fields

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = bodies.convert(await self._fields(request), bodies.Chat)
        return await self._generate(request, await asyncio.to_thread(ChatReply, self.engine, body))

    async def completions(self, request: web.Request) -> web.StreamResponse:
        body = bodies.convert(await self._fields(request), bodies.Completion)
        batch = isinstance(body.prompt, list) and not isinstance(body.prompt[0], int)
        self._check_count(body.n * (len(body.prompt) if batch else 1))
        return await self._generate(request, await asyncio.to_thread(CompletionReply, self.engine, body))

    async def responses(self, request: web.Request) -> web.StreamResponse:
        return await self._translate(request, self.engine.parts.responses_api)

    async def messages(self, request: web.Request) -> web.StreamResponse:
        return await self._translate(request, self.engine.parts.messages_api)

    async def _translate(self, request: web.Request, api: type[Translator]) -> web.StreamResponse:
        fields = await self._fields(request)
        return await self._generate(
            request, await asyncio.to_thread(TranslatedReply, self.engine, fields, api)
        )

    def _check_count(self, count: int) -> None:
        if count > (limit := self.engine.config.max_running + self.engine.config.max_queued):
            raise ApiError(f"One request may ask for at most {limit} replies, not {count}. Split it.", "n")

    async def _generate(self, request: web.Request, reply: Reply) -> web.StreamResponse:
        with self._running(reply) as updates:
            if reply.options.stream:
                return await _stream(request, reply, updates)
            async for _ in updates():
                pass
        return await asyncio.to_thread(lambda: _json(reply.whole()))

    @contextmanager
    def _running(self, reply: Reply) -> Iterator[Callable[[], AsyncIterator[Update]]]:
        """However the block ends, a disconnect included, the engine lets go of the sequences."""
        self._check_count(len(reply.sequences))
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[Update]()

        async def updates() -> AsyncIterator[Update]:
            while not reply.finished:
                update = await queue.get()
                if update.finish_reason == "error":
                    raise ApiError(f"The engine failed: {update.sequence.error}", None, 500)
                reply.add(update)
                yield update

        for sequence in reply.sequences:
            sequence.on_update = lambda update: loop.call_soon_threadsafe(queue.put_nowait, update)
        try:
            self.engine.scheduler.submit(reply.sequences)
            yield updates
        except QueueFull:
            raise ApiError("The queue is full. Try again, or raise --max-queued.", None, 429) from None
        finally:
            for sequence in reply.sequences:
                sequence.cancelled = True

    async def tokenize(self, request: web.Request) -> web.Response:
        fields, engine = await self._fields(request), self.engine
        body = bodies.convert(fields, bodies.Tokenize)
        if body.prompt is not None:
            tokens = await asyncio.to_thread(engine.vocabulary.encode, body.prompt, body.add_special_tokens)
        else:
            chat = bodies.convert(fields, bodies.Chat)
            tokens = (await asyncio.to_thread(engine.prompter.render, chat)).token_ids or []
        names = list(map(engine.vocabulary.tokenizer.id_to_token, tokens)) if body.return_token_strs else None
        return _json(
            {
                "count": len(tokens),
                "max_model_len": engine.prompter.window,
                "tokens": tokens,
                "token_strs": names,
            }
        )

    async def apply_template(self, request: web.Request) -> web.Response:
        body = bodies.convert(await self._fields(request), bodies.Chat)
        return _json({"prompt": (await asyncio.to_thread(self.engine.prompter.render, body)).text})

    async def detokenize(self, request: web.Request) -> web.Response:
        body = bodies.convert(await self._fields(request), bodies.Detokenize)
        self.engine.prompter.check_ids(body.tokens, "tokens")
        return _json({"prompt": await asyncio.to_thread(self.engine.vocabulary.decode, body.tokens)})

    async def reset_prefix_cache(self, request: web.Request) -> web.Response:
        with self.engine.scheduler.lock:
            self.engine.scheduler.prefixes.clear()
        return _json({"success": True})

    async def models(self, request: web.Request) -> web.Response:
        config, window = self.engine.config, self.engine.prompter.window
        card = {"id": config.name, "object": "model", "created": 0, "owned_by": "assay", "root": config.model}
        return _json({"object": "list", "data": [card | {"max_model_len": window}]})

    async def health(self, request: web.Request) -> web.Response:
        return web.Response(status=503 if self.engine.scheduler.stopped else 200)

    async def version(self, request: web.Request) -> web.Response:
        return _json({"version": status.own_version()})

    async def server_info(self, request: web.Request) -> web.Response:
        return _json(status.server_info(self.engine))

    async def metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self.registry), content_type="text/plain", charset="utf-8")


async def _stream(
    request: web.Request, reply: Reply, updates: Callable[[], AsyncIterator[Update]]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    await response.prepare(request)
    try:
        async for update in updates():
            await response.write(b"".join(map(reply.encode, reply.chunks(update))))
    except ApiError as error:
        await response.write(reply.encode(reply.failure(_error(str(error), error.status))))
    await response.write_eof(reply.last_event)
    return response
