"""Reads Mooncake, WEKA and MLPerf agentic traces into one form: timing, lengths, and shared prefixes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from assay.errors import InputError
from assay.traffic.load import number_from
from assay.userfiles import fold_keys, read_records

MOST_FILES = 2000
_MOONCAKE_BLOCK_TOKENS = 512
_LONGEST_THOUGHT_S = 60  # as WEKA's own replayer waits
_CHARACTERS_A_TOKEN = 4
_Tokens = Annotated[int, Meta(ge=0, le=100_000_000)]
_Time = Annotated[float, Meta(ge=0, le=1e13)]
_Pause = Annotated[float, Meta(ge=0, le=1e9)]
_Row = TypeVar("_Row")
Records = list[tuple[int, dict[str, Any]]]


class Traced(NamedTuple):
    """One request. Two prompts share a prefix as far as their blocks are equal."""

    blocks: list[int]
    block_tokens: int | list[int]  # of every block, or of each
    input_tokens: int
    output_tokens: int
    after: int | None = None  # the place, in its session, of the request that must end first
    pause_s: float = 0.0


@dataclass
class TracedSession:
    at_s: float = 0.0
    scope: str = ""  # Equal blocks of two scopes are not the same.
    requests: list[Traced] = field(default_factory=list)

    @property
    def last(self) -> int | None:
        return len(self.requests) - 1 if self.requests else None


class _Mooncake(Struct):
    input_length: _Tokens
    output_length: _Tokens
    timestamp: _Time | None = None
    hash_ids: list[int] = []
    session_id: str | int | None = None
    delay: _Pause = 0


class _WekaRequest(Struct):
    type: str = "n"
    input_tokens: _Tokens | None = msgspec.field(name="in", default=None)
    out: _Tokens = 1
    hash_ids: list[int] = []
    think_time: _Pause | None = None
    requests: "list[_WekaRequest]" = []  # a subagent's


class _Weka(Struct):
    requests: list[_WekaRequest]
    block_size: Annotated[int, Meta(ge=1, le=1_000_000)] = 64
    hash_id_scope: str = "local"


class _Message(Struct):
    conversation_id: str | int
    role: str
    delay_seconds: _Pause | None = None


def read_trace(path: str | Path) -> list[TracedSession]:
    """From a file, or from a folder of them. The sessions are in the order that they start."""
    folder = Path(path).expanduser()
    files = sorted(folder.glob("*.[jJ][sS][oO][nN]*")) if folder.is_dir() else [folder]
    if len(files) > MOST_FILES:
        raise InputError(f"The trace {path} has over {MOST_FILES:,} files. Use a part of it.")
    sessions = [session for file in files for session in _read_file(file) if session.requests]
    if not sessions:
        raise InputError(f"The trace {path} has no request. Give a Mooncake, WEKA or MLPerf agentic trace.")
    first_s = min(session.at_s for session in sessions)
    for session in sessions:
        session.at_s -= first_s
    return sorted(sessions, key=lambda session: session.at_s)


def _read_file(file: Path) -> Iterable[TracedSession]:
    records: Records = []
    for line, row in read_records(file, "trace"):
        if not isinstance(row, dict):
            raise InputError(f"Row {line} of the trace {file} is not a JSON object. Fix that row.")
        records.append((line, fold_keys(row)))
    if not records:
        return ()
    readers = {"input_length": _mooncake, "requests": _weka, "conversation_id": _mlperf}
    for name, reader in readers.items():
        if name in records[0][1]:
            return reader(records, file)
    raise InputError(
        f"{file} is in no known format of trace. Its rows need `input_length` (Mooncake), `requests` (WEKA) "
        "or `conversation_id` (MLPerf agentic). For requests of your own, use --prompts."
    )


def _typed(row: dict[str, Any], shape: type[_Row], line: int, file: Path) -> _Row:
    try:
        return msgspec.convert(row, shape, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"Row {line} of the trace {file} is not valid: {error}. Fix that row.") from error


def _mooncake(records: Records, file: Path) -> Iterable[TracedSession]:
    sessions: dict[object, TracedSession] = {}
    at_s = 0.0
    for place, (line, record) in enumerate(records):
        row = _typed(record, _Mooncake, line, file)
        at_s = at_s if row.timestamp is None else row.timestamp / 1000
        name = (place,) if row.session_id is None else row.session_id
        session = sessions.setdefault(name, TracedSession(at_s))
        lengths = (_MOONCAKE_BLOCK_TOKENS, row.input_length, row.output_length)
        session.requests.append(Traced(row.hash_ids, *lengths, session.last, row.delay / 1000))
    return sessions.values()


def _weka(records: Records, file: Path) -> Iterator[TracedSession]:
    for place, (line, record) in enumerate(records):
        trace = _typed(record, _Weka, line, file)
        session = TracedSession(scope=f"{file.name}/{place}" if trace.hash_id_scope == "local" else "")
        try:
            _add_agent(session, trace.requests, trace.block_size, after=None)
        except ValueError as error:
            raise InputError(f"Row {line} of the trace {file} has {error}. Fix that row.") from error
        yield session


def _add_agent(session: TracedSession, requests: list[_WekaRequest], block: int, after: int | None) -> None:
    """Subagents that are listed together run side by side, and their parent waits for the last."""
    parent = after
    for request in requests:
        if request.type == "subagent":
            _add_agent(session, request.requests, block, parent)
            after = session.last
        elif request.input_tokens is None:
            raise ValueError("a request with no `in`")
        else:
            pause_s = min(request.think_time or 0, _LONGEST_THOUGHT_S)
            session.requests.append(
                Traced(request.hash_ids, block, request.input_tokens, request.out, after, pause_s)
            )
            parent = after = session.last


def _mlperf(records: Records, file: Path) -> Iterator[TracedSession]:
    conversations: dict[object, list[tuple[_Message, dict[str, Any]]]] = {}
    for line, record in records:
        message = _typed(record, _Message, line, file)
        conversations.setdefault(message.conversation_id, []).append((message, record))
    for messages in conversations.values():
        session, blocks, sizes, pause_s = TracedSession(), list[int](), list[int](), 0.0
        for message, record in messages:
            pause_s += message.delay_seconds or 0
            if message.role.strip().lower() == "assistant" and blocks:
                written = sum(map(_tokens, _texts(record, "reasoning_content", "content", "tool_calls")))
                session.requests.append(
                    Traced(blocks[:], sizes[:], sum(sizes), written, session.last, pause_s)
                )
                pause_s = 0.0
            for text in _texts(record, "system", "tools", "content", "tool_calls", "tool_results"):
                blocks.append(number_from(text))
                sizes.append(_tokens(text))
        yield session


def _texts(record: dict[str, Any], *names: str) -> list[str]:
    values = filter(None, (record.get(name) for name in names))
    return [value if isinstance(value, str) else json.dumps(value, sort_keys=True) for value in values]


def _tokens(text: str) -> int:
    return len(text) // _CHARACTERS_A_TOKEN + 1
