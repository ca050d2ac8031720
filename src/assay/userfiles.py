"""Reads text files as people really save them: any BOM, any line end, blank lines, gzip."""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from assay.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_RECORDS = 1_000_000  # More short rows than this would fill a gigabyte.
_LINE = re.compile(r".*\n|.+")


class InvalidJson(InputError):
    """The text is not JSON, so it may yet be something else."""


def read_bytes(path: str | Path, what: str, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's content, inflated if it is gzip. `what` names the file in errors ("prompt file")."""
    try:
        with Path(path).expanduser().open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = stream.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {what} {path}: {reason}. Check the path and the file.") from error
    if len(data) > max_bytes:
        raise InputError(
            f"The {what} {path} is over the limit of {max_bytes / 2**20:g} MiB. Use a part of it."
        )
    return data


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: str | Path, what: str, max_bytes: int = MAX_BYTES) -> str:
    """The file's text, without a BOM and with LF line ends."""
    data = read_bytes(path, what, max_bytes)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of the {what} {path} is not UTF-8. Save the file as UTF-8.") from error
    # A byte order in the name was guessed from NUL bytes, with no BOM, as it would be for a binary file.
    if "\0" in text or encoding.endswith(("-le", "-be")):
        raise InputError(f"The {what} {path} holds NUL bytes, so it is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> Iterator[str]:
    """Each line with its end, one at a time: a list of millions would dwarf the text."""
    return (line[0] for line in _LINE.finditer(text))


def json_values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in `text` with its line number: one document, JSONL, or indented values in a row."""
    decoder = json.JSONDecoder()
    position, line = 0, 1
    while True:
        while position < len(text) and (text[position].isspace() or text[position] == "\ufeff"):
            line += text[position] == "\n"
            position += 1
        if position == len(text):
            return
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            where, reason = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise InvalidJson(
                f"Line {where} of {source} is not valid JSON: {reason}. Fix that line."
            ) from error
        yield line, value
        line += text.count("\n", position, end)
        position = end


def read_records(path: str | Path, what: str, max_bytes: int = MAX_BYTES) -> list[tuple[int, Any]]:
    """The rows of a JSONL file or the items of a JSON list, each with its line or item number."""
    text = read_text(path, what, max_bytes)
    values = list(islice(json_values(text, f"the {what} {path}"), MAX_RECORDS + 1))
    if len(values) > MAX_RECORDS:
        raise InputError(f"The {what} {path} has over {MAX_RECORDS:,} rows. Use a part of it.")
    if len(values) == 1 and isinstance(values[0][1], list):
        return list(enumerate(values[0][1], 1))
    return values


def fold_keys(row: dict[str, Any]) -> dict[str, Any]:
    """The row with its own keys trimmed and in lower case; values are untouched."""
    return {key.strip().lower(): value for key, value in row.items()}
