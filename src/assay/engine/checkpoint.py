"""A model's files, from a folder or the hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.engine import scripted
from assay.errors import InputError

_FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt", "mask_embedding.pt"]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: str
    folder: Path

    @classmethod
    def find(cls, name: str) -> "Checkpoint":
        if name in scripted.NAMES:
            return cls(name, scripted.folder(name))
        path = Path(name).expanduser()
        if path.is_file():
            raise InputError(f"{name} is a file. Give a transformers model folder or a hub name.")
        checkpoint = cls(name, path if path.is_dir() else _from_hub(name))
        if not checkpoint.config:
            raise InputError(f"{name} has no config.json. Give a transformers model folder or a hub name.")
        return checkpoint

    def json(self, file: str) -> dict[str, Any]:
        """An empty mapping if the file is absent."""
        path = self.folder / file
        if not path.is_file():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON ({error}). Repair or download it again.") from error
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold a JSON object. Repair or download it again.")
        return content

    @property
    def config(self) -> dict[str, Any]:
        return self.json("config.json")

    @property
    def special_tokens(self) -> dict[str, str]:
        """`eos_token` and its kin, as text."""
        named = {
            key: value for key, value in self.json("tokenizer_config.json").items() if key.endswith("_token")
        }
        texts = {
            key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()
        }
        return {key: text for key, text in texts.items() if isinstance(text, str)}

    @property
    def weight_files(self) -> list[Path]:
        shards = set(self.json("model.safetensors.index.json").get("weight_map", {}).values())
        return [self.folder / shard for shard in sorted(shards)] or sorted(self.folder.glob("*.safetensors"))

    @property
    def complete(self) -> bool:
        files = self.weight_files
        return bool(files and self.config) and all(file.is_file() for file in files)

    def tensors(self) -> dict[str, Any]:
        """Every weight by name, mapped from disk."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        if not self.complete:
            raise InputError(f"{self.name} lacks its .safetensors weights. Download or convert them.")
        try:
            return {name: tensor for file in self.weight_files for name, tensor in load_file(file).items()}
        except SafetensorError as error:
            raise InputError(
                f"The weights of {self.name} are damaged ({error}). Fetch them again."
            ) from error


def _from_hub(name: str) -> Path:
    """A complete cached copy is used without asking the hub."""
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    try:
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            folder = Path(config).parent
            if Checkpoint(name, folder).complete and any(folder.glob("tokenizer*")):
                return folder
        # A mirror's description of a model can name another commit than its files come from.
        commit = Path(hf_hub_download(name, "config.json")).parent.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # The hub client raises its own, its HTTP library's, and OS errors.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{name} is not a folder, and could not be fetched from the hub ({reason}). Check the name."
        ) from error
