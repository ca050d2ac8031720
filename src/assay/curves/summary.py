"""curve.json: what a collection measured, beyond the two decimals that the YAML keeps."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from assay.records import FORMAT

SUMMARY = "curve.json"


class Point(Struct, frozen=True, kw_only=True):
    """One thinking mode at one draft length. None is not measured, and `problem` says why."""

    mode: str  # thinking_on or thinking_off
    draft_tokens: int
    length: float | None = None
    interval: tuple[float, float] | None = None  # 95%, over prompts
    source: Literal["counters", "requests", "log", "estimate"] | None = None
    definition: str = ""
    drafts: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    per_position: tuple[float, ...] | None = None  # share of drafts accepted up to each position
    decode_tokens_per_s: float | None = None
    decode_interval: tuple[float, float] | None = None
    replies: int = 0
    problem: str | None = None
    notes: tuple[str, ...] = ()
    run: str = ""  # relative to the curve folder


class CurveSummary(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: str
    server: str  # its kind and version
    workload: str
    not_golden: tuple[str, ...]  # how the workload differs from the golden one; empty if it is that one
    points: tuple[Point, ...]
    fastest: dict[str, int] = {}  # the draft length with the best measured speed, by mode


def is_curve_run(folder: str | Path) -> bool:
    return (Path(folder) / SUMMARY).is_file()
