"""Any probe can have a reply rescored, whichever probe sent it."""

import pytest

import assay
from assay.client.dialects import dialect_named
from assay.client.dialects.scoring import Position
from assay.oracles.rescoring import first_clear_miss, gap_to_best
from assay.probes.framework import NoOptions, Probe
from assay.records import CANDIDATE, Ask, Finding, Status

LISTED = [(7, -0.5), (8, -0.75), (9, -3.0)]


def test_a_gap_is_to_the_best_and_an_unlisted_token_lies_under_the_list():
    positions = [Position(LISTED, logprob, {}) for logprob in (-0.5, -0.75, None, -9.0)]
    assert list(map(gap_to_best, positions)) == [0, 0.25, 2.5, 8.5]
    assert [first_clear_miss(positions, near_tie) for near_tie in (0.1, 0.25, 3, 9)] == [1, 2, 3, None]


async def send_a_chat(session):
    await session.candidate.ask("story", Ask.chat("Tell me a story.", temperature=0, max_tokens=40))


async def rescore_it(session):
    reply = session.candidate.view.of_probe("sender").reply("story")
    await session.candidate.rescore("story", reply.prompt_token_ids, reply.token_ids)


def judge_it(view):
    reply = view.candidate.of_probe("sender").reply("story")
    positions = view.candidate.rescored("story", reply.prompt_token_ids, reply.token_ids).positions
    assert view.candidate.rescored("unsent", reply.prompt_token_ids, reply.token_ids).pending
    figures = {"unscored": len(reply.token_ids) - len(positions), "miss": first_clear_miss(positions, 0.5)}
    yield Finding("rescorer.best", CANDIDATE, Status.INFO, "", figures)


@pytest.mark.parametrize("penalty", [None, 5.0])
def test_a_reply_that_another_probe_sent_is_rescored(serve, tmp_path, penalty):
    def penalised(body):
        return body | {"repetition_penalty": penalty} if penalty and "messages" in body else body

    probes = [
        Probe(name="sender", collect=send_a_chat, judge=lambda view: (), options=NoOptions),
        Probe(name="rescorer", collect=rescore_it, judge=judge_it, options=NoOptions, order=60),
    ]
    result = assay.check(serve(request=penalised), custom=probes, out=tmp_path / "run", page=False)
    figures = result.find("rescorer.best").figures
    assert figures["unscored"] == 0
    assert (figures["miss"] is None) == (penalty is None)


def test_a_dialect_s_own_scoring_is_what_the_probe_sends(serve, audit, monkeypatch):
    class Marked(type(dialect_named("assay").scoring)):
        def score(self, model, text, start, **options):
            return super().score("no-such-model", text, start, **options)

    monkeypatch.setattr(type(dialect_named("assay")), "scoring", Marked())
    assert "no-such-model" in audit(serve(), distribution_tokens=1).find("distribution.sampling").summary
