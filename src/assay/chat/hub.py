"""Fetches a hub model's template and tokenizer files, and never its weights."""

import re
from pathlib import Path

from assay.chat.limits import TemplateError

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf", ".txt")


def locate(source: str | Path, patterns: list[str]) -> Path:
    """The local path that `source` names, or a folder with the matching files of `owner/model[@revision]`."""
    path = Path(source).expanduser()
    if str(source) and path.exists():
        return path
    name = _NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None or path.suffix.lower() in _FILE_SUFFIXES:
        raise TemplateError(
            f"There is no file or folder {str(source)!r}. Give a path, or a hub name such as Qwen/Qwen3-8B."
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name[1], revision=name[2], allow_patterns=patterns))
    except Exception as error:  # the hub client's errors share no base class
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TemplateError(
            f"{source} is not a local path, and the hub did not provide it ({reason}). "
            "Check the name, set HF_TOKEN for a gated model, or give a local folder."
        ) from error
