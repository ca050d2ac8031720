"""Finds the entries of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from assay.errors import InputError, require
from assay.promptfiles.entries import Entry, within_limit
from assay.userfiles import MAX_BYTES

_BATCH_ROWS = 1024


def parquet_entries(path: str | Path, source: str) -> Iterator[Entry]:
    parquet = require("pyarrow.parquet", "data", f"Reading {source}")
    try:
        file = parquet.ParquetFile(Path(path).expanduser())
        within_limit(range(file.metadata.num_rows), source)
        groups = (file.metadata.row_group(number) for number in range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise InputError(f"Unpacked, {source} is over {MAX_BYTES // 2**20} MiB. Use a part of it.")
        rows = (row for batch in file.iter_batches(_BATCH_ROWS) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Entry(f"Row {number} of {source}", _without_nulls(row), may_be_body=False)
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"Cannot read {source} as Parquet: {error}. Fetch or write it again.") from error


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the fields of all the others, as nulls."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
