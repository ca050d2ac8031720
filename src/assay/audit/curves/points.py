"""One cell's evidence, turned into a point of the curve and the facts that a reviewer checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from assay.audit.collection import LOG
from assay.audit.curves.counts import Counts, count_drafts
from assay.audit.curves.order import cell_id
from assay.audit.curves.probe import NAME, REPLIES
from assay.audit.plans import store
from assay.client.masking import KnownKeys
from assay.curves.summary import Point
from assay.errors import AssayError
from assay.evidence.manifest import ArmRecord, Prompt
from assay.evidence.run import Run
from assay.evidence.serverlog import LogScan, scan_log
from assay.probes.framework import ArmView
from assay.probes.speed.measure import streamed_tokens
from assay.records import CANDIDATE, Reply
from assay.stats.intervals import t_quantile

_MIN_TIMED_TOKENS = 8
_NEVER_AT_STOP = ("draft_disabled", "draft_degraded", "template_error", "fallback")


@dataclass(frozen=True, slots=True)
class Evidence:
    point: Point
    arm: ArmRecord | None = None  # None if the cell did not complete
    prompts: list[Prompt] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    log: LogScan | None = None


def read_cell(root: Path, mode: str, draft_tokens: int) -> Evidence:
    relative = store.cell_folder(cell_id(mode, draft_tokens))
    point = Point(mode=mode, draft_tokens=draft_tokens)
    record = store.read_record(root / relative)
    if record is None or record.evidence is None:
        row = record.row if record else None
        return Evidence(replace(point, problem=f"{row.outcome}: {row.reason}" if row else "not run"))
    try:
        with Run.open(root / relative / store.RUN) as run:
            if damage := run.damage():
                return Evidence(replace(point, problem=f"damaged: {'; '.join(damage)}"))
            view = ArmView(run, NAME, CANDIDATE)
            replies = list(view.replies(REPLIES))
            counts = count_drafts(view, replies, draft_tokens)
            point = replace(_measured(point, counts, replies), run=f"{relative}/{store.RUN}")
            return Evidence(point, view.record, run.manifest.prompts, replies, counts, _log(run))
    except (AssayError, LookupError, TypeError, msgspec.ValidationError) as error:
        return Evidence(replace(point, problem=f"damaged: {error}"))


def _log(run: Run) -> LogScan | None:
    """The kept log is read again, as far as it went before the server was told to stop."""
    note, path = run.notes.get(LOG, CANDIDATE, "scan"), run.folder.parent / store.LOG
    if note is None or not path.is_file():
        return None
    then, now = msgspec.convert(note.value, LogScan), scan_log(path, hide=KnownKeys().hide)
    if now.lines < then.lines:
        return None
    kinds = {event.kind for event in then.events}
    # Stopping can log errors of its own, but cannot switch a drafter off or break a template.
    later = [
        e
        for e in now.events
        if e.kind not in kinds and (e.first_line <= then.lines or e.kind in _NEVER_AT_STOP)
    ]
    return replace(then, events=[*then.events, *later])


def _measured(point: Point, counts: Counts, replies: list[Reply]) -> Point:
    point = replace(point, replies=len(replies), source=counts.source)
    if counts.traffic and counts.source != "requests":
        return replace(point, problem=f"other traffic: {counts.traffic}")
    if not counts.traffic:
        speed, interval = ratio([timed for reply in replies if (timed := _decoding(reply))])
        point = replace(point, decode_tokens_per_s=speed, decode_interval=interval)
    total = counts.total
    if counts.rough_length:
        return replace(point, length=counts.rough_length, definition="mean of the log's periodic reports")
    if total is None:
        return replace(point, problem="no draft counts in the server's metrics, replies or log")
    if total.length is None:
        return replace(point, problem="the server never drafted")
    interval = ratio([(part.tokens, part.steps) for part in counts.parts if part.ran])[1]
    return replace(
        point,
        length=total.length,
        interval=interval and (max(1.0, interval[0]), min(point.draft_tokens + 1.0, interval[1])),
        definition=total.definition.value,
        drafts=None if total.estimated else total.steps,
        drafted=total.drafted,
        accepted=total.accepted,
        per_position=tuple(total.position_rates) or None,
        notes=(f"other traffic, so per-request figures were used: {counts.traffic}",)
        if counts.traffic
        else (),
    )


def _decoding(reply: Reply) -> tuple[float, float] | None:
    """Tokens after the first chunk, and the seconds that they took."""
    timing, tokens = reply.timing, reply.usage.completion_tokens
    if not reply.ok or timing is None or not tokens or tokens < _MIN_TIMED_TOKENS:
        return None
    if streamed_tokens(reply) != tokens:
        return None
    first = timing.first_chunk_tokens or max(1, round(timing.first_chunk_share * tokens))
    seconds = timing.last_token_s - timing.first_token_s
    return (tokens - first, seconds) if seconds > 0 and tokens > first else None


def ratio(parts: Sequence[tuple[float, float]]) -> tuple[float | None, tuple[float, float] | None]:
    """A ratio of sums and its 95% interval, each part a cluster (Cochran, Sampling Techniques, ch. 6)."""
    count, below = len(parts), sum(part[1] for part in parts)
    if not below:
        return None, None
    value = sum(part[0] for part in parts) / below
    if count < 2:
        return value, None
    squares = sum((above - value * weight) ** 2 for above, weight in parts)
    half = t_quantile(0.95, count - 1) * math.sqrt(squares * count / (count - 1)) / below
    return value, (max(0.0, value - half), value + half)
