"""Canaries in transformers, in the engine and in real llama.cpp."""

import random
import shutil

import pytest

from assay import check, write_canary
from assay.canary.words import CLOSING_IDS, END_ID, ids_of, random_prompt
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.models.base import Segment
from tests.canary import rescoring
from tests.canary.configs import CONFIGS, saved

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow
# A reply's mean gap is under 0.002 on a healthy server, and over 0.1 with 16 tokens in 1,000 replaced.
NOISE, CORRUPT = 0.01, 0.1
needs_llama_cpp = pytest.mark.skipif(not shutil.which(rescoring.LLAMA_SERVER), reason="needs llama-server")
MESSAGES = [{"role": "user", "content": "Say sömething.\n bazul"}]


def engine_on(folder):
    config = EngineConfig(str(folder))
    return in_background(assemble(config, load(config)))


@pytest.mark.parametrize("name", ["dense", *CONFIGS])
def test_it_writes_words_and_ends_after_a_closing_one(canary, name):
    rng = random.Random(0)
    ids = [rng.choice([rng.randrange(END_ID + 300), *sorted(CLOSING_IDS)[:1]]) for _ in range(300)]
    chances = rescoring.reference(canary(name))(torch.tensor([ids])).logits[0].softmax(-1)
    closing = torch.tensor([id_ in CLOSING_IDS for id_ in ids])
    assert chances[closing, END_ID].min() > 0.99
    assert chances[~closing, END_ID:].sum(-1).max() < 1e-9


def test_a_wrong_block_anywhere_changes_the_best_tokens(canary):
    model = rescoring.reference(canary("dense"))
    ids = ids_of(random_prompt(random.Random(0), 1048))
    prompt, rest = ids[:1000], ids[1000:]
    right = rescoring.word_logits(model, prompt, rest).argmax(-1)
    for seed in range(4):
        wrong = rescoring.word_logits(model, rescoring.corrupted(prompt, 16, seed), rest).argmax(-1)
        assert (right != wrong).sum() >= 5


@pytest.mark.parametrize("name", ["llama3", "qwen2", "yarn", "sliding", "experts", "hybrid"])
def test_the_engine_serves_what_transformers_would_write(canary, name):
    prompt = random_prompt(random.Random(0), 200)
    with engine_on(canary(name)) as url:
        reply = rescoring.post(f"{url}/v1/completions", prompt=prompt, temperature=0, max_tokens=8)
    written = ids_of(reply["choices"][0]["text"])
    assert rescoring.mean_gap(rescoring.reference(canary(name)), ids_of(prompt), written) < NOISE


@pytest.mark.parametrize("name", ["hybrid", "hybrid-experts"])
def test_the_engine_rewinds_and_copies_a_recurrent_state(canary, name):
    ids = ids_of(random_prompt(random.Random(0), 100))
    expected = rescoring.reference(canary(name))(torch.tensor([ids])).logits[0]
    model = load(EngineConfig(str(canary(name)), dtype="float32")).model

    def assert_continues(cache, stop):
        start = cache.length
        (found,) = model.forward([Segment(cache, ids[start:stop], stop - start)])
        torch.testing.assert_close(torch.tensor(found), expected[start:stop], atol=0.01, rtol=0)

    cache = model.new_cache()
    model.forward([Segment(cache, [*ids[:20], 1, 2, 3], 0)])
    cache.keep(19, [19])
    assert_continues(cache, 21)
    assert_continues(cache.copy(21), 100)
    assert_continues(cache.copy(15), 30)
    assert_continues(cache, 22)
    assert_continues(cache, 100)


def test_mistral_slides_in_every_layer(tmp_path):
    like = saved(tmp_path, CONFIGS["mistral"] | {"sliding_window": 4096})
    model = rescoring.reference(write_canary(tmp_path / "out", like=like))
    ids = ids_of(random_prompt(random.Random(0), 400))
    first, second = (rescoring.word_logits(model, [start, *ids], [0]) for start in (1, 2))
    assert torch.equal(first, second)


def test_a_default_check_of_the_engine_passes(canary, tmp_path):
    with engine_on(canary("dense")) as url:
        result = check(url, out=tmp_path / "run", skip="speed", page=False)
    assert result.verdict == "pass", result.reason
    assert result.find("run.canary") and "tools" in result.not_covered


@pytest.mark.e2e
@needs_llama_cpp
@pytest.mark.parametrize("name", ["dense", *CONFIGS])
def test_llama_cpp_writes_what_transformers_would(canary, name):
    import transformers

    folder = canary(name)
    with rescoring.llama_cpp(folder) as server:
        replies = [rescoring.greedy_reply(server.url, seed) for seed in range(2)]
        chat = rescoring.post(f"{server.url}/v1/chat/completions", messages=MESSAGES, temperature=0)
    model = rescoring.reference(folder)
    for seed, (prompt, reply) in enumerate(replies):
        assert rescoring.mean_gap(model, prompt, reply) < NOISE
        assert rescoring.mean_gap(model, rescoring.corrupted(prompt, 16, seed), reply) > CORRUPT
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    reply = ids_of(chat["choices"][0]["message"]["content"])
    assert chat["choices"][0]["finish_reason"] == "stop" and reply[-1] in CLOSING_IDS
    assert rescoring.mean_gap(model, prompt, reply) < NOISE


@pytest.mark.e2e
@needs_llama_cpp
def test_quantised_caches_load_and_the_coarser_lies_further_off(canary):
    gaps = []
    for kind in ("q8_0", "q4_0"):
        with rescoring.llama_cpp(canary("dense"), "-fa", "on", "-ctk", kind, "-ctv", kind) as server:
            reply = rescoring.greedy_reply(server.url, 0)
        gaps.append(rescoring.mean_gap(rescoring.reference(canary("dense")), *reply))
    assert gaps[0] < CORRUPT < gaps[1]
