"""Keeps each result of a long measurement as it ends, so that a second run carries on."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

_PART_S = 25 * 60


def read(path: Path) -> list[dict]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}")]


def each_once(path: Path, jobs: list[list], measure: Callable[..., dict]) -> list[dict]:
    """The result of `measure(*job)` for each job, with the job under "job"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ends_at = time.monotonic() + _PART_S
    for job in jobs:
        if any(row["job"] == job for row in read(path)):
            continue
        if time.monotonic() > ends_at:
            sys.exit("This part has had its time. Run the same command again to carry on.")
        row = {"job": job, **measure(*job)}
        with path.open("a") as results:
            results.write(json.dumps(row) + "\n")
    return [row for row in read(path) if row["job"] in jobs]
