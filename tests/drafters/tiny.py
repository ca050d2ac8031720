"""Tiny drafters for a tiny random target, behind the real command and the real engine."""

import json
import shutil

from click.testing import CliRunner
from safetensors.torch import load_file, save_file

from assay.cli import cli
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig

METHODS = ("dflash2", "dflash", "eagle3", "mtp")
PROMPTS = "Hi\nName a bird.\nCount to ten.\n"
SMALL = ("--steps", 24, "--corpus-tokens", 150, "--max-tokens", 16, "--draft-vocab", 128, "--threads", 1)


def train_tiny(target, out, *flags):
    prompts = out.parent / "prompts.txt"
    prompts.write_text(PROMPTS)
    arguments = ["train-drafter", target, "--out", out, "--prompts", prompts, *SMALL, *flags]
    return CliRunner().invoke(cli, list(map(str, arguments)))


def engine_for(target, draft=None, options=None, dtype="float32", **settings):
    config = EngineConfig(
        str(target),
        draft=draft and str(draft),
        draft_options=options or {},
        threads=1,
        dtype=dtype,
        **settings,
    )
    return assemble(config, load(config))


def edited(source, folder, change):
    """A copy of a checkpoint, after `change(config, tensors)`."""
    shutil.copytree(source, folder)
    config = json.loads((source / "config.json").read_text())
    tensors = {name: tensor.clone() for name, tensor in load_file(source / "model.safetensors").items()}
    change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder
