"""What every format is read into before it becomes a prompt."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from assay.errors import InputError
from assay.yamlfile import fold

MAX_PROMPTS = 100_000
Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Entry:
    """One line, item or row."""

    place: str  # opens an error's sentence: "Line 3 of the prompt file p.jsonl"
    value: Any
    may_be_body: bool = True  # False for a table's row, whose unknown columns are labels
    unsent: tuple[str, ...] = ()  # what the reader has already set aside

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place} {problem}")

    def names_in(self, fields: dict[str, Any]) -> dict[str, str]:
        """Each name as it was written, under its plain spelling: "Max Tokens" under `max_tokens`."""
        names: dict[str, str] = {}
        for name in fields:
            if fold(name) in names:
                raise self.error(f"has both {names[fold(name)]!r} and {name!r}. Keep one.")
            names[fold(name)] = name
        return names

    def folded(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {plain: fields[name] for plain, name in self.names_in(fields).items()}


def within_limit(items: Iterable[Item], source: str) -> list[Item]:
    """Reads no further than one item past the limit, so a huge file costs neither time nor memory."""
    listed = list(islice(items, MAX_PROMPTS + 1))
    if len(listed) > MAX_PROMPTS:
        raise InputError(f"There are over {MAX_PROMPTS:,} prompts in {source}. Use a part of it.")
    return listed
