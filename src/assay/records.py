"""The vocabulary: requests, exchanges, replies, findings and the verdict."""

import re
from decimal import Decimal
from enum import StrEnum
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from assay.asks import Ask as Ask
from assay.asks import Content as Content
from assay.asks import Format as Format
from assay.asks import Tool as Tool
from assay.asks import ToolCall as ToolCall
from assay.asks import ToolChoice as ToolChoice
from assay.asks import Turn as Turn

FORMAT = 1
BASELINE = "baseline"
CANDIDATE = "candidate"
UNPAID, RATE_LIMITED = 402, 429  # HTTP statuses of a request that was never served
# How `Exchange.error` begins when it was Assay that ended the transfer. These are part of the format.
CUT_OFF = "cut off"
CANCELLED = "cancelled by Assay"
HUNG_UP = "hung up by Assay"
THROTTLED = "throttled"  # a rate limit that came as a stream's only event
NOT_SENT = "not sent"

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Hostile text with terminal escapes, direction overrides and characters that XML forbids spelt out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def excerpt(text: str, limit: int = 80) -> str:
    """A short one-line quotation for a summary."""
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")


def share_text(share: float) -> str:
    """A percentage that never rounds a positive share down to 0%."""
    if 0 < share < 0.01:
        return f"{Decimal(f'{100 * share:.1g}'):f}%"
    return f"{share:.0%}"


class Kind(StrEnum):
    """What a reply is held to by the checks that cover every exchange."""

    NATURAL = "natural"  # meant to finish: it must close its reasoning and give an answer
    CAPPED = "capped"  # may be cut short: it need only be well formed and not degenerate
    TRIAL = "trial"  # as capped, but the server may refuse it with a 4xx
    CONTROL = "control"  # not a generation to judge: metrics, tokenising, scoring, a cancelled request


class Api(StrEnum):
    """The route, and so the wire format, that carries a chat."""

    CHAT = "chat"
    RESPONSES = "responses"
    MESSAGES = "messages"


class Request(Struct, frozen=True, omit_defaults=True):
    path: str
    body: dict[str, Any] | None = None  # None sends a GET
    kind: Kind = Kind.CONTROL
    tags: dict[str, Any] = {}  # what the probe needs to judge the reply; stored, never sent
    own_budget: bool = False  # max_tokens is Assay's choice, not the user's
    opens_reasoning: bool = False  # the rendered prompt ends inside a reasoning block
    cancel_after_events: int | None = None  # hang up once this many stream events have come
    unsendable: str | None = None  # why it cannot be put to this server; it is stored, and counts as refused
    adapter: str | None = None  # the ask's; each server selects it in a way of its own

    @property
    def token_limit(self) -> int | None:
        """Under any of its names. Servers differ on which wins, so the largest."""
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        limits = ((self.body or {}).get(name) for name in names)
        return max((limit for limit in limits if type(limit) is int and limit > 0), default=None)


class Exchange(Struct, frozen=True, kw_only=True):
    """One request and all that came back, unparsed."""

    format: int = FORMAT
    id: str
    probe: str
    arm: str
    key: str  # names the request within its probe; equal keys pair across arms and resumes
    request: Request
    body_sha256: str
    started_at: float  # Unix time
    elapsed_s: float
    http_status: int | None
    error: str | None = None  # why the transfer broke or was cut off
    raw: str = ""
    raw_is_base64: bool = False  # the reply was not UTF-8
    arrived_bytes: list[int] = []  # bytes received so far, at each read
    arrived_us: list[int] = []  # microseconds since the request left, at each read
    prompt_sha256: str | None = None
    prompt_ids_sha256: str | None = None
    token_ids_sha256: str | None = None
    throttled_s: float = 0.0  # waited after 429s before this attempt; no part of `elapsed_s`
    in_flight: int | None = None  # the most other requests of Assay's that the server had at once beside it
    beside: list[str] = []  # the first of those, each as <probe>/<key>

    @property
    def throttled(self) -> bool:
        """It was never served, so it says nothing about the server's answers."""
        return self.http_status in (UNPAID, RATE_LIMITED) or self.error == THROTTLED


class Usage(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None


class Logprob(Struct, frozen=True):
    token: str
    logprob: float | None
    top: tuple[tuple[str, float], ...] = ()
    utf8: bytes | None = None


class Timing(Struct, frozen=True):
    """Seconds since a streamed request left. Only chunks that carry generated output count."""

    first_token_s: float
    last_token_s: float
    first_answer_s: float | None
    first_chunk_tokens: int | None  # None when the server gives no way to know
    first_chunk_share: float  # of all generated characters
    chunks: int


class Ending(StrEnum):
    """How the server says that a choice ended."""

    STOP = "stop"  # by itself, or at a stop string
    LIMIT = "limit"  # at the token limit
    TOOL_CALLS = "tool-calls"
    FILTERED = "filtered"
    GAVE_UP = "gave-up"
    UNKNOWN = "unknown"  # in a word that clients do not know
    MISSING = "missing"


class Breakdown(StrEnum):
    """Why a reply is not complete."""

    HTTP_ERROR = "http-error"
    THROTTLED = "throttled"
    BROKEN_CONNECTION = "broken-connection"
    CUT_OFF = "cut-off"  # at a time-out, or because it would not end
    CANCELLED = "cancelled"  # as its scenario said
    HUNG_UP = "hung-up"  # because what had come was already degenerate
    ERROR_EVENT = "error-event"
    MALFORMED = "malformed"
    NO_ENDING = "no-ending"
    NOT_SENT = "not-sent"  # its API cannot express it, or the server is known to refuse it
    GAVE_UP = "gave-up"


class Reply(Struct, frozen=True, kw_only=True):
    """An exchange, parsed. It describes its first choice, and `each_choice` gives them all."""

    id: str
    arm: str
    key: str
    request: Request
    ask: Ask = Ask()  # read from the request, so it includes what the run's settings added
    http_status: int | None
    started_at: float
    elapsed_s: float
    throttled_s: float = 0.0  # waited after 429s before it was served; no part of any other time
    in_flight: int | None = None  # as in `Exchange`
    failure: str | None = None  # why this is not a complete reply, in words
    breakdown: Breakdown | None = None  # the same, to decide by
    refused_in_stream: bool = False  # after HTTP 200, its only event refuses a field
    defects: tuple[str, ...] = ()  # lesser breaches of the wire format
    lapses: tuple[str, ...] | None = None  # of a chat stream's envelope; only strict clients mind them
    content: str = ""  # the content field as sent, inline tags included
    reasoning_field: str = ""  # the reasoning field as sent
    answer: str = ""  # what a user would see, untrimmed
    reasoning: str = ""  # from the field or from inline tags
    reasoning_closed: bool | None = None  # None when there was no reasoning
    tool_calls: tuple[ToolCall, ...] = ()
    ending: Ending = Ending.MISSING
    finish_reason: str | None = None  # the server's own word for the ending, to quote
    choices: int = 0
    other_choices: "tuple[Reply, ...]" = ()  # each shares this reply's usage, which counts all choices
    usage_asked: bool = False
    usage: Usage = Usage()
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    prompt_text: str | None = None
    logprobs: tuple[Logprob, ...] | None = None
    timing: Timing | None = None
    body: Any = None  # unstreamed: the JSON, or else the text; streamed: the last timings, metrics and sglext
    refused_by_template: bool = False  # the chat template objects, which llama.cpp may report as HTTP 500

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def refused(self) -> bool:
        """The server objects to the request itself. A rate limit, a bill or a time-out is not that."""
        status = self.http_status or 0
        objects = 400 <= status < 500 and status not in (UNPAID, HTTPStatus.REQUEST_TIMEOUT, RATE_LIMITED)
        return objects or self.refused_whatever_its_status

    @property
    def refused_whatever_its_status(self) -> bool:
        return self.refused_in_stream or self.refused_by_template or self.breakdown is Breakdown.NOT_SENT

    @property
    def may_be_cut(self) -> bool:
        """A limit, a stop string or a filter may have ended it, whatever the server says."""
        limit = self.ask.token_limit
        at_limit = limit is not None and self.usage.completion_tokens == limit * max(self.choices, 1)
        return at_limit or bool(self.ask.stop) or self.ending not in (Ending.STOP, Ending.TOOL_CALLS)

    @property
    def each_choice(self) -> "tuple[Reply, ...]":
        return (self, *self.other_choices)

    @property
    def text(self) -> str:
        """All that the model wrote as text, as the server sent it."""
        return self.reasoning_field + self.content

    @property
    def tags(self) -> dict[str, Any]:
        return self.request.tags


class Speculation(Struct, frozen=True, omit_defaults=True):
    """What a server's configuration shows. `enabled` is None where it shows nothing."""

    enabled: bool | None = None
    method: str | None = None
    draft_tokens: int | None = None
    pinned: str | None = None  # the setting that fakes acceptance
    lossy: tuple[str, ...] = ()  # settings that knowingly change the distribution


class Server(Struct, frozen=True, kw_only=True):
    """What a server says about itself, and what a pilot request showed."""

    url: str
    dialect: str
    model: str
    other_models: tuple[str, ...] = ()  # the first few of the others that it lists
    adapters: tuple[str, ...] = ()  # the names of the LoRA adapters that a request can add to the model
    takes_images: bool = False  # it says so
    api: Api = Api.CHAT
    base_path: str = "/v1"  # between the URL and a route such as /chat/completions
    version: str | None = None
    context_tokens: int | None = None
    kv_capacity_tokens: int | None = None
    kv_cache_mib: float | None = None  # from its log, as is the type
    kv_cache_type: str | None = None
    slots: int | None = None  # requests that it serves at once; the rest wait
    speculation: Speculation = Speculation()
    says: dict[str, Any] = {}  # its own words, by route
    refuses: tuple[str, ...] = ()  # request fields that it answers with a 4xx, or that `api` lacks
    fixed_temperature: bool = False  # it refuses a temperature of 0, as hosted reasoning models do
    most_output_tokens: int | None = None  # it refuses a higher limit
    least_output_tokens: int = 1  # it refuses a lower limit
    counts_chunks: bool = False  # streamed chunks carry a running token count
    opens_reasoning: bool = False
    thinking_tokens: int = 0  # spent on the pilot; 0 for a model that did not reason
    budget_tokens: int = 0  # max_tokens for natural replies
    canary: bool = False  # it serves a model from `assay canary`, which writes no sense


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    INFO = "info"


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "inconclusive": 3}[self.value]


class Finding(Struct, frozen=True):
    check: str  # <probe>.<name>
    arm: str
    status: Status
    summary: str
    figures: dict[str, Any] = {}  # not measured is None, with the reason under "not_measured"
    exchanges: tuple[str, ...] = ()
    expected: str | None = None
    cause: str | None = None  # the likely cause, and what to do about it
    reproduce: str | None = None  # filled in from `exchanges` where a probe leaves it out
    waived: str | None = None  # the user's reason; the status is then info


class Result(Struct, frozen=True, kw_only=True):
    """The content of verdict.json."""

    format: int = FORMAT
    verdict: Verdict
    findings: tuple[Finding, ...]
    reason: str = ""
    skipped: int = 0
    run: str = ""
    not_covered: dict[str, str] = {}  # each whole area in which nothing was judged, and why

    def find(self, check: str, arm: str = CANDIDATE) -> Finding | None:
        return next((f for f in self.findings if f.check == check and f.arm == arm), None)
