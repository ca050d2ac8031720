import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from assay.cli import cli
from assay.curves.file import load_curve

CURVE = """\
# Source GitHub Actions run: https://example.org/actions/runs/12
# dataset: coding | temperature: 1.0 | output_len: 4096
# thinking_on chat_template_kwargs: {"thinking": true}
# thinking_off chat_template_kwargs: {"thinking": false}
toy:
  thinking_on:
    1: 1.80
    3: 2.99
"""


def curve(*arguments):
    return CliRunner().invoke(cli, ["curve", *map(str, arguments)])


def saved(folder, text=CURVE, name="toy.yaml"):
    (folder / name).write_text(text)
    return folder / name


def test_every_published_curve_loads(shared_data):
    files = sorted((shared_data / "golden_al").glob("*/*.yaml"))
    assert len(files) == 16
    findings = json.loads(curve("check", *files, "--json").stdout)["findings"]
    assert sum(f["check"] == "curve.bounds" and f["status"] == "pass" for f in findings) == 16
    [doubt] = [f for f in findings if f["status"] in ("fail", "inconclusive")]
    assert doubt["summary"].startswith("provisional")
    assert all(load_curve(file).header.modes or load_curve(file).collection for file in files)


def test_per_mode_sampling_is_read(shared_data):
    mode = load_curve(shared_data / "golden_al/later/qwen3.8next_mtp.yaml").mode("thinking_off")
    assert mode.sampling == {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5}
    assert mode.chat_template_kwargs == {"enable_thinking": False}


@pytest.mark.parametrize(
    ("engine", "setting"),
    [
        ("sglang", "SGLANG_SIMULATE_ACC_LEN=2.99\n"),
        ("trtllm", "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=1.99\n"),
        ("vllm", '"synthetic_acceptance_length": 2.99'),
        ("atom", "--spec-decode-acceptance-length 2.99"),
        ("llama.cpp", "--spec-synth-len 2.99"),
    ],
)
def test_export_of_glm_passes_lint(shared_data, tmp_path, engine, setting):
    glm = shared_data / "golden_al/2026-08/glm5.2_mtp.yaml"
    printed = curve("export", glm, "--engine", engine, "--draft-tokens", 3, "--thinking", "on").stdout
    assert setting in printed
    recipe = saved(tmp_path, f"NUM_SPEC_TOKENS=3\n{printed.replace('--', 'serve --', 1)}", "recipe.sh")
    assert curve("lint", recipe, "--curve", glm).exit_code == 0


@pytest.mark.parametrize(("flags", "named"), [([2], "K=2"), ([3, "--thinking", "off"], "no thinking_off")])
def test_export_never_interpolates(tmp_path, flags, named):
    result = curve("export", saved(tmp_path), "--engine", "sglang", "--draft-tokens", *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert named in result.stderr


def test_a_described_mode_without_data_is_noted(tmp_path):
    result = curve("check", saved(tmp_path))
    assert result.exit_code == 0
    assert "thinking_off is described but has no data" in result.stdout


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("1.80", "2.01", 1),
        ("1.80", "0.99", 1),
        ("runs/12", "runs/0", 1),
        ("# Source", "# No", 1),
        ("1.80", "1,80", 2),
        ("1.80", ".nan", 2),
        ("3:", "1:", 2),
    ],
)
def test_a_wrong_curve(tmp_path, old, new, code):
    assert curve("check", saved(tmp_path, CURVE.replace(old, new))).exit_code == code


@pytest.mark.parametrize(
    ("value", "flags", "code"), [("3.1", [], 0), ("3.2", [], 1), ("3.2", ["--tolerance", 0.1], 0)]
)
def test_against_a_golden_curve(tmp_path, value, flags, code):
    measured = saved(tmp_path, CURVE.replace("2.99", value), "measured.yaml")
    assert curve("check", measured, "--golden", saved(tmp_path), *flags).exit_code == code


def test_a_curve_saved_on_windows(tmp_path):
    (tmp_path / "c.yaml").write_bytes(CURVE.replace("\n", "\r\n\r\n").encode("utf-16"))
    read = load_curve(tmp_path / "c.yaml")
    assert read.length("thinking_on", 3) == Decimal("2.99")
    assert read.source.endswith("runs/12")
