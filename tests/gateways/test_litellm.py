"""Audits of the scripted engine through a real LiteLLM proxy."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from assay import Ask, Scenario, Step, check, write_scenario
from assay.audit.launch import engine_command, launch
from assay.evidence.run import Run
from tests.gateways.litellm_proxy import KEY, litellm_proxy

pytestmark = pytest.mark.e2e

# Low enough to throttle an audit on a busy machine, and high enough to pass it in three minutes.
REQUESTS_A_SECOND = 7


@pytest.fixture(scope="module")
def program():
    if not os.environ.get("ASSAY_TEST_LITELLM"):
        pytest.skip("needs LiteLLM; .ci/run sets it up")
    return os.environ["ASSAY_TEST_LITELLM"]


@pytest.fixture(scope="module")
def engines(program, tmp_path_factory):
    logs = tmp_path_factory.mktemp("engines")
    with (
        launch(engine_command("scripted"), logs / "healthy.log") as healthy,
        launch(engine_command("scripted", "--fault", "tool-value-altered"), logs / "faulty.log") as faulty,
    ):
        yield {"healthy": healthy.url, "faulty": faulty.url}


@pytest.fixture(scope="module")
def proxy(program, engines, tmp_path_factory):
    def route(engine, provider="openai"):
        return {"model": f"{provider}/scripted", "api_base": f"{engines[engine]}/v1", "api_key": "none"}

    # The limited routes keep clear of LiteLLM's own faults, which the other tests show.
    limited = {"default_api_key_rpm_limit": REQUESTS_A_SECOND, "additional_drop_params": ["n"]}
    models = {name: route(name) | limited for name in engines}
    models |= {"as-openai": route("healthy"), "as-vllm": route("healthy", "hosted_vllm")}
    by_chat = {"LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES": "true"}
    with litellm_proxy(program, tmp_path_factory.mktemp("litellm"), models, **by_chat) as server:
        yield server


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ASSAY_API_KEY", KEY)


def exchanges(folder):
    with Run.open(folder) as run:
        return [run.exchanges.by_id(name) for name in run.exchanges.ids()]


def with_status(result, status):
    return {finding.check for finding in result.findings if finding.status == status}


def test_a_rate_limit_changes_no_failure(engines, proxy, tmp_path):
    def both_ways(name):
        # Fuzzing meets LiteLLM's fault with several prompts, which no setting avoids.
        how = {"skip": "fuzz"} if name == "healthy" else {"probes": "completion,structured,tools,stream"}
        direct = check(engines[name], out=tmp_path / f"{name}-direct", page=False, **how)
        return direct, check(proxy.url, model=name, out=tmp_path / name, page=False, **how)

    with ThreadPoolExecutor() as pool:  # Each model has its own limit, so the waits overlap.
        results = dict(zip(engines, pool.map(both_ways, engines), strict=True))

    for name, verdict in (("healthy", "pass"), ("faulty", "fail")):
        direct, proxied = results[name]
        assert any(exchange.throttled_s for exchange in exchanges(tmp_path / name))
        assert with_status(proxied, "fail") == with_status(direct, "fail")
        assert (direct.verdict, proxied.verdict) == (verdict, verdict)
    assert "tools.values" in with_status(results["faulty"][1], "fail")


def unfinished_requests(proxy, model, probe, folder):
    result = check(proxy.url, model=model, probes=probe, out=folder, page=False)
    assert with_status(result, "fail") == {"completion.finished"}
    finding = result.find("completion.finished")
    return finding.summary, [each.request.body for each in exchanges(folder) if each.id in finding.exchanges]


def test_litellm_loses_the_finish_reason_of_a_second_streamed_choice(proxy, tmp_path):
    summary, (body,) = unfinished_requests(proxy, "as-openai", "stream", tmp_path / "run")
    assert (body["n"], body["stream"]) == (2, True)
    assert "no finish reason" in summary


def test_litellm_answers_500_to_token_ids_for_hosted_vllm(proxy, tmp_path):
    summary, (body,) = unfinished_requests(proxy, "as-vllm", "distribution", tmp_path / "run")
    assert isinstance(body["prompt"][0], int)
    assert "HTTP 500" in summary


def test_litellm_mixes_the_streams_of_several_prompts(proxy, tmp_path):
    ask = Ask(prompt="", max_tokens=8, extra={"prompt": ["One two", "Red green"]})
    write_scenario(Scenario(steps=(Step("both", ask),)), file := tmp_path / "both.json")
    result = check(
        proxy.url, model="as-openai", probes="scenario", scenario=file, out=tmp_path / "run", page=False
    )
    assert "protocol.each_prompt" in with_status(result, "fail")


def test_litellm_drops_the_stop_strings_of_a_messages_request(program, engines, tmp_path):
    models = {"m": {"model": "openai/scripted", "api_base": f"{engines['healthy']}/v1", "api_key": "none"}}
    with litellm_proxy(program, tmp_path, models) as server:
        result = check(server.url, probes="routes", out=tmp_path / "run", page=False)
    assert "through Messages, the answer holds the stop string" in result.find("routes.rules").summary
