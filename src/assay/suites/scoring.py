"""`score`: from a suite's name and a file of samples to their scores."""

import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from assay.errors import InputError, UnknownName
from assay.suites.catalog import load_suite, suite_name
from assay.suites.grading import Attempt
from assay.suites.livecodebench import DIFFICULTIES, Selection
from assay.suites.samples import Scores, read_samples
from assay.suites.samples import score as score_attempts
from assay.suites.sandbox import Choice
from assay.suites.tasks import Suite


def score(
    suite: str | Path,
    samples: str | Path,
    *,
    data: str | Path | Sequence[str | Path] = (),
    extract: bool = False,
    release: str | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    difficulty: str | Sequence[str] = (),
    sandbox: Choice = "auto",
    jobs: int | None = None,
) -> Scores:
    """Scores a file of samples on a published suite or a file of tasks. Keywords are the command's flags."""
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more, or leave it out.")
    levels = (difficulty,) if isinstance(difficulty, str) else tuple(difficulty)
    for level in levels:
        if level not in DIFFICULTIES:
            raise UnknownName("difficulty", level, DIFFICULTIES)
    selection = Selection(release, _day(since), _day(until), levels)
    files = [data] if isinstance(data, str | Path) else data
    loaded, attempts, note = load_attempts(str(suite), samples, files, selection, extract=extract)
    if note:
        warnings.warn(note, stacklevel=2)
    return score_attempts(loaded, attempts, sandbox, jobs)


def load_attempts(
    suite: str, samples: str | Path, data: Sequence[str | Path], selection: Selection, *, extract: bool
) -> tuple[Suite, list[Attempt], str | None]:
    """The suite, the samples that are for it, and a note if the selection left any out."""
    selection.refuse_unless_for([suite_name(suite)])
    loaded = load_suite(suite, data, selection)
    outside: list[str] = []
    narrowed = selection.since or selection.until or selection.difficulty
    attempts = read_samples(samples, loaded, extract=extract, on_unknown=outside.append if narrowed else None)
    note = f"{len(outside)} samples are for problems outside the selection, and are left out."
    return loaded, attempts, note if outside else None


def _day(given: date | str | None) -> date | None:
    try:
        return None if given is None else date.fromisoformat(str(given)[:10])
    except ValueError:
        raise InputError(f"{given!r} is not a day. Write it like 2024-08-01.") from None
