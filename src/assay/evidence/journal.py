"""An append-only JSONL file of records, indexed by probe, arm and key, and read back one at a time."""

import io
import threading
from collections import defaultdict
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from assay.errors import RunError
from assay.records import FORMAT

Record = TypeVar("Record", bound=Struct)
_Span = tuple[int, int]


class Journal(Generic[Record]):
    """Holds only offsets in memory. A damaged line costs that line alone."""

    def __init__(self, path: Path, record: type[Record], *, writable: bool) -> None:
        self.path = path
        self.damaged_lines: list[int] = []
        self.torn_tail = False  # a kill can cut the last write short
        self.count = 0
        # Requests that were never served, by probe, arm and key. They can be read only by their ids, so that
        # nothing judges them and a resumed run sends them again.
        self.throttled: dict[tuple[str, str, str], str] = {}
        self._decoder = msgspec.json.Decoder(record)
        self._encoder = msgspec.json.Encoder()
        self._spans: dict[tuple[str, str], dict[str, _Span]] = defaultdict(dict)
        self._by_id: dict[str, _Span] = {}
        self._ids: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._size = 0
        self._file: io.FileIO | None = None
        self._position_lock = threading.Lock()  # Readers in several threads share the file's position.
        if path.exists():
            self._index()
        if writable or path.exists():
            self._file = io.FileIO(path, "a+" if writable else "r")

    def _index(self) -> None:
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    self.torn_tail = True
                    return
                try:
                    if line.strip():
                        self._remember(self._decoder.decode(line), len(line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    self.damaged_lines.append(number)
                self._size += len(line)

    def _remember(self, record: Record, length: int) -> None:
        format, probe, arm, key = (getattr(record, name) for name in ("format", "probe", "arm", "key"))
        if format > FORMAT:
            raise RunError(
                f"{self.path} has format {format}; this Assay reads up to {FORMAT}. Upgrade Assay."
            )
        span = (self._size, length)
        record_id = getattr(record, "id", "")
        self.count += 1
        if record_id:
            self._by_id[record_id] = span
        if getattr(record, "throttled", False):
            self.throttled[probe, arm, key] = record_id
            return
        self.throttled.pop((probe, arm, key), None)
        self._spans[probe, arm][key] = span
        if record_id:
            self._ids[probe, arm].append(record_id)

    def append(self, record: Record) -> None:
        line = self._encoder.encode(record) + b"\n"
        try:
            self._write(line)
        except OSError as error:
            self.torn_tail = True  # On a full disk, the next record must not follow half of this one.
            error.filename = str(self.path)
            raise
        self._remember(record, len(line))
        self._size += len(line)

    def _write(self, line: bytes) -> None:
        assert self._file is not None
        with self._position_lock:
            if self.torn_tail:  # Only now, so that a refused resume leaves the file as it was.
                self._file.truncate(self._size)
                self.torn_tail = False
            rest = memoryview(line)
            while rest:
                rest = rest[self._file.write(rest) :]

    def _read(self, span: _Span | None) -> Record | None:
        if span is None or self._file is None:
            return None
        with self._position_lock:
            self._file.seek(span[0])
            line = self._file.read(span[1])
        return self._decoder.decode(line)

    def get(self, probe: str, arm: str, key: str) -> Record | None:
        return self._read(self._spans.get((probe, arm), {}).get(key))

    def by_id(self, record_id: str) -> Record | None:
        return self._read(self._by_id.get(record_id))

    def ids(self) -> list[str]:
        return list(self._by_id)

    def ids_of(self, probe: str, arm: str) -> list[str]:
        return list(self._ids.get((probe, arm), ()))

    def keys(self, probe: str, arm: str) -> list[str]:
        """In the order that they finished."""
        return list(self._spans.get((probe, arm), ()))

    def groups(self) -> list[tuple[str, str]]:
        """Each (probe, arm) that has records."""
        return list(self._spans)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
