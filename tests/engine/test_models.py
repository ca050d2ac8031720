"""The forward passes, held against transformers' own on tiny random models."""

import json

import numpy as np
import pytest

from assay.engine.assembly import assemble, load
from assay.engine.checkpoint import Checkpoint
from assay.engine.config import EngineConfig
from assay.engine.models import load_model
from assay.engine.models.base import FINAL, Segment
from assay.engine.request import Request
from assay.engine.sampling import Sampling
from assay.engine.vocabulary import Vocabulary
from assay.errors import InputError
from tests.engine.toys import BYTES, generate, make_tokenizer, write_checkpoint

torch = pytest.importorskip("torch")

TOKENS = np.random.default_rng(0).integers(0, 256, 40).tolist()
SMALL = {
    "vocab_size": BYTES.size, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128,
    "bos_token_id": 0, "pad_token_id": 0, "eos_token_id": BYTES.eos_ids[0],
}  # fmt: skip
LLAMA3 = {
    "rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("llama"))


def open_model(folder, dtype="float32", **options):
    """On CUDA if there is one, where the default precision would be too coarse to compare."""
    return load_model(Checkpoint.find(str(folder)), EngineConfig(str(folder), dtype=dtype, **options))


def logits_of(model, tokens, cache=None):
    return model.forward([Segment(cache or model.new_cache(), tokens, len(tokens))])[0]


def save_reference(folder, family, **settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL | settings)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in reference.parameters():
        parameter.data += torch.randn_like(parameter) * 0.2
    reference.save_pretrained(folder)
    make_tokenizer().save(str(folder / "tokenizer.json"))
    return reference


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings", "path"),
    [
        ("llama", {"tie_word_embeddings": True}, "Llama"),
        ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}, "Llama"),
        ("mistral", {"sliding_window": None}, "Llama"),
        ("qwen2", {}, "Llama"),
        ("qwen3", {"head_dim": 16}, "Llama"),
        ("smollm3", {}, "Llama"),
        ("mistral", {"sliding_window": 6}, "GenericModel"),
        ("gemma3_text", {"sliding_window": 6, "head_dim": 8}, "GenericModel"),
        ("gpt2", {}, "GenericModel"),
        ("mixtral", {}, "GenericModel"),
        ("phi3", {}, "GenericModel"),
    ],
)
def test_logits_equal_transformers_after_rewinding_and_copying(tmp_path, family, settings, path):
    with torch.no_grad():
        expected = save_reference(tmp_path, family, **settings)(torch.tensor([TOKENS])).logits[0].numpy()
    model = open_model(tmp_path)
    assert type(model).__name__ == path
    cache = model.new_cache()
    found = [logits_of(model, [*TOKENS[:20], 1, 2, 3], cache)[:20]]
    cache.keep(20, [])
    found.append(logits_of(model, TOKENS[20:21], cache))
    found.append(logits_of(model, TOKENS[15:], cache.copy(15))[6:])
    np.testing.assert_allclose(np.concatenate(found), expected, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "name"), [("mamba", "MambaForCausalLM"), ("bert", "BertLMHeadModel")])
def test_a_model_that_cannot_be_rewound_is_refused_by_name(tmp_path, family, name):
    save_reference(tmp_path, family)
    with pytest.raises(InputError, match=name):
        open_model(tmp_path)


@pytest.mark.slow
def test_taps_are_transformers_hidden_states(tmp_path):
    with torch.no_grad():
        states = save_reference(tmp_path, "llama")(
            torch.tensor([TOKENS]), output_hidden_states=True
        ).hidden_states
    model = open_model(tmp_path)
    cache = model.new_cache((2, 0, FINAL))
    logits_of(model, TOKENS, cache)
    expected = torch.cat([states[3], states[1], states[-1]], 2)[0]
    np.testing.assert_allclose(cache.features.cpu(), expected, atol=2e-4)


def test_a_batch_and_a_growing_cache_change_nothing(folder):
    model, tokens = open_model(folder), TOKENS * 5
    first, second = model.new_cache(), model.new_cache()
    logits_of(model, tokens[:30], first)
    long, short = model.forward([Segment(first, tokens[30:], 3), Segment(second, tokens[:5], 5)])
    np.testing.assert_allclose(
        np.concatenate([short, long]), logits_of(model, tokens)[[*range(5), -3, -2, -1]], atol=2e-4
    )


def test_each_node_of_a_tree_sees_only_its_ancestors_and_a_path_can_be_kept(folder):
    model = open_model(folder)
    cache, chain = model.new_cache((1,)), model.new_cache((1,))
    logits_of(model, TOKENS, cache)
    tree = Segment(cache, [10, 11, 12, 13, 14], 5, [-1, 0, 0, 1, 2])
    for row, path in zip(model.forward([tree])[0], tree.ancestry(), strict=True):
        np.testing.assert_allclose(
            row, logits_of(model, TOKENS + [10 + node for node in path])[-1], atol=2e-4
        )
    cache.keep(41, [42, 44])
    expected = logits_of(model, [*TOKENS, 10, 12, 14, 99], chain)[-1:]
    np.testing.assert_allclose(logits_of(model, [99], cache), expected, atol=2e-4)
    np.testing.assert_allclose(cache.features.cpu(), chain.features.cpu(), atol=2e-4)


def test_the_fp8_cache_is_a_quarter_of_the_size_and_close_but_not_equal(folder):
    exact, rounded = open_model(folder), open_model(folder, kv_cache_dtype="fp8")
    assert exact.bytes_per_token == 4 * rounded.bytes_per_token
    expected, found = logits_of(exact, TOKENS), logits_of(rounded, TOKENS)
    assert 0.001 < np.abs(found - expected).mean() < 0.25 * expected.std()


def test_bfloat16_is_close(folder):
    expected = logits_of(open_model(folder), TOKENS)
    assert 0 < np.abs(logits_of(open_model(folder, dtype="bfloat16"), TOKENS) - expected).mean() < 0.1


def test_a_model_drafting_for_itself_is_always_accepted(folder):
    config = EngineConfig(str(folder), draft=str(folder), dtype="float32")
    (result,) = generate(assemble(config, load(config)), Request(TOKENS, 41, Sampling(0), ignore_eos=True))
    assert result.sequence.rounds == [(3, 3)] * 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 5}, "lacks 'model.layers.4"),
        ({"num_hidden_layers": 2}, "does not explain"),
        ({"num_key_value_heads": 4}, "does not run"),
    ],
)
def test_weights_that_do_not_fit_the_config_are_refused(tmp_path, change, message):
    config = write_checkpoint(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        open_model(tmp_path)


def test_a_drafter_with_another_tokenizer_is_refused(folder, tmp_path):
    make_tokenizer(("other",)).save(str(write_checkpoint(tmp_path) / "tokenizer.json"))
    with pytest.raises(InputError, match="another tokenizer"):
        load(EngineConfig(str(folder), draft=str(tmp_path)))


def test_sentencepiece_tokens_decode_and_spell_without_the_added_space():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    names = ["</s>", "\u2581", "a", "\u2581a", "<0xC3>", "<0xA9>"]
    tokenizer = Tokenizer(
        models.BPE({n: i for i, n in enumerate(names)}, [("\u2581", "a")], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback()])
    vocabulary = Vocabulary(tokenizer, 7, [0])
    assert vocabulary.visible == [b"", b" ", b"a", b" a", b"\xc3", b"\xa9", b""]
    assert (vocabulary.encode("aé"), vocabulary.spell("aé")) == ([3, 4, 5], [2, 4, 5])


@pytest.mark.parametrize("published", ["float32", "bfloat16"])
@pytest.mark.parametrize("scale", [1e-7, 0.1, 1e6])
def test_packed_weights_lose_nothing_that_fp32_would_keep(published, scale):
    from assay.engine.models.placement import Placement

    generator = torch.Generator().manual_seed(0)
    weight = (torch.randn(96, 64, generator=generator) * scale).to(getattr(torch, published))
    x = torch.randn(5, 64, generator=generator)
    found = Placement(torch.device("cpu"), torch.float32).linear(weight)(x)
    np.testing.assert_allclose(found, x.double() @ weight.double().T, atol=2e-5 * scale)
