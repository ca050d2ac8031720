"""From an audit of a faulty engine to a script that tells it from a healthy one."""

from pathlib import Path

import pytest

from assay import check, shrink, soak
from assay.chat.parsers.events import CallDelta
from assay.engine.sequence import Sequence
from assay.engine.writer import Writer

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "draft", "probe", "failed", "needs", "not_needed"),
    [
        ("stop-overrun", "ngram", "stream", "stream.stop", "the stop string", "`seed`"),
        (
            "reasoning-empty-answer",
            None,
            "reasoning",
            "reasoning.answer",
            "reasoning switched off",
            "`top_k`",
        ),
        pytest.param(
            "tool-markup-unparsed", None, "tools", "tools.parsed", "streaming", "`seed`", marks=slow
        ),
        pytest.param(
            "tool-value-altered", None, "tools", "tools.values", "a strict tool", "`seed`", marks=slow
        ),
        pytest.param(
            "history-rewritten", None, "template", "template.history", "role `tool`", "`seed`", marks=slow
        ),
        pytest.param(
            "runs-on-after-call", None, "tools", "protocol.spelt", "`logprobs`", "`seed`", marks=slow
        ),
        pytest.param(
            "second-user-unopened", None, "template", "template.turns", "`assistant`", "`seed`", marks=slow
        ),
        pytest.param(
            "logprobs-wrong", "ngram", "sampling", "sampling.logprobs", "`logprobs`", "`seed`", marks=slow
        ),
    ],
)
def test_one_small_request_tells_the_faulty_server_from_a_mended_one(
    serve, audit, reproduce, tmp_path, fault, draft, probe, failed, needs, not_needed
):
    faulty, mended = serve("scripted", draft, fault=fault), serve("scripted", draft)
    shrunk = shrink(audit(faulty, probe).run, failed, out=tmp_path / "shrunk")
    assert (shrunk.reached, len(shrunk.scenario.steps), shrunk.hits) == ("smallest", 1, 20)
    assert shrunk.request_bytes < 1000
    assert any(needs in need for need in shrunk.needs), shrunk.cause
    assert not_needed in shrunk.not_needed
    assert [reproduce(shrunk, url).returncode for url in (faulty, mended)] == [1, 0]
    file = str(Path(shrunk.folder) / "scenario.jsonl")
    results = [
        check(url, probes="scenario", scenario=file, out=tmp_path / name, page=False)
        for name, url in (("faulty", faulty), ("mended", mended))
    ]
    assert [result.find(shrunk.scenario.check).status for result in results] == ["fail", "pass"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "failed", "api"),
    [
        ("responses-cut-completed", "routes.ending", "Responses"),
        ("messages-named-tool-lost", "routes.rules", "Messages"),
    ],
)
def test_a_fault_of_another_api_gets_a_script(serve, audit, reproduce, tmp_path, fault, failed, api):
    faulty = serve(fault=fault)
    shrunk = shrink(audit(faulty, "routes").run, failed, out=tmp_path / "shrunk")
    assert f"the {api} API" in shrunk.needs
    assert [reproduce(shrunk, url).returncode for url in (faulty, serve())] == [1, 0]


class DropsCalls(Writer):
    def take(self):
        events, scores = super().take()
        return [event for event in events if not isinstance(event, CallDelta)], scores


class DoublesBraces(Writer):
    def write(self, text):
        super().write(text.replace("{", "{{"))


class PassesFirstEnd(Sequence):
    def commit(self, token, logits, drafted):
        if token not in self.eos_ids or token in self.tokens[self.prompt_len :]:
            return super().commit(token, logits, drafted)
        for passed in (token, *self.guide.vocabulary.spell("user")):
            self.tokens.append(passed)
            self.writer.add(passed, self.score(passed, logits))
        return self.finish(truncated=False)


@slow
@pytest.mark.parametrize(
    ("parts", "failed"),
    [
        ({"writer": DropsCalls}, "tools.parsed"),
        ({"writer": DoublesBraces}, "tools.parsed"),
        ({"sequence": PassesFirstEnd}, "protocol.end_of_turn"),
    ],
)
def test_what_only_the_tokens_show_gets_a_script(serve, audit, reproduce, tmp_path, parts, failed):
    faulty = serve(parts=parts)
    shrunk = shrink(audit(faulty, "tools").run, failed, out=tmp_path / "shrunk")
    assert len(shrunk.scenario.steps) == 1
    assert [reproduce(shrunk, url).returncode for url in (faulty, serve())] == [1, 0]


@slow
def test_a_spilling_prefill_shrinks_to_its_victim_and_one_neighbour(serve, reproduce, tmp_path):
    faulty = serve(fault="load-prefill-spills")
    run = soak(faulty, requests=120, concurrency=12, out=tmp_path / "run", page=False).run
    shrunk = shrink(run, "load.answers", out=tmp_path / "shrunk", minutes=0.5)
    assert len(shrunk.scenario.steps) == 2
    assert reproduce(shrunk, serve()).returncode == 0
