"""The brief fuzz probe, against reported faults whose thresholds and wording are drawn by seed."""

import json

import numpy as np
import pytest
from msgspec import structs

from assay import Ask, Scenario, Step, fuzz, write_scenario
from assay.asks import Format, closed_object
from assay.chat.parsers.events import Content
from assay.engine.api.prompts import Prompter
from assay.engine.decoder import Decoder
from assay.engine.faults.reported import Variant, drawn, faults_of
from assay.engine.writer import Writer
from assay.probes.framework.pacing import Progress
from tests.faults.outcomes import failed, status

SMALL = 1024  # a window that keeps the long cases short


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "model", "checks"),
    [
        ("prompt-of-draft-length", "scripted-plain", {"fuzz.prompt_length"}),
        ("long-reply", "scripted-plain", {"fuzz.long_reply"}),
        ("min-tokens-ignored", "scripted-plain", {"protocol.min_tokens"}),
        ("developer-dropped", "scripted-plain", {"fuzz.reach"}),
        ("choices-share-parser", "scripted", {"fuzz.answer"}),
        ("closing-tag-in-argument", "scripted-plain", {"tools.strict"}),
        ("unseeded-same-sample", "scripted-plain", {"fuzz.variety"}),
        ("tool-stream-usage-zero", "scripted-plain", {"protocol.usage"}),
        ("window-cache-trimmed", "scripted-plain", {"fuzz.answer"}),
    ],
)
def test_a_reported_fault_is_caught(serve, audit, fault, model, checks):
    parts = next(one.replaces for one in faults_of(drawn(1)) if one.id == fault)
    assert checks <= failed(audit(serve(model, parts=parts), "fuzz"))


def test_several_faults_in_one_server_are_each_found(serve, audit):
    parts = {fault.id: fault.replaces for fault in faults_of(Variant(sound_tokens=150))}
    names = ("prompt-of-draft-length", "long-reply", "developer-dropped", "unseeded-same-sample")
    decoder, prompter = (
        type(part, tuple(parts[name][part] for name in names if part in parts[name]), {})
        for part in ("decoder", "prompter")
    )
    result = audit(serve(parts={"decoder": decoder, "prompter": prompter}, max_model_len=SMALL), "fuzz")
    assert {"fuzz.prompt_length", "fuzz.long_reply", "fuzz.reach", "fuzz.variety"} <= failed(result)


def test_text_that_a_parser_drops_from_every_reply_is_caught(serve, audit):
    class DropsAccents(Writer):
        def take(self):
            events, scores = super().take()
            plain = (
                Content(one.text.replace("ï", "")) if isinstance(one, Content) else one for one in events
            )
            return list(plain), scores

    result = audit(serve(parts={"writer": DropsAccents}, max_model_len=SMALL), "fuzz")
    assert status(result, "fuzz.text") == "fail"


def test_an_answer_that_only_streams_lose_is_caught(serve, plain_openai, audit):
    def loses_its_vowels(part, body):
        if body.get("stream") and part.get("content"):
            part["content"] = part["content"].replace("e", "")

    found = audit(plain_openai(serve(), part=loses_its_vowels, listed={"max_model_len": SMALL}), "fuzz")
    assert "It needs stream=on" in found.find("fuzz.answer").cause


def test_a_limit_that_applies_unasked_is_caught(serve, plain_openai, audit):
    def lower_limit(body):
        body["max_tokens"] = min(body.get("max_tokens") or 10, 10)

    assert status(audit(plain_openai(serve(), request=lower_limit), "fuzz"), "fuzz.ending") == "fail"


@pytest.mark.slow
def test_a_form_that_changes_the_prompt_is_caught(serve, plain_openai, audit):
    def prints_its_parts(body):
        for message in body.get("messages", ()):
            if isinstance(message.get("content"), list):
                message["content"] = str(message["content"])

    found = audit(
        plain_openai(serve(), request=prints_its_parts, listed={"max_model_len": SMALL}), "fuzz"
    ).find("fuzz.same")
    assert found.status == "fail" and "form=one-part" in found.cause


def test_a_bias_on_one_route_is_caught_by_rescoring(serve, audit):
    class Hot(Prompter):
        def request(self, body, *given, **named):
            hot = body if hasattr(body, "messages") else structs.replace(body, temperature=2.0)
            return super().request(hot, *given, **named)

    assert (
        status(audit(serve(parts={"prompter": Hot}, max_model_len=SMALL), "fuzz"), "fuzz.rescored") == "fail"
    )


def test_an_ignored_echo_breaks_its_rule(serve, plain_openai, audit, tmp_path):
    scenario = tmp_path / "echo.json"
    scenario.write_text(json.dumps({"steps": [{"id": "a", "ask": {"prompt": "One two", "echo": True}}]}))
    url = plain_openai(serve(), request=lambda body: body.pop("echo", None) and None)
    assert status(audit(url, "scenario", scenario=str(scenario), max_tokens=8), "protocol.echo") == "fail"
    assert status(audit(serve(), "scenario", scenario=str(scenario), max_tokens=8), "protocol.echo") == "pass"


def test_one_fault_is_one_cause_and_is_shrunk(serve, tmp_path):
    result = fuzz(
        serve(fault="min-tokens-ignored", max_model_len=SMALL),
        fuzz_cases=40,
        out=tmp_path / "run",
        page=False,
    )
    causes = [finding.figures for finding in result.findings if finding.check.startswith("fuzz.cause_")]
    assert causes == [{"check": "protocol.min_tokens", "needs": {"floor": "past-the-end"}}]
    assert "min_tokens" in (tmp_path / "run/shrunk/protocol.min_tokens/issue.md").read_text()


def test_a_healthy_server_passes_and_the_coverage_is_told(assay, serve):
    done = assay("fuzz", serve(), "--fuzz-cases", 8, "--out", "run")
    assert done.exit_code == 0 and "8 cases covered" in done.stdout


def test_a_timed_fuzz_counts_down_to_its_end(serve, tmp_path):
    class Heard(Progress):
        def time_left(self, seconds):
            left.append(seconds)

    left = []
    fuzz(serve(), minutes=0.05, out=tmp_path / "run", page=False, progress=Heard())
    assert len(left) > 1 and left == sorted(left, reverse=True) and left[0] <= 3


def test_text_that_the_model_cannot_attend_to_is_caught(serve, audit):
    assert "fuzz.seen" in failed(audit(serve(fault="system-start-unseen", max_model_len=2 * SMALL), "fuzz"))


def test_a_schema_whose_keys_are_sorted_is_caught(serve, plain_openai, audit, tmp_path):
    def sorts(body):
        body.update(json.loads(json.dumps(body, sort_keys=True)))

    schema = closed_object(**{key: {"type": "boolean"} for key in ("why", "how", "sure", "answer")})
    scenario, ask = tmp_path / "order.json", Ask.chat("Answer.", format=Format(schema), max_tokens=80)
    write_scenario(Scenario(steps=(Step("only", ask),)), scenario)
    urls = (plain_openai(serve(), request=sorts), serve())
    found = [status(audit(url, "scenario", scenario=scenario), "structured.key_order") for url in urls]
    assert found == ["fail", "pass"]


def test_a_reply_that_breaks_as_it_crosses_an_edge_is_caught(serve, audit):
    class BreaksAtTheEdge(Decoder):
        def slot(self, sequence, row, depth):
            has_crossed = 512 < sequence.prompt_len < SMALL < len(sequence.tokens)
            return super().slot(sequence, np.roll(row, 7) if has_crossed else row, depth)

    url = serve(parts={"decoder": BreaksAtTheEdge}, max_model_len=2 * SMALL)
    assert "fuzz.crossing" in failed(audit(url, "fuzz"))
