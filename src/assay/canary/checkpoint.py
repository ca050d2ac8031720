"""Writes a canary's folder."""

import json
from pathlib import Path

import numpy as np

from assay.canary import tokenizer
from assay.canary.config import model_config
from assay.canary.layers import tensors_of
from assay.canary.shape import Shape, shape_like
from assay.canary.words import END_ID
from assay.errors import InputError, require

GGUF_NAME = "canary.gguf"
_MARK = "assay_canary_seed"  # in config.json, so that no other model is ever overwritten
# Ollama runs no Jinja, and by default applies a penalty that a request cannot switch off.
_MODELFILE = "Modelfile"
_MODELFILE_TEXT = f'''\
FROM ./{GGUF_NAME}
TEMPLATE """{tokenizer.GO_CHAT_TEMPLATE}"""
PARAMETER repeat_penalty 1.0
'''


def write_canary(
    out: str | Path, *, like: str | Path | None = None, gguf: bool = False, seed: int = 0
) -> Path:
    """Write a transformers checkpoint into the folder `out`, and return the folder.

    `gguf` adds `canary.gguf`, and a Modelfile for Ollama.
    `like` is a config.json, a folder with one, or a hub name. Without it the canary is a dense Llama.
    """
    return write_shape(out, Shape() if like is None else shape_like(like), gguf=gguf, seed=seed)


def write_shape(out: str | Path, shape: Shape, *, gguf: bool = False, seed: int = 0) -> Path:
    safetensors = require("safetensors.numpy", "canary", "assay canary")
    gguf_file = require("assay.canary.gguf_file", "canary", "assay canary --gguf") if gguf else None
    if gguf_file:
        gguf_file.refuse_what_gguf_loses(shape)
    folder = _claim(Path(out).expanduser())
    tensors = tensors_of(shape, seed)
    documents = {
        "config.json": model_config(shape) | {_MARK: seed},
        "generation_config.json": {"eos_token_id": END_ID, "pad_token_id": tokenizer.PADDING_ID},
        "tokenizer_config.json": tokenizer.CONFIG | {"model_max_length": shape.window},
    }
    for name, content in documents.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    tokenizer.save(folder / "tokenizer.json")
    halves = {name: values.astype(np.float16) for name, values in tensors.items()}
    # `save_file` would let only its owner read it, and servers often run as another user.
    (folder / "model.safetensors").write_bytes(safetensors.save(halves, metadata={"format": "pt"}))
    for name in (GGUF_NAME, _MODELFILE):
        (folder / name).unlink(missing_ok=True)  # An earlier one may be of another model.
    if gguf_file:
        gguf_file.write_gguf(folder / GGUF_NAME, shape, tensors)
        (folder / _MODELFILE).write_text(_MODELFILE_TEXT, encoding="utf-8", newline="\n")
    return folder


def _claim(folder: Path) -> Path:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "config.json"
    holds_a_canary = config.is_file() and _MARK.encode() in config.read_bytes()
    if any(folder.iterdir()) and not holds_a_canary:
        raise InputError(f"{folder} holds other files than a canary's. Give --out a new or empty folder.")
    return folder
