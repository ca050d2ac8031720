"""Tells a prompt file's format from its name and its opening, and reads it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from assay.errors import InputError
from assay.evidence.manifest import Prompt
from assay.promptfiles.bodies import read_prompt
from assay.promptfiles.conversations import joined
from assay.promptfiles.documents import json_entries, yaml_entries
from assay.promptfiles.entries import Entry, within_limit
from assay.promptfiles.fields import ID_FIELDS
from assay.promptfiles.parquet import parquet_entries
from assay.promptfiles.tables import opens_as_table, table_entries
from assay.suites.download import is_parquet
from assay.userfiles import InvalidJson, lines_of, read_text

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".psv"}
_YAML_SUFFIXES = {".yaml", ".yml"}
# Read as lines, their markup would be sent as prompts.
_UNREAD_SUFFIXES = {".xlsx", ".xls", ".ods", ".docx", ".rtf", ".pdf", ".xml", ".html", ".toml", ".arrow"}
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*"|\[\s*["{\[\]]|"[^\n]*"[ \t]*(\n|$))')
_OPENS_AS_YAML = re.compile(
    r"(?:\s*+(?:#|---).*+)*+\s*+(?:(?:prompts|messages): *\n *-|- +(?:id|prompt|messages|role):\s)"
)


def read_prompts(path: str | Path) -> list[Prompt]:
    """Raises InputError, with the line and the cause, for whatever is not understood."""
    source = f"the prompt file {path}"
    entries = within_limit(_entries(path, source), source)
    if not entries:
        raise InputError(f"The prompt file {path} holds no prompts. Add one, or leave --prompts out.")
    entries = joined(entries)
    prompts = _named(entries, ID_FIELDS)
    if len({prompt.id for prompt in prompts}) < len(prompts):
        prompts = _named(entries, ("id",))  # A data set may hold several rows for one question_id.
    seen = set()
    for entry, prompt in zip(entries, prompts, strict=True):
        if prompt.id in seen:
            raise entry.error(f"repeats the id {prompt.id!r}. Make ids unique.")
        seen.add(prompt.id)
    return prompts


def _named(entries: list[Entry], id_fields: tuple[str, ...]) -> list[Prompt]:
    return [read_prompt(entry, str(number), id_fields) for number, entry in enumerate(entries, 1)]


def _entries(path: str | Path, source: str) -> Iterable[Entry]:
    suffix = Path(Path(path).name.lower().removesuffix(".gz").removesuffix(".txt")).suffix
    if suffix == ".parquet" or is_parquet(path):
        return parquet_entries(path, source)
    if suffix in _UNREAD_SUFFIXES:
        raise InputError(f"Assay reads no {suffix} files. Save {source} as CSV, JSONL or plain text.")
    text = read_text(path, "prompt file")
    if suffix in _TABLE_SUFFIXES:
        return table_entries(text, source)
    if suffix in _YAML_SUFFIXES:
        return yaml_entries(text, source)
    if _JSON_SUFFIXES.intersection(Path(str(path).lower()).suffixes):
        return json_entries(text, source)
    return _entries_by_opening(text, source)


def _entries_by_opening(text: str, source: str) -> Iterable[Entry]:
    if _OPENS_AS_JSON.match(text):
        try:
            return json_entries(text, source)
        except InvalidJson:
            if not text.lstrip().startswith('"'):  # Plain text and tables may open with a quotation.
                raise
    if _OPENS_AS_YAML.match(text):
        return yaml_entries(text, source)
    if opens_as_table(text):
        return table_entries(text, source)
    return _lines(text, source)


def _lines(text: str, source: str) -> Iterator[Entry]:
    for number, line in enumerate(lines_of(text), 1):
        prompt = line.lstrip("\ufeff").strip()  # Files that were joined keep their byte-order marks.
        if prompt:
            yield Entry(f"Line {number} of {source}", prompt)
