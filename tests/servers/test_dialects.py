"""What the dialects read from servers that CI does not run. The pages follow each server's source."""

import asyncio

import pytest
from aiohttp import web

from assay.client.dialects import dialect_named
from assay.client.dialects.counters import Counters
from assay.client.discovery import discover
from assay.client.transport import Transport
from assay.errors import ServerError
from assay.records import Speculation
from assay.settings import Settings
from tests.support.mock_server import serve_app

TENSORRT = {
    "/v1/models": {"data": [{"id": "m", "owned_by": "tensorrt_llm"}]},
    "/version": {"version": "1.3.0"},
}
TENSORRT_PAGE = """\
trtllm_model_config_info{model="m",dtype="bfloat16",max_model_len="8192"} 1.0
trtllm_speculative_config_info{spec_method="Eagle",spec_num_tokens="3",spec_draft_model="head"} 1.0
trtllm_kv_cache_max_blocks{model_name="m"} 100.0
trtllm_kv_cache_tokens_per_block{model_name="m"} 32.0
"""


def discovered(pages, dialect=None):
    async def page(request):
        found = pages.get(request.path)
        if isinstance(found, str):
            return web.Response(text=found)
        return web.json_response(found or {}, status=200 if found else 404)

    async def ask(url):
        transport = Transport(url, Settings())
        try:
            return await discover(transport, None, dialect)
        finally:
            await transport.close()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", page)
    with serve_app(app) as url:
        return asyncio.run(ask(url))


def test_tensorrt_states_its_settings_on_its_prometheus_page():
    server = discovered(TENSORRT | {"/prometheus/metrics/": TENSORRT_PAGE})
    assert (server.dialect, server.version) == ("tensorrt-llm", "1.3.0")
    assert (server.context_tokens, server.kv_capacity_tokens) == (8192, 3200)
    assert server.speculation == Speculation(enabled=True, method="Eagle", draft_tokens=3)
    dialect = dialect_named(server.dialect)
    assert dialect.draft_model(server.says) == "head"
    assert set(dialect.configuration(server.says)) == {
        "trtllm_model_config_info",
        "trtllm_speculative_config_info",
    }


def test_tensorrt_without_that_page_states_only_its_version():
    server = discovered(TENSORRT)
    assert (server.version, server.context_tokens, server.kv_capacity_tokens) == ("1.3.0", None, None)
    assert server.speculation.enabled is None


def tensorrt_counters(drafted, accepted, generated, cached):
    lines = [f"trtllm_generation_tokens_total {generated}", f"trtllm_prompt_cached_tokens_total {cached}"]
    for name, counts in (("drafted", drafted), ("accepted", accepted)):
        series = f"trtllm_spec_decode_{name}_tokens_total"
        lines += [f'{series}{{token_position="{at}"}} {tokens}' for at, tokens in enumerate(counts)]
    # These are sampled from iterations, so they lag and may undercount.
    lines += ["trtllm_spec_decode_num_draft_tokens_total 1", "trtllm_spec_decode_num_accepted_tokens_total 1"]
    return Counters("\n".join(lines))


def test_tensorrts_counters_give_the_acceptance_length():
    before = tensorrt_counters([5, 5], [4], generated=9, cached=0)
    after = tensorrt_counters([15, 15], [12, 3], generated=30, cached=64)
    drafting = after.drafting_since(before)
    assert (drafting.length, drafting.drafted, drafting.position_rates) == (2.1, 20, [0.8, 0.3])
    assert (after.tokens_generated_since(before), after.tokens_from_cache_since(before)) == (21, 64)
    assert before.drafting_since(after) is None  # It has restarted.


def test_mlx_lm_is_asked_for_the_model_that_it_has_and_names_its_version_in_a_reply():
    reply = {
        "system_fingerprint": "0.32.2-0.32.5-macOS-15.5-arm64-applegpu_g14g",
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "length"}
        ],
    }
    pages = {
        "/v1/models": {"data": [{"id": "cached/one"}, {"id": "cached/two"}]},
        "/v1/chat/completions": reply,
    }
    server = discovered(pages, "mlx-lm")
    assert (server.model, server.version) == ("default_model", "0.32.2")
    with pytest.raises(ServerError, match="Choose one with --model: cached/one, cached/two"):
        discovered(pages)
