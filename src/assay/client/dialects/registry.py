"""Finds the dialects: Assay's own, and those that other packages give as `assay.dialects` entry points."""

from functools import cache
from importlib.metadata import entry_points

from assay.client.dialects.base import Dialect
from assay.client.dialects.llamacpp import LlamaCpp
from assay.client.dialects.ollama import Ollama
from assay.client.dialects.sglang import Sglang
from assay.client.dialects.vllm import Engine, Vllm
from assay.errors import InputError, UnknownName

DIALECTS: tuple[Dialect, ...] = (Vllm(), Engine(), Sglang(), LlamaCpp(), Ollama())


@cache
def all_dialects() -> dict[str, Dialect]:
    """Other packages' come first, since a fork often answers as the server that it came from."""
    own, found = {dialect.name: dialect for dialect in (*DIALECTS, Dialect())}, {}
    for entry in entry_points(group="assay.dialects"):
        try:
            loaded = entry.load()
            dialect = loaded() if isinstance(loaded, type) else loaded
        except Exception as error:
            raise InputError(
                f"The dialect {entry.value} cannot be loaded ({error}). Fix or remove it."
            ) from error
        if not isinstance(dialect, Dialect) or dialect.name in own or dialect.name in found:
            raise InputError(f"{entry.value} is not a Dialect with a name of its own. Fix or remove it.")
        found[dialect.name] = dialect
    return found | own


def dialect_named(name: str) -> Dialect:
    """Plain OpenAI for one that is not installed, so that a run can be judged anywhere."""
    return all_dialects().get(name) or Dialect()


def chosen_dialect(name: str) -> Dialect:
    """The one that --dialect names, in any letter case."""
    for known, dialect in all_dialects().items():
        if known.lower() == name.strip().lower():
            return dialect
    raise UnknownName("dialect", name, all_dialects())
