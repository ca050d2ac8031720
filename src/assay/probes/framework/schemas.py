"""The user's own schemas and tools, read from a file."""

from collections.abc import Callable
from typing import Any, TypeVar

from assay.errors import InputError
from assay.oracles.schemas import *  # noqa: F403
from assay.userfiles import read_records

Item = TypeVar("Item")
MAX_ITEMS = 1000
_MAX_FILE_BYTES = 8 * 2**20


def read_items(path: str, what: str, read: Callable[[Any], list[Item]]) -> list[Item]:
    """The items of a JSON or JSONL file. `read` gives those of one value, or raises ValueError."""
    records = read_records(path, f"{what} file", _MAX_FILE_BYTES)
    items: list[Item] = []
    for number, value in records if len(records) <= MAX_ITEMS else ():
        try:
            items += read(value)
        except ValueError as error:
            raise InputError(f"Entry {number} of {path} is not a usable {what}: {error}. Fix it.") from error
    if max(len(records), len(items)) > MAX_ITEMS:
        raise InputError(f"{path} holds more than {MAX_ITEMS} {what}s. Use a part of it.")
    if not items:
        raise InputError(f"{path} holds no {what}. Add one, or leave the file out.")
    return items
