"""A faulty server for each check that no other quick test makes fail."""

import contextlib
import itertools
import json
from dataclasses import replace

import pytest

from assay import Verdict, compare, judge
from assay.engine.sequence import Sequence
from tests.support.mock_server import serve_app
from tests.tasks.test_harness_files import lm_eval


def dropping(field):
    def request(body):
        body.pop(field, None)

    return {"request": request}


def no_role(part, body):
    part.pop("role", None)


def end_of_turn_left(chunk, body):
    for choice in chunk["choices"]:
        part = choice.get("delta", choice.get("message"))
        if part is not None and choice["finish_reason"] == "stop":
            part["content"] = (part.get("content") or "") + "<|im_end|>"


def second_choice(chunk, body):
    chunk["choices"] += [choice | {"index": 1} for choice in chunk["choices"]]


def wrong_total(chunk, body):
    if chunk.get("usage"):
        chunk["usage"]["total_tokens"] += 1


def all_cached(chunk, body):
    if chunk.get("usage"):
        chunk["usage"]["prompt_tokens_details"] = {"cached_tokens": chunk["usage"]["prompt_tokens"] - 1}


def any_seed():
    seeds = itertools.count()
    return {"request": lambda body: body.update(seed=next(seeds))}


def entries_lost_with_a_stop(chunk, body):
    for choice in chunk["choices"] if "stop" in body else ():
        if entries := (choice.get("logprobs") or {}).get("content"):
            del entries[0]


def without_logprobs(body):
    for field in ("logprobs", "top_logprobs"):
        body.pop(field, None)


def stops_in_reasoning(part, body):
    if "stop" in body:
        part.update(content="", reasoning=(part.get("reasoning") or "").partition(body["stop"][0])[0])


def text_after_a_call(part, body):
    if part.get("tool_calls") and not body.get("stream"):
        part["content"] = "Is there anything else?"


def end_token_passed_over(chunk, body):
    for choice in chunk["choices"]:
        if entries := (choice.get("logprobs") or {}).get("content"):
            entries.append(entries[0] | {"token": "user", "bytes": None})


# By check: the probe that shows it, and the hooks of a proxy before the engine.
PROXIED = {
    "protocol.markup": ("completion", {"chunk": end_of_turn_left}),
    "protocol.spelt": ("tools", {"part": text_after_a_call}),
    "protocol.end_of_turn": ("tools", {"chunk": end_token_passed_over}),
    "protocol.usage": ("completion", {"chunk": wrong_total}),
    "protocol.wire": ("completion", {"chunk": second_choice}),
    "cache.hits": ("cache", {"chunk": all_cached}),
}
# These gate only under --require.
EXTENSIONS = {
    "reasoning.effort": ("reasoning", dropping("reasoning_effort")),
    "reasoning.stop": ("reasoning", {"part": stops_in_reasoning}),
    "sampling.extra_filters": ("sampling", dropping("min_p")),
    "sampling.logprobs_held_back": ("sampling", {"chunk": entries_lost_with_a_stop}),
    "sampling.logprobs_offered": ("sampling", {"request": without_logprobs}),
    "sampling.seed": ("sampling", any_seed()),
    "stream.choices": ("stream", dropping("n")),
    "stream.envelope": ("stream", {"part": no_role}),
    "stream.max_completion_tokens": ("stream", dropping("max_completion_tokens")),
    "tools.single_call": ("tools", dropping("parallel_tool_calls")),
}
PLANTED = {
    "reasoning.answer": "reasoning-empty-answer",
    "reasoning.budget": "reasoning-control-ignored",
}


@pytest.fixture
def faulty(engine, proxy_of):
    """`faulty(probe, hooks)` is the URL of a proxy. A model that does not reason is quicker."""
    with contextlib.ExitStack() as stack:

        def start(probe, hooks):
            upstream = engine("scripted" if probe == "reasoning" else "scripted-plain", None)
            return stack.enter_context(serve_app(proxy_of(upstream, **hooks).app()))

        yield start


@pytest.mark.parametrize("check", PROXIED)
def test_a_breach_fails(check, faulty, audit):
    probe, hooks = PROXIED[check]
    assert audit(faulty(probe, hooks), probe).find(check).status == "fail"


@pytest.mark.parametrize("check", EXTENSIONS)
def test_a_broken_extension_fails_only_when_required(check, faulty, audit):
    probe, hooks = EXTENSIONS[check]
    result = audit(faulty(probe, hooks), probe)
    assert result.find(check).status == "info"
    required = judge(result.run, require=check)
    assert (required.find(check).status, required.verdict) == ("fail", Verdict.FAIL)


@pytest.mark.parametrize("check", PLANTED)
def test_a_planted_fault_fails(check, engine, audit):
    assert audit(engine(fault=PLANTED[check]), "reasoning").find(check).status == "fail"


def test_reasoning_that_is_counted_by_half_fails(serve, audit):
    class Halved(Sequence):
        def update(self):
            update = super().update()
            return update and replace(update, reasoning_tokens=update.reasoning_tokens // 2)

    url = serve("scripted", parts={"sequence": Halved})
    assert audit(url, "reasoning").find("reasoning.usage").status == "fail"


def test_refused_speed_requests_earn_no_pass(faulty, audit):
    url = faulty("speed", {"request": lambda body: 400 if body.get("max_tokens") == 77 else None})
    result = audit(url, "speed", input_tokens=64, output_tokens=77, repeats=1)
    assert (result.find("speed.accepted").status, result.verdict) == ("inconclusive", Verdict.INCONCLUSIVE)


def test_a_second_bos_on_the_completions_route_is_reported(engine, audit):
    assert audit(engine(), "template").find("template.completions").status == "info"


def test_a_metric_that_is_no_share_is_said_to_be_left_out(tmp_path):
    rows = lm_eval(metrics=["exact_match", "bleu"], bleu=31.5)
    samples = tmp_path / "samples.jsonl"
    samples.write_text("\n".join(map(json.dumps, rows)))
    finding = compare(samples, samples).find("tasks.other_metrics")
    assert finding.status == "skipped" and "bleu" in finding.summary
