"""A cell's folder: cell.json, the server's log, the run, and earlier attempts, which are never read again."""

import itertools
from pathlib import Path

from msgspec import Struct

from assay.audit.plans.cells import folder_name
from assay.errors import RunError
from assay.evidence.matrix import Row
from assay.evidence.run import PAGE, VERDICT, Run, write_json
from assay.evidence.summaries import read_summary
from assay.records import FORMAT

RECORD = "cell.json"
RUN = "run"
LOG = "server.log"
_EARLIER = "attempt-"


class CellRecord(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    definition: dict[str, str]  # a digest of each thing that shapes the evidence
    node: str = ""
    paired_with: str | None = None  # the evidence of the baseline that its run was collected against
    evidence: str | None = None  # names the finished run; None while it is unfinished or crashed
    judged: str | None = None  # a digest of the gates and the baselines' evidence behind `row`
    row: Row | None = None  # None while the cell is unfinished
    worker_lost: bool = False

    @property
    def cut_off(self) -> bool:
        """Ended from outside, so its run can carry on. After a crash, the last replies are the crash's."""
        return self.row is None or self.worker_lost


def cell_folder(cell_id: str) -> str:
    return f"cells/{folder_name(cell_id)}"


def read_record(folder: Path) -> CellRecord | None:
    """None if there is none to trust."""
    try:
        return read_summary(folder / RECORD, CellRecord)
    except RunError:
        return None


def write_record(folder: Path, record: CellRecord) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / RECORD, record)


def is_whole(run: Path) -> bool:
    try:
        with Run.open(run) as opened:
            return not opened.damage()
    except RunError:
        return False


def set_aside(folder: Path) -> None:
    """Moves all that an earlier attempt left into a folder of its own."""
    left = [path for path in folder.glob("*") if not path.name.startswith(_EARLIER)]
    if left:
        aside = next(path for n in itertools.count(1) if not (path := folder / f"{_EARLIER}{n}").exists())
        aside.mkdir()
        for path in sorted(left, key=lambda path: path.name != RECORD):
            path.rename(aside / path.name)


def withdraw_verdict(run: Path) -> None:
    """Replies that a dying server broke say nothing of its quality."""
    for name in (VERDICT, PAGE):
        (run / name).unlink(missing_ok=True)
