"""What each kind of server says of its window and its slots."""

import asyncio

import pytest
from aiohttp import web

from assay.client.discovery import discover
from assay.client.transport import Transport
from assay.settings import Settings
from tests.support.mock_server import serve_app


def discovered(pages, model=None, on_chat=None):
    async def page(request):
        if request.method == "POST":
            on_chat(await request.json())
            return web.json_response({})
        return web.json_response(pages.get(request.path, {}), status=200 if request.path in pages else 404)

    async def ask(url):
        transport = Transport(url, Settings())
        try:
            return await discover(transport, model)
        finally:
            await transport.close()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", page)
    with serve_app(app) as url:
        return asyncio.run(ask(url))


def listing(**entry):
    return {"/v1/models": {"data": [{"id": "smol:latest"} | entry]}}


@pytest.mark.parametrize("field", ["max_model_len", "context_length", "context_window", "max_input_tokens"])
def test_the_window_is_read_under_each_of_its_names(field):
    assert discovered(listing(**{field: 4096})).context_tokens == 4096


@pytest.mark.parametrize("value", [0, -1, None, "many"])
def test_a_placeholder_is_no_window(value):
    assert discovered(listing(max_input_tokens=value)).context_tokens is None


@pytest.mark.parametrize("name", [None, "smol", "smol:latest"])
def test_ollama_is_made_to_load_the_model_and_then_gives_the_window_in_force(name):
    loaded = [{"name": "other:latest", "context_length": 32768}]
    pages = listing(owned_by="library") | {
        "/api/version": {"version": "0.24.0"},
        "/api/ps": {"models": loaded},
    }

    def load(body):
        if "messages" in body:
            loaded.append({"name": "smol:latest", "context_length": 512})

    server = discovered(pages, name, load)
    assert (server.dialect, server.version, server.context_tokens) == ("ollama", "0.24.0", 512)
    assert discovered(pages, name, load).context_tokens == 512
    assert len(loaded) == 2  # A loaded model is sent nothing.


def vllm_config(replicas):
    config = {"scheduler_config": {"max_num_seqs": 8}, "parallel_config": {"data_parallel_size": replicas}}
    return {"/server_info": {"vllm_config": config}}


@pytest.mark.parametrize(
    ("owner", "pages", "slots"),
    [
        ("llamacpp", {"/props": {"total_slots": 1}}, 1),
        ("vllm", vllm_config(1), 8),
        ("vllm", vllm_config(2), 16),
        ("vllm", {}, None),
        ("sglang", {"/server_info": {"max_running_requests": 48}}, 48),
        ("sglang", {"/server_info": {"max_running_requests": 48, "dp_size": 2}}, None),
        ("someone", {}, None),
    ],
)
def test_slots_are_read_where_a_server_states_them(owner, pages, slots):
    assert discovered(listing(owned_by=owner) | pages).slots == slots
