"""Finds the entries of CSV and TSV, whatever the separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from assay.errors import InputError
from assay.promptfiles.entries import Entry
from assay.promptfiles.fields import PROMPT_FIELDS, REQUEST_FIELDS
from assay.userfiles import MAX_BYTES, lines_of
from assay.yamlfile import fold

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\0"  # No text holds it, so each row is one cell.
_HEADER_WITHIN_LINES = 20  # Room for a title and notes above it.
_HEADER_CHARACTERS = 65_536  # A longer line is no header, and its cells could fill the memory.
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)  # Excel's
_COLUMN_NAME = re.compile(r"\s*([\w.#-]+( [\w.#-]+)?)?\s*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    separator: str
    names: list[str]
    titled: bool  # other text stands above it


def find_header(text: str) -> Header | None:
    """The first line that names a prompt column. The separator is the one that sets that name apart."""
    separators, titled = _SEPARATORS, False
    for number, line in enumerate(islice(lines_of(text), _HEADER_WITHIN_LINES), 1):
        if hint := _SEPARATOR_HINT.match(line):
            separators = hint[1]
            continue
        for separator in separators:
            names = [
                fold(cell) for cell in next(_reader([line[:_HEADER_CHARACTERS]], separator, strict=False), [])
            ]
            if set(names) & set(PROMPT_FIELDS):
                return Header(number, separator if len(names) > 1 else _NO_SEPARATOR, names, titled)
        titled = titled or bool(line.strip(f" \n{separators}"))
    return None


def opens_as_table(text: str) -> bool:
    """For a file whose name does not say: a sentence may hold ", prompt," too, so only bare names count."""
    header = find_header(text)
    if header is None or header.titled or len(header.names) == 1:
        return False
    return all(name in REQUEST_FIELDS or re.fullmatch(r"[^\W_]*(_\w+)?", name) for name in header.names)


def table_entries(text: str, source: str) -> Iterator[Entry]:
    header = find_header(text)
    if header is None:
        yield from _lone_column(text, source)
        return
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Line {header.line} of {source} names the column {repeated!r} twice. Keep one.")
    unsent = ("the lines above the header",) if header.titled else ()
    for line, cells in _rows(text, source, header.separator, header.line):
        if [fold(cell) for cell in cells] == header.names:
            continue  # Files that were joined repeat their header.
        entry = Entry(f"Line {line} of {source}", dict(zip(names, cells, strict=False)), False, unsent)
        if any(cell.strip() for cell in cells[len(names) :]) or any(header.names[len(cells) :]):
            raise entry.error(
                f"has {len(cells)} cells, and the header has {len(names)}. Give every column a cell, and put "
                f"double quotes around a cell that holds {header.separator!r} or a line break."
            )
        yield entry


def _lone_column(text: str, source: str) -> Iterator[Entry]:
    """With no header, only a single column of sentences is beyond doubt."""
    readings = (_rows(text, source, separator, 0) for separator in _SEPARATORS)
    for index, rows in enumerate(zip(*readings, strict=False)):
        line, cells = rows[0]
        may_be_header = index == 0 and _COLUMN_NAME.fullmatch(cells[0])
        if may_be_header or any(len(other) > 1 for _, other in rows):
            raise _no_header(text, source)
        yield Entry(f"Line {line} of {source}", cells[0], may_be_body=False)


def _no_header(text: str, source: str) -> InputError:
    line, first = next((n, line.strip()) for n, line in enumerate(lines_of(text), 1) if line.strip())
    return InputError(
        f'Line {line} of {source} ({first[:60]!r}) is no header with a "prompt" column. Give the column '
        "that name, or, for one prompt a line, name the file .txt."
    )


def _rows(text: str, source: str, separator: str, after_line: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    reader = _reader(islice(lines_of(text), after_line, None), separator, strict=True)
    line = after_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = after_line + reader.line_num + 1
    except csv.Error as error:
        if not after_line:
            raise _no_header(text, source) from error
        raise InputError(
            f"Line {line} of {source} has a stray or unclosed double quote. "
            'Put the whole cell in double quotes, and write each one inside it as "".'
        ) from error


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    csv.field_size_limit(MAX_BYTES)  # The default, 128 KiB, is less than a long prompt.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
