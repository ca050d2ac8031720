"""What hosted APIs refuse is learnt, and raises no false alarm."""

import pytest
from aiohttp import web

from assay import AssayError, check
from assay.probes.framework.session import Progress
from tests.faults.outcomes import failed, status
from tests.support.mock_server import Behaviour, Mock, serve_app

PROBES = "completion,structured,tools"


def refusing(condition):
    return lambda body: 400 if condition(body) else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "condition", "told"),
    [
        ("scripted-plain", lambda body: body["max_tokens"] < 16, "raised to the 16"),
        ("scripted-plain", lambda body: body.get("temperature", 1) != 1, "temperature of 0"),
        ("scripted", lambda body: body["max_tokens"] > 8192, "held to the 8,192"),
    ],
)
def test_a_refusal_is_learnt_and_the_audit_passes(serve, plain_openai, audit, model, condition, told):
    result = audit(plain_openai(serve(model), request=refusing(condition)), PROBES)
    assert not failed(result) and status(result, "tools.parsed") == "pass"
    assert told in result.find("run.extensions").summary


def test_kimi_k3_alone_may_leave_three_tokens_out_of_its_usage(serve, plain_openai, audit):
    def unbilled(chunk, body):
        if usage := chunk.get("usage"):
            chunk["prompt_token_ids"] = [0] * (usage["prompt_tokens"] + 3)

    urls = [plain_openai(serve(), chunk=unbilled, listed={"id": name}) for name in ("Kimi-K3", "other")]
    assert [status(audit(url, "completion"), "protocol.usage") for url in urls] == ["pass", "fail"]


def test_a_base_url_need_not_end_in_v1(audit):
    mock, app = Mock(Behaviour()), web.Application()
    app.router.add_get("/v1beta/openai/models", mock._models)
    app.router.add_post("/v1beta/openai/chat/completions", mock._chat)
    with serve_app(app) as url:
        assert audit(f"{url}/v1beta/openai/", "completion").verdict == "pass"


def test_a_redirect_names_the_new_address_and_is_not_followed(mock, audit):
    elsewhere, app = mock(), web.Application()

    async def moved(request):
        raise web.HTTPTemporaryRedirect(f"{elsewhere.url}/v1/models")

    app.router.add_get("/v1/models", moved)
    with serve_app(app) as url, pytest.raises(AssayError, match=f"redirects to {elsewhere.url}"):
        audit(url, "completion")


def test_the_audited_model_is_named_among_several(audit):
    mock, app = Mock(Behaviour()), web.Application()

    async def models(request):
        return web.json_response({"data": [{"id": "mock-model"}, {"id": "tuned", "parent": "mock-model"}]})

    app.router.add_get("/v1/models", models)
    app.router.add_post("/v1/chat/completions", mock._chat)
    with serve_app(app) as url:
        assert (
            "also lists tuned: choose one with --model" in audit(url, "completion").find("run.model").summary
        )


def test_the_cost_is_told_before_the_first_probe(mock, tmp_path):
    class Listens(Progress):
        def say(self, message):
            said.append((message, len(server.bodies)))

    said, server = [], mock()
    check(server.url, probes="completion", out=tmp_path / "run", page=False, progress=Listens())
    assert "will use about" in said[0][0] and said[0][1] <= 3
