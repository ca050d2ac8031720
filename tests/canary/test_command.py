"""What `assay canary` writes, keeps of a model, and refuses."""

import json

import pytest

from tests.canary.configs import CONFIGS, saved

pytest.importorskip("gguf")
LLAMA = CONFIGS["llama3"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def test_the_seed_decides_every_byte(assay, tmp_path):
    for out, seed in (("a", 0), ("b", 0), ("c", 1)):
        assert assay("canary", "--out", out, "--gguf", "--seed", seed).exit_code == 0
    a, b, c = (files(tmp_path / out) for out in "abc")
    assert a == b
    assert a["model.safetensors"] != c["model.safetensors"] and a["canary.gguf"] != c["canary.gguf"]
    assert sum(map(len, a.values())) < 4_000_000


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("llama3", {"num_attention_heads": 8, "num_key_value_heads": 2, "rope_theta": 500_000}),
        ("llama3", {"rope_scaling": LLAMA["rope_scaling"], "max_position_embeddings": 131_072}),
        ("mistral", {"num_attention_heads": 4, "num_key_value_heads": 4, "sliding_window": None}),
        ("sliding", {"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"]}),
        ("sliding", {"rope_scaling": {"rope_type": "linear", "factor": 8}, "rope_theta": 1e6}),
        ("experts", {"num_experts": 8, "num_experts_per_tok": 2}),
        ("hybrid", {"layer_types": ["linear_attention", "full_attention"], "rope_theta": 1e7}),
    ],
)
def test_like_keeps_what_selects_server_code(canary, name, kept):
    assert kept.items() <= config_of(canary(name)).items()


def test_like_reads_a_folder_a_bom_and_rotary_settings_by_layer_type(assay, tmp_path):
    rope = {
        "full_attention": {"rope_type": "linear", "factor": 2, "rope_theta": 5e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
    }
    config = {"model_type": "gemma3_text", "num_key_value_heads": 1, "max_position_embeddings": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_parameters": rope}), "utf-8-sig")
    printed = assay("canary", "--out", "out", "--like", tmp_path).output
    assert "4 query heads on 1, a sliding window of 128, linear rotary scaling, a window of 32,768" in printed
    written = config_of(tmp_path / "out")
    assert (written["rope_theta"], written["rope_local_base_freq"]) == (5e5, 2e4)


def test_like_fetches_only_the_config_of_a_hub_model(assay, tmp_path, monkeypatch):
    asked = []
    saved(tmp_path, CONFIGS["experts"]).rename(tmp_path / "config.json")
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda *name, **how: asked.append((*name, how)) or tmp_path
    )
    assert "2 of 8 experts" in assay("canary", "--out", "out", "--like", "owner/huge").output
    assert asked == [("owner/huge", {"revision": None, "allow_patterns": ["config.json"]})]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "bert, which is none of llama, mistral"),
        ([], "Expected object"),
        (LLAMA | {"num_attention_heads": "many"}, "num_attention_heads"),
        (LLAMA | {"num_key_value_heads": 0}, "num_key_value_heads"),
        (LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rotary scaling"),
        (LLAMA | {"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 0.7}}, "mscale"),
        (LLAMA | {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "ignore the beta_fast"),
        (CONFIGS["qwen2"] | {"use_sliding_window": True}, "use_sliding_window"),
        (CONFIGS["mistral"] | {"sliding_window": 4096}, "ignore the sliding window"),
    ],
)
def test_what_cannot_be_kept_is_refused_before_anything_is_written(assay, tmp_path, config, cause):
    result = assay("canary", "--out", "out", "--gguf", "--like", saved(tmp_path, config))
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("like", "cause"),
    [("absent.json", "no file or folder"), (".", "no config.json"), ("bytes", "like bytes")],
)
def test_a_model_that_cannot_be_read_is_named(assay, tmp_path, like, cause):
    (tmp_path / "bytes").write_bytes(b"GGUF\xff\xfe")
    result = assay("canary", "--out", "out", "--like", like)
    assert result.exit_code == 2 and cause in result.stderr


def test_only_a_canary_is_overwritten_and_its_old_gguf_goes(assay, tmp_path):
    (tmp_path / "model").mkdir()
    real = saved(tmp_path, LLAMA).rename(tmp_path / "model/config.json")
    for out in ("model", real):
        assert assay("canary", "--out", out, "--like", "model").exit_code == 2
    assert config_of(tmp_path / "model") == LLAMA
    assert assay("canary", "--out", "out", "--gguf").exit_code == 0
    assert assay("canary", "--out", "out", "--like", "model").exit_code == 0
    assert {"canary.gguf", "Modelfile"}.isdisjoint(files(tmp_path / "out"))
