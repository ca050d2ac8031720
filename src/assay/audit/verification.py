"""Checks a sealed folder's files, and judges each run in it again."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from assay.audit.curves.probe import curve_probe
from assay.audit.judging import judge_run
from assay.errors import AssayError
from assay.evidence.run import MANIFEST, VERDICT, Run
from assay.evidence.seal import Integrity, check_seal
from assay.evidence.summaries import read_summary
from assay.records import FORMAT, Result, Status, Verdict


class Rejudged(Struct, frozen=True):
    run: str  # relative to the folder
    verdict: Verdict | None
    problem: str | None = None


class Verification(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    ok: bool
    integrity: Integrity
    runs: tuple[Rejudged, ...]


def verify(folder: str | Path, public_key: str | Path | None = None) -> Verification:
    root = Path(folder).expanduser()
    integrity = check_seal(root, public_key)
    found = sorted(path.parent for path in root.rglob(MANIFEST) if path.with_name("exchanges.jsonl").exists())
    runs = tuple(_rejudge(root, path) for path in found)
    return Verification(
        ok=not integrity.problems and not any(run.problem for run in runs), integrity=integrity, runs=runs
    )


def _rejudge(root: Path, folder: Path) -> Rejudged:
    name = folder.relative_to(root).as_posix()
    try:
        with Run.open(folder) as run:
            now = judge_run(run, [curve_probe(None)])  # A curve's cells are runs of an unlisted probe.
        stored = read_summary(folder / VERDICT, Result) if (folder / VERDICT).exists() else now
    except (AssayError, LookupError, TypeError, ValueError) as error:  # Edited evidence can hold anything.
        return Rejudged(name, None, f"cannot be judged again: {error}")
    if stored.verdict is not now.verdict:
        return Rejudged(
            name, now.verdict, f"{VERDICT} says {stored.verdict}, but the evidence gives {now.verdict}"
        )
    # A later version may have checks that the stored verdict lacks. They matter only if they gate.
    known = {finding.check for finding in stored.findings}
    compared = [f for f in now.findings if f.check in known or f.status in (Status.FAIL, Status.INCONCLUSIVE)]
    before, after = (
        Counter((f.check, f.arm, f.status) for f in some) for some in (stored.findings, compared)
    )
    if differing := sorted({check for check, _, _ in (before - after) + (after - before)}):
        return Rejudged(
            name, now.verdict, f"{VERDICT} and the evidence disagree on {', '.join(differing[:5])}"
        )
    return Rejudged(name, now.verdict)
