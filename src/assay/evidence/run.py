"""A run folder: run.json, exchanges.jsonl, notes.jsonl and verdict.json."""

import contextlib
import os
from collections import Counter
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from assay.errors import RunError
from assay.evidence.journal import Journal
from assay.evidence.manifest import Cut, Manifest
from assay.evidence.summaries import read_summary
from assay.records import FORMAT, Exchange, Result

MANIFEST = "run.json"
VERDICT = "verdict.json"
PAGE = "report.html"
_EXCHANGES = "exchanges.jsonl"
_NOTES = "notes.jsonl"
_DRAFT = ".partial"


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
    write_whole(path, pretty_json(record))


def write_whole(path: Path, content: bytes) -> None:
    """Replaces the file in one step, so that a kill or a full disk leaves the old content or the new."""
    draft = path.with_name(path.name + _DRAFT)
    try:
        draft.write_bytes(content)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        error.filename = str(path)
        raise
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
        self.exchanges = Journal(folder / _EXCHANGES, Exchange, writable=writable)
        self.notes = Journal(folder / _NOTES, Note, writable=writable)
        self._note_old_throttling()
        self._last_number: Counter[str] = Counter()
        for exchange_id in self.exchanges.ids() if writable else ():
            probe, _, number = exchange_id.rpartition("-")
            if number.isdecimal():
                self._last_number[probe] = max(self._last_number[probe], int(number))

    def _note_old_throttling(self) -> None:
        """An arm that lists no formats was stored before a throttled probe counted as cut short."""
        for probe, arm, _ in self.exchanges.throttled:
            record = self.manifest.arms.get(arm)
            if record and not record.formats and probe in self.manifest.collected:
                record.cut[probe] = Cut.THROTTLED

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        refuse_occupied(folder)
        folder.mkdir(parents=True, exist_ok=True)
        run = cls(folder, manifest, writable=True)
        try:
            run.save()
        except OSError:
            run.close()
            raise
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
        self.exchanges.close()  # Windows cannot remove an open file.
        self.notes.close()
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
    if folder.exists() and (not folder.is_dir() or not all(map(_is_leftover, folder.iterdir()))):
        raise RunError(f"{folder} exists and is not an empty folder. Choose another --out.")


def _is_leftover(path: Path) -> bool:
    """What a kill or a full disk leaves of a run that never began. It holds no evidence."""
    if path.name in (_EXCHANGES, _NOTES):
        return path.stat().st_size == 0
    return path.name.endswith(f".json{_DRAFT}")


def lock_folder(folder: Path) -> int | None:
    """A descriptor that holds the lock until it is closed. None where a folder cannot be locked.

    The folder itself is locked, so that no lock file is left to be sealed or copied with the evidence.
    """
    from filelock import lock_descriptor  # Late: slow to import, and reading a run needs no lock.

    with contextlib.ExitStack() as on_failure:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            on_failure.callback(os.close, descriptor)
            locked = lock_descriptor(descriptor, blocking=False)
        except OSError:
            return None  # Windows and some network file systems cannot; the run is still worth having.
        if not locked:
            raise RunError(f"Another Assay is writing {folder}. Wait for it, or choose another --out.")
        on_failure.pop_all()
    return descriptor
