"""An OpenAI-compatible mock with known timing, for faults that no real server gives on demand.

In a test, use the `mock` fixture. As a command: python -m tests.support.mock_server --port N [--tpot-s 0.01]
"""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

WORDS = [
    "river",
    "stone",
    "lantern",
    "market",
    "winter",
    "orchard",
    "signal",
    "copper",
    "meadow",
    "engine",
    "harbour",
    "violet",
    "ladder",
    "thunder",
    "pocket",
    "garden",
    "silver",
    "window",
    "basket",
    "candle",
    "forest",
    "marble",
    "island",
    "pepper",
    "saddle",
    "tunnel",
    "velvet",
    "walnut",
]


@dataclass
class Behaviour:
    model: str = "mock-model"
    owned_by: str = "mock"
    api_key: str = ""
    ttft_s: float = 0.0
    tpot_s: float = 0.0
    spin_s: float = 0.0  # It waits this last part busily, since a sleep ends about a millisecond late.
    chunk_tokens: int = 1
    answer_tokens: int = 24  # before a natural stop
    thinking_tokens: int = 0
    reasoning_style: str = "reasoning"  # a field's name, "inline", or "opened" by the prompt
    running_usage: bool = True
    draft_tokens: int = 0  # with `accepted`, reported in vLLM's shapes
    accepted: str = "1,2,0,3"  # tokens accepted at each step, in a cycle
    refuses: str = ""  # request fields, separated by commas
    fault: str = ""  # empty, never-closes, no-finish, error-event, http-500, stall, endless, degenerate
    turn_away: Callable[[dict], web.Response | None] = lambda body: None  # an answer in place of the reply
    fault_when: Callable[[dict], bool] = lambda body: True
    say: Callable[[dict], list[str] | None] = lambda body: None  # the answer's tokens


@dataclass
class Mock:
    behaviour: Behaviour
    url: str = ""
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    keep_requests: bool = True
    peak_in_flight: int = 0
    _in_flight: int = 0
    _generated: int = 0
    _histogram: dict = field(default_factory=dict)

    def app(self):
        app = web.Application(middlewares=[self._authorise], client_max_size=2**26)
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_post("/v1/chat/completions", self._chat)
        return app

    @web.middleware
    async def _authorise(self, request, handler):
        given = request.headers.get("authorization")
        if self.behaviour.api_key and given != f"Bearer {self.behaviour.api_key}":
            return _error(401, f"bad key: {given}")
        return await handler(request)

    async def _health(self, request):
        return web.Response()

    async def _models(self, request):
        entry = {"id": self.behaviour.model, "owned_by": self.behaviour.owned_by}
        return web.json_response({"object": "list", "data": [entry]})

    async def _metrics(self, request):
        lines = [f"vllm:generation_tokens_total {self._generated}"]
        if depth := self.behaviour.draft_tokens:
            steps, name = sum(self._histogram.values()), "vllm:spec_decode_num"
            reached = [sum(n for length, n in self._histogram.items() if length > at) for at in range(depth)]
            lines += [f"{name}_drafts_total {steps}", f"{name}_draft_tokens_total {steps * depth}"]
            lines += [f"{name}_accepted_tokens_total {sum(reached)}"]
            lines += [
                f'{name}_accepted_tokens_per_pos_total{{position="{i}"}} {n}' for i, n in enumerate(reached)
            ]
        return web.Response(text="\n".join(lines) + "\n")

    async def _chat(self, request):
        started = asyncio.get_running_loop().time()
        body, behaviour = await request.json(), self.behaviour
        if self.keep_requests:
            self.bodies.append(body)
            self.headers.append(dict(request.headers))
        if (refusal := behaviour.turn_away(body)) is not None:
            return refusal
        fault = behaviour.fault if behaviour.fault_when(body) else ""
        if body.get("model") != behaviour.model:
            return _error(404, f"The model {body.get('model')} does not exist.")
        if refused := {*body, *body.get("stream_options", ())} & set(behaviour.refuses.split(",")):
            return _error(400, f"unexpected fields: {refused}")
        if fault == "http-500":
            return _error(500, "the engine is dead")
        tokens, finish = self._tokens(body, fault)
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            if body.get("stream"):
                return await self._stream(request, body, tokens, finish, fault, started)
            choice = {"index": 0, "message": _delta(tokens), "finish_reason": finish}
            return web.json_response({"choices": [choice], **self._totals(body, len(tokens))})
        except ConnectionError:
            return web.Response()
        finally:
            self._in_flight -= 1

    def _tokens(self, body, fault):
        """(field, text) for each token, and the finish reason."""
        behaviour, budget = (
            self.behaviour,
            body.get("max_tokens") or body.get("max_completion_tokens") or 100_000,
        )
        chooser = random.Random(body.get("seed"))

        def words(count):
            return [f" {word}" for word in chooser.choices(WORDS, k=min(count, budget + 1))]

        thoughts = words(budget + 1 if fault == "never-closes" else behaviour.thinking_tokens)
        style = behaviour.reasoning_style
        if thoughts and style in ("inline", "opened"):
            thoughts, style = ["<think>"] * (style == "inline") + [*thoughts, "\n</think>\n"], "content"
        answer = behaviour.say(body) or words(
            budget + 1 if body.get("ignore_eos") else behaviour.answer_tokens
        )
        answer = {"empty": [" ", "\n"], "degenerate": ["!"] * (budget + 1)}.get(fault, answer)
        tokens = [(style, text) for text in thoughts] + [("content", text) for text in answer]
        return tokens[:budget], "length" if len(tokens) > budget else "stop"

    def _totals(self, body, count):
        totals = {"usage": _usage(body, count)}
        self._generated += count
        if depth := self.behaviour.draft_tokens:
            cycle, steps, covered = [min(depth, int(n)) for n in self.behaviour.accepted.split(",")], [], 1
            while covered < count:
                steps.append(cycle[len(steps) % len(cycle)])
                covered += steps[-1] + 1
                self._histogram[steps[-1]] = self._histogram.get(steps[-1], 0) + 1
            figures = {
                "num_spec_steps": len(steps),
                "num_accepted_draft_tokens": sum(steps),
                "num_draft_tokens": depth * len(steps),
                "acceptance_histogram": [steps.count(n) for n in range(depth + 1)],
            }
            totals["metrics"] = {"speculative_decoding": figures}
        return totals

    async def _stream(self, request, body, tokens, finish, fault, started):
        behaviour, loop = self.behaviour, asyncio.get_running_loop()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def emit(delta=None, finish=None, **rest):
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            chunk = {
                "id": "chatcmpl-1",
                "object": "chat.completion.chunk",
                "model": "another-id",
                "choices": choices,
            }
            await response.write(f"data: {json.dumps(chunk | rest)}\n\n".encode())

        await emit({"role": "assistant", "content": ""})
        running = behaviour.running_usage and body.get("stream_options", {}).get("continuous_usage_stats")
        prompt_usage = _usage(body, 0)["prompt_tokens"]
        for start in range(0, len(tokens), behaviour.chunk_tokens):
            sent = min(len(tokens), start + behaviour.chunk_tokens)
            due = started + behaviour.ttft_s + sent * behaviour.tpot_s
            if (wait := due - behaviour.spin_s - loop.time()) > 0:
                await asyncio.sleep(wait)
            while behaviour.spin_s and loop.time() < due:
                pass
            usage = {
                "prompt_tokens": prompt_usage,
                "completion_tokens": sent,
                "total_tokens": prompt_usage + sent,
            }
            await emit(_delta(tokens[start:sent]), **({"usage": usage} if running else {}))
        while fault in ("stall", "endless"):
            await (emit({"content": " more"}) if fault == "endless" else response.write(b": keep-alive\n\n"))
            await asyncio.sleep(0.05 if fault == "stall" else 0)
        if fault == "error-event":
            await emit(error={"message": "the worker died", "code": 500})
        elif fault != "no-finish":
            await emit({}, finish)
        await emit(**self._totals(body, len(tokens)))
        await response.write(b"data: [DONE]\n\n")
        return response


def _delta(tokens):
    fields = {}
    for name, text in tokens:
        fields[name] = fields.get(name, "") + text
    return fields


def _usage(body, count):
    prompt = len(json.dumps(body["messages"])) // 4
    return {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}


def _error(status, message):
    return web.json_response({"error": {"message": message, "code": status}}, status=status)


@contextlib.contextmanager
def serve_app(app, tls=None):
    """Runs any aiohttp application on a free loopback port, in a thread. Yields its URL."""
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def main(**fixed):
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    for option in dataclasses.fields(Behaviour):
        if type(option.default) in (str, int, float):
            parser.add_argument(
                "--" + option.name.replace("_", "-"), type=type(option.default), default=option.default
            )
    given = vars(parser.parse_args())
    port = given.pop("port")
    app = Mock(Behaviour(**given, **fixed), keep_requests=False).app()
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, shutdown_timeout=0.1, backlog=1024)


if __name__ == "__main__":
    main()
