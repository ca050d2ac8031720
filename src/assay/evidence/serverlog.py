"""Scans the log of a vLLM, SGLang, llama.cpp or Assay server, line by line, in constant memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from assay.errors import InputError

Kind = Literal[
    "engine_error",
    "http_500",
    "grammar_error",
    "template_error",
    "traceback",
    "draft_pinned",
    "draft_disabled",
    "draft_degraded",
    "slower_path",
    "fallback",
    "request_error",
]

FAULTS: frozenset[Kind] = frozenset(
    {"engine_error", "http_500", "grammar_error", "template_error", "traceback"}
)
"""Kinds that a healthy server never logs. The others matter only to a run that relies on what they name."""

_MAX_LINE = 4096
_EXAMPLES = 3
_TAIL_BYTES = 2**16
_TAIL_WIDTH = 400

Hide = Callable[[str], str]
"""Masks keys. It gets whole lines, since a key that was cut short could no longer be found."""

# The first match wins. Patterns are lower case, as is the line that they search.
_PATTERNS: dict[Kind, str] = {
    "request_error": r'got exception: \{"error":\{"code":4\d\d|exceeds the available context size'
    r"|hit invalid json_schema|output will not be constrained|error with model error="
    # A template that objects to a conversation raises just these. One that breaks raises others.
    r"|got exception: .*jinja exception: |jinja2\.exceptions\.templateerror:",
    "engine_error": r"encountered a fatal error|enginedeaderror|workerproc hit an exception|died unexpectedly"
    r"|enginecore failed to start|(?:scheduler|manager|controller|router) hit an exception"
    r"|watchdog timeout|cuda out of memory|cuda error"
    r"|outofmemoryerror|illegal memory access|nccl error|segmentation fault|ggml_assert\(|ggml_abort"
    r"|terminate called|failed to load model|fatal python error|compute error\.",
    "http_500": r'http/\d(?:\.\d)?" 500\b|got exception: \{"error":\{"code":500|request: post \S+ \S+ 500\b',
    "grammar_error": r"failed to advance fsm|grammar rejected tokens|failed to compile grammar"
    r"|llmatcher error|grammar accept_token failed|grammar compilation raised an exception"
    r"|unexpected empty grammar stack|failed to parse grammar|falling back to grammar_backend='none'",
    "template_error": r"jinja2\.exceptions\.|template(?:syntax)?error:|chat template parsing error"
    r"|an error occurred in `transformers` while applying chat template"
    r"|failed to (?:apply|parse) (?:chat )?template",
    "draft_pinned": r"synthetic speculative acceptance is enabled",
    "draft_disabled": r"no implementations specified for speculative decoding|failed to load draft model"
    r"|(?<!dynamic )speculative decoding (?:is |will be |has been )?(?:disabled|not supported)"
    r"|disabling speculative decoding|failed to initialize speculative",
    "draft_degraded": r"disabling num_speculative_tokens_p|disabling adaptive verification"
    r"|running the draft eagerly|speculative_adaptive disabled|disable dflash draft cuda graph",
    # Routine notices that change how a step is computed, not what is drafted or accepted.
    "slower_path": r"async scheduling not supported with|using the v1 model runner instead"
    r"|falling back to the pytorch-native implementation|overriding draft model max model len",
    "fallback": r"fall(?:ing|s)? ?back to|fell back to",
}
_KINDS = [(kind, re.compile(pattern)) for kind, pattern in _PATTERNS.items()]
_ANY_KIND = re.compile("|".join(_PATTERNS.values()))

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Servers that log requests quote the user's text, which may speak of any error at all.
_QUOTES_TEXT = re.compile(
    r"received request |generated response |receive(?: openai)?: obj=|finish: obj=|request: +\{|^\$ "
    r'|"event": "request\.(?:received|finished)'
)
_EXCEPTION = re.compile(r"(?:^|\] )((?:\w+\.)*\w*(?:Error|Exception|Interrupt|Exit))(?::|\s*$)")
_CHAINED = re.compile(r"the above exception was the direct cause|during handling of the above exception")
# A refused request, a client that left, a tool call cut short by max_tokens, or an orderly stop.
_BLAMELESS = re.compile(
    r"VLLMValidationError|BadRequest|ClientDisconnect|ConnectionReset|CancelledError|KeyboardInterrupt"
    r"|SystemExit|maximum context length|tool_parser\.py.*JSONDecodeError|exceptions\.TemplateError:"
)
# vLLM logs a dead engine on an orderly stop too. The log may go on with a restarted server.
_STOPPING = "[shutdown] api server: shutdown triggered"
_STARTING = re.compile(r"non-default args|started server process|initializing a v1 llm engine")
_CAPACITY = re.compile(r"(?:kv cache size: |max_total_num_tokens=)(\d[\d,]{0,15})")
_SLOT = re.compile(r"new slot, n_ctx = (\d{1,12})")
_SLOTS = re.compile(r"n_slots = (\d{1,3}), n_ctx_slot = (\d{1,12}), kv_unified = '(true|false)'")
_LLAMA_CACHE = re.compile(
    r"llama_kv_cache\w*: size = +(\d{1,9}\.\d+) mib .* k \((\w{1,12})\).* v \((\w{1,12})\)"
)
_LLAMA_TOTALS = re.compile(
    r"statistics +(\S+):.*#gen drafts = +(\d+).*#gen tokens = +(\d+), #acc tokens = +(\d+)"
)
_VLLM_INTERVAL = re.compile(
    r"mean acceptance length: (\d+\.\d+).*accepted: (\d+) tokens, drafted: (\d+) tokens"
)
_SGLANG_INTERVAL = re.compile(r"accept len: (\d+\.\d+)")


class LogEvent(msgspec.Struct):
    """Every line of one kind. `examples` are hostile text."""

    kind: Kind
    count: int
    first_line: int
    examples: list[str]


class LogAcceptance(msgspec.Struct, frozen=True):
    """`exact` when the log holds running totals; else `length` is pooled from rounded reports."""

    length: float
    exact: bool
    drafts: int | None = None
    draft_tokens: int | None = None
    accepted_tokens: int | None = None


class LogScan(msgspec.Struct, frozen=True):
    lines: int = 0
    events: list[LogEvent] = []
    kv_capacity_tokens: int | None = None
    acceptance: LogAcceptance | None = None
    kv_cache_mib: float | None = None
    kv_cache_type: str | None = None

    @property
    def faults(self) -> list[LogEvent]:
        return [event for event in self.events if event.kind in FAULTS]


def scan_log(path: Path, start: int = 0, end: int | None = None, *, hide: Hide = str) -> LogScan:
    """Scan bytes `start` to `end` of a log, such as the part written during a run."""
    try:
        return scan_lines(_read_lines(path, start, end), hide)
    except OSError as error:
        raise InputError(f"Cannot read the server log {path}: {error.strerror}. Check the path.") from error


def log_tail(path: Path, hide: Hide, count: int = 20) -> str:
    """The last lines of a log, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            # The margin holds the start of any key that the cut would split.
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES - _MAX_LINE))
            text = file.read().replace(b"\0", b"").decode(errors="replace")
    except OSError:
        return ""
    lines = hide(_COLOUR.sub("", text))[-_TAIL_BYTES:].splitlines()
    return "\n".join([line[:_TAIL_WIDTH] for line in lines if line.strip()][-count:])


def scan_lines(lines: Iterable[str], hide: Hide = str) -> LogScan:
    events, figures, caches = _Events(hide), _Figures(), _Caches()
    number, stopping = 0, False
    for number, raw in enumerate(lines, 1):
        line = _COLOUR.sub("", raw[:_MAX_LINE]).rstrip()
        lowered = line.lower()
        if _QUOTES_TEXT.search(lowered):
            continue
        stopping = not _STARTING.search(lowered) if stopping else _STOPPING in lowered
        if not stopping:
            events.read(number, line, lowered)
        figures.read(lowered)
        caches.read(lowered)
    return LogScan(number, events.finish(), figures.capacity(), figures.acceptance(), *caches.largest())


def _read_lines(path: Path, start: int, end: int | None) -> Iterator[str]:
    with path.open("rb") as file:
        file.seek(start)
        position = start
        while (end is None or position < end) and (line := file.readline(2**20)):
            position += len(line)
            # Without its NULs, the ASCII in a log that PowerShell saved as UTF-16 reads as usual.
            yield line.replace(b"\0", b"").decode(errors="replace")


class _Events:
    """A traceback is judged by the last exception of its chain, so it is held until the next one begins."""

    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self._events: dict[Kind, LogEvent] = {}
        self._traceback: tuple[int, str] | None = None
        self._named = self._chained = False

    def read(self, number: int, line: str, lowered: str) -> None:
        if "traceback (most recent call last)" in lowered:
            if not self._chained:
                self._close_traceback()
            self._traceback = (self._traceback[0] if self._traceback else number, line)
            self._named = self._chained = False
        elif self._traceback and not self._named and _EXCEPTION.search(line):
            self._traceback, self._named = (self._traceback[0], line), True
        elif self._traceback and _CHAINED.search(lowered):
            self._chained = True
        if _ANY_KIND.search(lowered):
            self._add(next(kind for kind, pattern in _KINDS if pattern.search(lowered)), number, line)

    def finish(self) -> list[LogEvent]:
        self._close_traceback()
        return sorted(self._events.values(), key=lambda event: event.first_line)

    def _close_traceback(self) -> None:
        if self._traceback:
            number, line = self._traceback
            self._add("request_error" if _BLAMELESS.search(line) else "traceback", number, line)
        self._traceback = None

    def _add(self, kind: Kind, number: int, line: str) -> None:
        event = self._events.setdefault(kind, LogEvent(kind, 0, number, []))
        event.count += 1
        event.first_line = min(event.first_line, number)
        if len(event.examples) < _EXAMPLES:
            event.examples.append(self._hide(line)[:300])


class _Caches:
    """llama.cpp builds a context for a dry run, one for the model and one for a drafter.

    A model with sliding windows has two caches in its context.
    """

    def __init__(self) -> None:
        self._contexts: list[tuple[float, str]] = []
        self._in_context = False

    def read(self, line: str) -> None:
        if "system_info: " in line:  # The server has started again.
            self._contexts, self._in_context = [], False
        elif "constructing llama_context" in line:
            self._in_context = False
        elif match := _LLAMA_CACHE.search(line):
            earlier_mib = self._contexts.pop()[0] if self._in_context else 0.0
            kind = match[2] if match[2] == match[3] else f"K {match[2]}, V {match[3]}"
            self._contexts.append((earlier_mib + float(match[1]), kind))
            self._in_context = True

    def largest(self) -> tuple[float | None, str | None]:
        return max(self._contexts) if self._contexts else (None, None)


class _Figures:
    def __init__(self) -> None:
        self._capacity: int | None = None
        self._slots: list[int] = []
        self._unified = False
        self._totals: dict[str, tuple[int, int, int]] = {}
        self._accepted = self._drafted = self._reports = 0
        self._drafts = self._length_sum = 0.0

    def read(self, line: str) -> None:
        if match := _CAPACITY.search(line):
            self._capacity = int(match[1].replace(",", ""))
        elif match := _SLOT.search(line):
            self._slots = [*([] if "id  0 " in line else self._slots[-1023:]), int(match[1])]
        elif match := _SLOTS.search(line):
            self._slots, self._unified = [int(match[2])] * int(match[1]), match[3] == "true"
        elif "kv_unified" in line:
            self._unified |= "true" in line
        elif match := _LLAMA_TOTALS.search(line):
            self._totals[match[1]] = (int(match[2]), int(match[3]), int(match[4]))
        elif match := _VLLM_INTERVAL.search(line):
            self._add_interval(float(match[1]), int(match[2]), int(match[3]), line.partition("position")[2])
        elif match := _SGLANG_INTERVAL.search(line):
            self._reports += 1
            self._length_sum += float(match[1])

    def _add_interval(self, length: float, accepted: int, drafted: int, per_position: str) -> None:
        self._accepted += accepted
        self._drafted += drafted
        positions = max(1, len(re.findall(r"\d\.\d{3}", per_position)))
        self._drafts += accepted / (length - 1) if length > 1 else drafted / positions

    def capacity(self) -> int | None:
        if self._capacity is not None or not self._slots:
            return self._capacity
        # Slots of a unified cache share one pool, and each reports the whole of it.
        return self._slots[0] if self._unified else sum(self._slots)

    def acceptance(self) -> LogAcceptance | None:
        if drafts := sum(total[0] for total in self._totals.values()):
            drafted, accepted = (sum(total[index] for total in self._totals.values()) for index in (1, 2))
            return LogAcceptance(1 + accepted / drafts, True, drafts, drafted, accepted)
        if self._drafts:
            length = 1 + self._accepted / self._drafts
            return LogAcceptance(length, False, round(self._drafts), self._drafted, self._accepted)
        return LogAcceptance(self._length_sum / self._reports, False) if self._reports else None
