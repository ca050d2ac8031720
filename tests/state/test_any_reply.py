"""Rescoring as another probe uses it, by the example in docs/reference/rescoring.md."""

import random

import pytest

from assay import check
from assay.canary.words import random_prompt
from assay.oracles.checks import observed
from assay.probes.framework import Check, NoOptions, Probe, rescoring, tally
from assay.records import Ask
from tests.core.test_docs import blocks

PROMPT = random_prompt(random.Random(0), 200)
GREEDY = Ask.chat(PROMPT, temperature=0, max_tokens=16, ignore_eos=True)


@pytest.fixture
def rescored(tmp_path):
    """Sends an ask twice, and gives the finding on its second reply, which met the cache."""

    def run(url, ask, **settings):
        async def collect(session):
            await session.candidate.ask("first", ask)
            await rescoring.rescore(session, session.candidate, await session.candidate.ask("second", ask))

        def judge(view):
            reply = view.candidate.reply("second")
            seen = observed(reply, rescoring.outcome(view, view.candidate, reply))
            yield tally(view, Check("own.rescored", "it is right", ""), lambda arm: [seen])

        probe = Probe(name="own", collect=collect, judge=judge, options=NoOptions)
        return check(url, custom=[probe], out=tmp_path / "run", page=False, **settings).find("own.rescored")

    return run


@pytest.mark.parametrize(
    "ask", [GREEDY, GREEDY.but(temperature=0.7, seed=1), GREEDY.but(turns=(), prompt=PROMPT)]
)
@pytest.mark.parametrize(("fault", "status"), [(None, "pass"), ("state-block-wrong", "fail")])
def test_a_reply_of_corrupt_state_is_wrong_and_its_token_is_named(
    serve, canary, rescored, ask, fault, status
):
    found = rescored(serve(canary, fault=fault), ask.but(max_tokens=48))
    assert found.status == status, found.summary
    assert ("of the context" in found.summary) == bool(fault)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"presence_penalty": 1}, "penalty"),
        ({"logit_bias": {5: 3}}, "forced"),
        ({"temperature": 1.5}, "above"),
    ],
)
def test_an_unknown_distribution_is_skipped_with_its_reason(serve, canary, rescored, fields, reason):
    found = rescored(serve(canary), GREEDY.but(**fields))
    assert found.status == "skipped"
    assert reason in found.summary


@pytest.mark.parametrize(("fault", "status"), [(None, "pass"), ("state-block-wrong", "fail")])
def test_the_documented_probe_confirms_what_it_suspects(serve, canary, tmp_path, fault, status):
    example = {}
    exec(blocks("docs/reference/rescoring.md", "python")[0], example)
    result = check(serve(canary, fault=fault), custom=[example["PROBE"]], out=tmp_path / "run", page=False)
    assert result.find("repeat.rescored").status == status
