"""A run folder: run.json, exchanges.jsonl, notes.jsonl and verdict.json."""

import contextlib
import fcntl
import os
from collections import Counter
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from assay.errors import RunError
from assay.evidence.journal import Journal
from assay.evidence.manifest import Manifest
from assay.evidence.summaries import read_summary
from assay.records import FORMAT, Exchange, Result

MANIFEST = "run.json"
VERDICT = "verdict.json"


class Note(Struct, frozen=True, kw_only=True):
    """Evidence that is not an HTTP exchange, such as a sandbox's result or the client's own load."""

    format: int = FORMAT
    probe: str
    arm: str
    key: str
    value: Any


def pretty_json(record: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=2) + b"\n"


def write_json(path: Path, record: Struct) -> None:
    """Replaces the file in one step, so that a kill leaves the old content or the new."""
    draft = path.with_name(path.name + ".partial")
    draft.write_bytes(pretty_json(record))
    draft.replace(path)


def is_run(folder: str | Path) -> bool:
    return (Path(folder) / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    if not is_run(folder):
        raise RunError(f"{folder} is not a run: it has no {MANIFEST}. Give the folder that --out named.")
    return read_summary(folder / MANIFEST, Manifest)


class Run:
    def __init__(self, folder: Path, manifest: Manifest, *, writable: bool) -> None:
        self.folder = folder
        self.manifest = manifest
        self._lock = lock_folder(folder) if writable else None
        self.exchanges = Journal(folder / "exchanges.jsonl", Exchange, writable=writable)
        self.notes = Journal(folder / "notes.jsonl", Note, writable=writable)
        self._last_number: Counter[str] = Counter()
        for exchange_id in self.exchanges.ids() if writable else ():
            probe, _, number = exchange_id.rpartition("-")
            if number.isdecimal():
                self._last_number[probe] = max(self._last_number[probe], int(number))

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        refuse_occupied(folder)
        folder.mkdir(parents=True, exist_ok=True)
        run = cls(folder, manifest, writable=True)
        run.save()
        return run

    @classmethod
    def open(cls, folder: str | Path, *, writable: bool = False) -> Self:
        return cls(Path(folder), read_manifest(Path(folder)), writable=writable)

    def next_id(self, probe: str) -> str:
        self._last_number[probe] += 1
        return f"{probe}-{self._last_number[probe]:04d}"

    def save(self) -> None:
        self.manifest.exchange_count = self.exchanges.count
        self.manifest.note_count = self.notes.count
        write_json(self.folder / MANIFEST, self.manifest)

    def save_result(self, result: Result) -> None:
        write_json(self.folder / VERDICT, result)

    def damage(self) -> list[str]:
        """What is unreadable or missing. Everything else can still be judged."""
        problems = []
        logs = ((self.exchanges, self.manifest.exchange_count), (self.notes, self.manifest.note_count))
        for journal, written in logs:
            if lines := journal.damaged_lines:
                problems.append(
                    f"{journal.path.name} has {len(lines)} unreadable lines, the first at {lines[0]}"
                )
            elif journal.count < written:
                problems.append(
                    f"{journal.path.name} is truncated: {journal.count} of {written} records remain"
                )
        return problems

    def discard(self) -> None:
        """Removes the files of a run that never began."""
        for path in (self.exchanges.path, self.notes.path, self.folder / MANIFEST):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def close(self) -> None:
        self.exchanges.close()
        self.notes.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def refuse_occupied(folder: Path) -> None:
    if is_run(folder):
        raise RunError(f"{folder} already holds a run. Add --resume to carry it on, or choose another --out.")
    refuse_unless_empty(folder)


def refuse_unless_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RunError(f"{folder} exists and is not an empty folder. Choose another --out.")


def lock_folder(folder: Path) -> int:
    """A descriptor that holds the lock until it is closed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise RunError(f"Another Assay is writing {folder}. Wait for it, or choose another --out.") from None
    except OSError:
        pass  # Some network file systems cannot lock; the run is still worth having.
    return descriptor
