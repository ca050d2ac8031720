import pytest
import torch
from safetensors.torch import load_file

from assay.engine.drafters.trained.dflash import default_taps
from assay.errors import InputError
from tests.drafters.test_networks import TOKENS, propose
from tests.drafters.tiny import METHODS, edited, engine_for
from tests.engine.toys import write_checkpoint


def setting(**changes):
    return lambda config, tensors: config.update(changes)


def block_setting(**changes):
    return lambda config, tensors: config["dflash_config"].update(changes)


def tensor(name, change):
    return lambda config, tensors: tensors.update({name: change(tensors.get(name))})


def without(name):
    return lambda config, tensors: tensors.pop(name)


@pytest.mark.parametrize(
    ("method", "change", "named"),
    [
        ("dflash2", without("layers.0.mlp_conv.base_kernel"), "lacks.*layers.0.mlp_conv.base_kernel"),
        ("eagle3", without("midlayer.hidden_norm.weight"), "lacks.*midlayer.hidden_norm.weight"),
        ("mtp", without("model.layers.6.eh_proj.weight"), "lacks.*model.layers.6.eh_proj.weight"),
        ("eagle3", without("d2t"), "lacks.*d2t"),
        ("dflash", tensor("fc.bias", lambda _: torch.ones(32)), "no use for.*fc.bias"),
        ("dflash2", setting(architectures=["DFlashDraftModel"]), "no use for.*candidate_selector"),
        ("dflash", tensor("fc.weight", lambda t: t.T), r"fc.weight has the shape \[96, 32\]"),
        ("dflash", tensor("norm.weight", lambda t: t * torch.nan), "norm.weight holds NaN"),
        ("dflash", tensor("fc.weight", lambda t: t.to(torch.float8_e4m3fn)), "quantised"),
        ("eagle3", tensor("d2t", lambda t: t + torch.arange(len(t))), "must hold offsets"),
        ("dflash", setting(hidden_size=64), "hidden_size = 64, but the target has 32"),
        ("eagle3", setting(vocab_size=9), "vocab_size = 9"),
        ("dflash", setting(num_target_layers=36), "num_target_layers = 36"),
        ("dflash", block_setting(target_layer_ids=[1, 2, 6]), "layer 6"),
        ("dflash", block_setting(mask_token_id=None), "mask_token_id"),
        ("dflash", block_setting(use_swa=True), "use_swa"),
        ("dflash", block_setting(projector_type="new"), "dflash_config.projector_type"),
        ("dflash", setting(attention_sink_bias=True), "attention_sink_bias"),
        ("dflash", setting(rope_parameters={"rope_type": "yarn"}), "yarn RoPE"),
        ("dflash", setting(num_attention_heads="four"), "num_attention_heads"),
        ("dflash", setting(dflash_config=[1]), "config.json"),
        ("eagle3", setting(norm_before_fc=True), "norm_before_fc"),
        ("eagle3", setting(eagle_config={"use_aux_hidden_state": False}), "use_aux_hidden_state"),
        ("eagle3", setting(architectures=["EagleLlamaForCausalLM"]), "EagleLlamaForCausalLM"),
        ("mtp", setting(num_nextn_predict_layers=3), "num_nextn_predict_layers = 3"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_name(target, drafters, tmp_path, method, change, named):
    with pytest.raises(InputError, match=named):
        engine_for(target, edited(drafters[method], tmp_path / "drafter", change))


@pytest.mark.parametrize("method", METHODS)
def test_a_target_of_the_same_shape_with_other_weights_is_refused(drafters, tmp_path, method):
    with pytest.raises(InputError, match="other weights"):
        engine_for(write_checkpoint(tmp_path, seed=1, num_hidden_layers=6), drafters[method])


@pytest.mark.parametrize(
    ("method", "options", "depth", "named"),
    [
        ("dflash", {}, 8, "at most 7"),
        ("dflash", {"tree": "1000"}, None, "tree=1000"),
        ("dflash", {"tree": "8", "sampling": "probabilistic"}, None, "not sampled"),
        ("dflash", {"shortlist": "maybe"}, None, "off or on or shadow"),
        ("eagle3", {"tree": "8"}, None, "No draft option 'tree'"),
    ],
)
def test_bad_options_are_refused(target, drafters, method, options, depth, named):
    with pytest.raises(InputError, match=named):
        engine_for(target, drafters[method], options, draft_tokens=depth)


def test_a_target_without_an_mtp_head_says_so(target):
    with pytest.raises(InputError, match="no MTP head"):
        engine_for(target, "mtp")


def test_older_files_get_evenly_spaced_taps():
    assert (default_taps(36, 5), default_taps(36, 1)) == ((1, 9, 17, 25, 33), (18,))


def assert_same_proposals(one, other):
    for first, second in zip(*(propose(engine, TOKENS)[0].proposals for engine in (one, other)), strict=True):
        assert first.ids.tolist() == second.ids.tolist()
        assert first.probs == pytest.approx(second.probs, abs=1e-5)


def as_speculators(config, tensors):
    own = {key: config.pop(key) for key in ("draft_vocab_size", "eagle_aux_hidden_state_layer_ids")}
    nested = dict(config)
    config.clear()
    config.update(
        own, speculators_model_type="eagle3", transformer_layer_config=nested, norm_before_residual=False
    )
    for name in list(tensors):
        tensors[name.replace("midlayer.", "layers.0.")] = tensors.pop(name)


def with_block_size_on_top(config, tensors):
    config["block_size"] = config["dflash_config"].pop("block_size")
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("eagle3", as_speculators),
        ("eagle3", setting(architectures=["LlamaForCausalLM"])),
        ("dflash", with_block_size_on_top),
    ],
)
def test_other_published_layouts_load_the_same_network(target, drafters, tmp_path, method, change):
    other = edited(drafters[method], tmp_path / "drafter", change)
    assert_same_proposals(engine_for(target, drafters[method]), engine_for(target, other))


def test_eagle3_reads_the_inputs_of_its_default_layers(target, drafters, tmp_path):
    folder = edited(drafters["eagle3"], tmp_path / "drafter", setting(eagle_aux_hidden_state_layer_ids=None))
    assert engine_for(target, folder).drafter.taps == (1, 2, 2)  # what enters layers 2, 6 // 2 and 6 - 3


@pytest.mark.parametrize(
    ("on_top", "nested", "taps"),
    [(None, [0, 2, 5], (0, 2, 5)), ([1, 3, 5], None, (0, 2, 4)), ([1, 3, 5], [1, 3, 5], (0, 2, 4))],
)
def test_eagle3_numbers_its_layers_as_the_server_that_reads_the_key(
    target, drafters, tmp_path, on_top, nested, taps
):
    key = "eagle_aux_hidden_state_layer_ids"
    change = setting(**{key: on_top, "eagle_config": {key: nested}})
    assert engine_for(target, edited(drafters["eagle3"], tmp_path / "drafter", change)).drafter.taps == taps


def as_mimo(name, weight):
    name = name.replace("layers.6", "mtp_layers.0").replace("shared_head.norm", "final_layernorm")
    name = name.replace(".enorm", ".token_layernorm").replace(".hnorm", ".hidden_layernorm")
    if "eh_proj" in name:
        return name.replace("eh_proj", "input_proj"), torch.cat(weight.chunk(2, 1)[::-1], 1)
    return name, weight


@pytest.mark.parametrize("renamed", [lambda *pair: pair, as_mimo], ids=["deepseek", "mimo"])
def test_an_mtp_head_inside_the_target_uses_the_whole_shared_head(target, drafters, tmp_path, renamed):
    def whole_vocabulary(config, tensors):
        del config["draft_vocab_size"], tensors["lm_head.weight"], tensors["d2t"], tensors["t2d"]

    alone = edited(drafters["mtp"], tmp_path / "alone", whole_vocabulary)

    def add_head(config, tensors):
        config["num_nextn_predict_layers"] = 1
        tensors.update(renamed(*pair) for pair in load_file(alone / "model.safetensors").items())

    inside = edited(target, tmp_path / "inside", add_head)
    assert_same_proposals(engine_for(target, alone), engine_for(inside, "mtp"))
