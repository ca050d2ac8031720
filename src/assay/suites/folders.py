"""Finds the files of a suite that has several, in the folder that --data names."""

import re
from collections.abc import Sequence
from pathlib import Path

from assay.errors import InputError

# The hub names its files like train-00000-of-00001.parquet.
_ENDING = r"(-00000-of-00001)?\.(jsonl?|ndjson|parquet)(\.gz)?"


def one_folder(paths: Sequence[Path], suite: str, content: str) -> Path:
    if len(paths) != 1 or not paths[0].is_dir():
        given = ", ".join(map(str, paths))
        raise InputError(f"--data {given} is not one folder. Give {suite} the folder that holds {content}.")
    return paths[0]


def find_file(folder: Path, stem: str) -> Path:
    """The file of this name, in any letter case and any format that `read_rows` takes."""
    found = sorted(
        path for path in folder.glob("*") if re.fullmatch(re.escape(stem) + _ENDING, path.name, re.IGNORECASE)
    )
    unpacked = [path for path in found if path.suffix.lower() != ".gz" or path.with_suffix("") not in found]
    if not unpacked:
        raise InputError(
            f"There is no {stem}.jsonl, .json or .parquet in {folder}, gzipped or not. Put it there, "
            "or leave --data out to download it."
        )
    if len(unpacked) > 1:
        names = " and ".join(path.name for path in unpacked)
        raise InputError(f"{folder} holds both {names}. Keep the one that you mean.")
    return unpacked[0]
