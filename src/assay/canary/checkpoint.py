"""Writes a canary's folder."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from assay.canary import tokenizer
from assay.canary.adapters import PEFT_PREFIX, adapter_name, adapter_tensors, peft_config
from assay.canary.config import model_config
from assay.canary.layers import tensors_of
from assay.canary.shape import Shape, shape_like
from assay.canary.weights import Array
from assay.canary.words import END_ID
from assay.errors import InputError, require

GGUF_NAME = "canary.gguf"
MOST_ADAPTERS = 256
_ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_ADAPTER = re.compile(r"adapter-\d+(\.gguf)?")
_MARK = "assay_canary_seed"  # in config.json, so that no other model is ever overwritten
# Ollama runs no Jinja, and by default applies a penalty that a request cannot switch off.
_MODELFILE = "Modelfile"
_MODELFILE_TEXT = f'''\
FROM ./{GGUF_NAME}
TEMPLATE """{tokenizer.GO_CHAT_TEMPLATE}"""
PARAMETER repeat_penalty 1.0
'''


def write_canary(
    out: str | Path, *, like: str | Path | None = None, gguf: bool = False, seed: int = 0, adapters: int = 0
) -> Path:
    """Write a transformers checkpoint into the folder `out`, and return the folder.

    `gguf` adds `canary.gguf`, and a Modelfile for Ollama.
    `adapters` adds so many LoRA adapters: PEFT folders `adapter-1` and on, with `gguf` also `adapter-1.gguf`.
    `like` is a config.json, a folder with one, or a hub name. Without it the canary is a dense Llama.
    """
    return write_shape(
        out, Shape() if like is None else shape_like(like), gguf=gguf, seed=seed, adapters=adapters
    )


def write_shape(
    out: str | Path, shape: Shape, *, gguf: bool = False, seed: int = 0, adapters: int = 0
) -> Path:
    if not 0 <= adapters <= MOST_ADAPTERS:
        raise InputError(f"A canary cannot have {adapters} adapters. Ask for 0 to {MOST_ADAPTERS}.")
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
        _write_json(folder / name, content)
    tokenizer.save(folder / "tokenizer.json")
    _write_weights(safetensors, folder / "model.safetensors", tensors)
    _remove_earlier_extras(folder)
    if gguf_file:
        gguf_file.write_gguf(folder / GGUF_NAME, shape, tensors)
        (folder / _MODELFILE).write_text(_MODELFILE_TEXT, encoding="utf-8", newline="\n")
    for number in range(1, adapters + 1):
        halves, own = adapter_tensors(shape, tensors, seed, number), folder / adapter_name(number)
        own.mkdir(exist_ok=True)
        _write_json(own / _ADAPTER_CONFIG, peft_config())
        named_for_peft = {PEFT_PREFIX + name: values for name, values in halves.items()}
        _write_weights(safetensors, own / _ADAPTER_WEIGHTS, named_for_peft)
        if gguf_file:
            gguf_file.write_adapter_gguf(own.with_suffix(".gguf"), shape, halves)
    return folder


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _write_weights(safetensors: Any, path: Path, tensors: dict[str, Array]) -> None:
    as_float16 = {name: values.astype(np.float16) for name, values in tensors.items()}
    # `save_file` would let only its owner read it, and servers often run as another user.
    path.write_bytes(safetensors.save(as_float16, metadata={"format": "pt"}))


def _remove_earlier_extras(folder: Path) -> None:
    """They may be of another model. Only files that a canary writes are removed."""
    written = [folder / GGUF_NAME, folder / _MODELFILE]
    adapters = [path for path in folder.iterdir() if _ADAPTER.fullmatch(path.name) and not path.is_symlink()]
    for path in adapters:
        written += [path / _ADAPTER_CONFIG, path / _ADAPTER_WEIGHTS] if path.is_dir() else [path]
    for path in written:
        path.unlink(missing_ok=True)
    for path in adapters:
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _claim(folder: Path) -> Path:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "config.json"
    holds_a_canary = config.is_file() and _MARK.encode() in config.read_bytes()
    if any(folder.iterdir()) and not holds_a_canary:
        raise InputError(f"{folder} holds other files than a canary's. Give --out a new or empty folder.")
    return folder
