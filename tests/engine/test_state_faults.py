"""Each fault in state changes a canary's reply in its own circumstance, and in no other."""

import random
from dataclasses import replace

import pytest

from assay.canary.checkpoint import write_canary
from assay.canary.words import ids_of, random_prompt
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.drafters.ngram import NgramDrafter
from assay.engine.drafters.small_model import ModelDrafter
from assay.engine.request import Request
from assay.engine.sampling import Sampling
from assay.errors import InputError
from tests.engine.toys import generate

pytest.importorskip("torch")

SHIFT_DEPTH = 1024


@pytest.fixture(scope="module", params=["lean", pytest.param("transformers", marks=pytest.mark.slow)])
def engine(request, tmp_path_factory):
    """Makes a fresh engine on the canary."""
    config = EngineConfig(str(write_canary(tmp_path_factory.mktemp("canary"))), implementation=request.param)
    loaded = load(config)
    return lambda fault=None, drafter=None: assemble(
        replace(config, fault=fault), replace(loaded, drafter=drafter)
    )


def ask(prompt_tokens, seed=0):
    prompt = ids_of(random_prompt(random.Random(seed), prompt_tokens))
    return Request(prompt, 24, Sampling(temperature=0), ignore_eos=True)


def replies(engine, *requests):
    return [result.tokens for result in generate(engine, *requests)]


def test_a_wrong_block_shows_only_after_a_hit(engine):
    faulty, request = engine("state-block-wrong"), ask(300)
    right = replies(engine(), request)
    assert replies(faulty, request) == right
    assert replies(faulty, request) != right
    assert replies(faulty, replace(request, cache_salt="cold")) == right


def test_shifted_positions_show_only_while_decoding_past_the_depth(engine):
    request = ask(SHIFT_DEPTH - 8)
    (right,) = replies(engine(), request)
    (shifted,) = replies(engine("state-position-shift"), request)
    assert shifted[:9] == right[:9]
    assert shifted != right


def test_a_model_without_positions_is_refused():
    config = EngineConfig("scripted", fault="state-position-shift")
    with pytest.raises(InputError, match="no positions"):
        assemble(config, load(config))


def test_a_crossed_row_shows_only_in_the_last_row_of_a_batch(engine):
    requests = [ask(60, seed) for seed in range(3)]
    right = replies(engine(), *requests)
    faulty = engine("state-row-crossed")
    assert [replies(faulty, request)[0] for request in requests] == right
    together = replies(engine("state-row-crossed"), *requests)
    assert together[:2] == right[:2]
    assert together[2] != right[2]


def test_a_missing_rollback_shows_only_after_a_rejected_draft(engine, tmp_path):
    request = ask(60)
    right = replies(engine(), request)
    other = load(EngineConfig(str(write_canary(tmp_path, seed=1)))).model
    stranger = ModelDrafter(other, "another canary", other.vocab_size)
    assert replies(engine(drafter=stranger), request) == right
    assert replies(engine("state-not-rolled-back", stranger), request) != right

    model = engine().scheduler.decoder.model
    itself = ModelDrafter(model, "canary", model.vocab_size)
    (never_rejected,) = generate(engine("state-not-rolled-back", itself), request)
    assert never_rejected.accepted == sum(drafted for drafted, _ in never_rejected.sequence.rounds) > 0
    assert [never_rejected.tokens] == right


@pytest.mark.parametrize(
    "fault", ["state-block-wrong", "state-position-shift", "state-row-crossed", "state-not-rolled-back"]
)
def test_a_scored_prompt_is_computed_cold(engine, fault):
    faulty, request = engine(fault, NgramDrafter(min_match=1)), ask(SHIFT_DEPTH)
    for _ in range(2):
        reply, _ = replies(faulty, request, ask(60, seed=1))
    scoring = Request(request.prompt + reply, 0, prompt_logprobs=1)
    scored, right = (generate(server, scoring)[0].sequence for server in (faulty, engine()))
    assert scored.cached_tokens == 0
    assert scored.prompt_scores == right.prompt_scores
