"""Loads what other packages add through entry points: probes, rules and dialects."""

from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import TypeVar

from assay.errors import InputError

PlugIn = TypeVar("PlugIn")


def plug_ins(
    group: str, kind: type[PlugIn], own: Iterable[PlugIn], name_of: Callable[[PlugIn], str]
) -> list[PlugIn]:
    """An entry point names an instance of `kind`, or a subclass. Its name must be new beside `own`."""
    taken, found = set(map(name_of, own)), []
    for entry in entry_points(group=group):
        try:
            loaded = entry.load()
            plug_in = loaded() if isinstance(loaded, type) else loaded
        except Exception as error:
            what = kind.__name__.lower()
            raise InputError(
                f"The {what} {entry.value} cannot be loaded ({error}). Fix or remove it."
            ) from error
        if not isinstance(plug_in, kind) or name_of(plug_in) in taken:
            raise InputError(
                f"{entry.value} is not a {kind.__name__} with a name of its own. Fix or remove it."
            )
        taken.add(name_of(plug_in))
        found.append(plug_in)
    return found
