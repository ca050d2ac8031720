"""Errors that mean "could not run". Each names its cause and the fix; only the CLI turns one into exit 2."""

import difflib
import errno
import importlib
from collections.abc import Iterable
from types import ModuleType


class AssayError(Exception):
    """The base of every error that a user can act on."""


class InputError(AssayError):
    """A flag, a setting or a file that the user gave cannot be used."""


class ServerError(AssayError):
    """A server cannot be reached, or refuses the key or the model."""


class RunError(AssayError):
    """A run folder cannot be opened, written, resumed or paired."""


class UnknownName(InputError):
    def __init__(self, kind: str, name: str, known: Iterable[str]) -> None:
        self.kind, self.name, self.known = kind, name, sorted(known)
        close = difflib.get_close_matches(name, self.known, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        super().__init__(f"No {kind} {name!r}.{hint} Use one of: {', '.join(self.known)}.")

    def __reduce__(self) -> tuple[type["UnknownName"], tuple[str, str, list[str]]]:
        return type(self), (self.kind, self.name, self.known)


class MissingExtra(AssayError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, extra: str, purpose: str, cause: str) -> "MissingExtra":
        return cls(
            f"{purpose} needs the '{extra}' extra ({cause}). "
            f"In a checkout of Assay, run: pip install '.[{extra}]'"
        )


def explained(error: BaseException) -> str:
    """The error's message, with the cause and the fix where the system gives only a number."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        what = error.filename or "a file"
        return (
            f"Cannot write {what}: the disk is full ({error.strerror}). "
            "Free some space and repeat the command; an audit carries on with --resume and the same --out."
        )
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return "Assay itself ran out of open files. Lower --concurrency, or raise the limit (ulimit -n)."
    return str(error)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra.naming(extra, purpose, str(error)) from error
