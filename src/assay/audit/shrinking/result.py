"""What shrinking came to."""

from enum import StrEnum

from msgspec import Struct

from assay.scenarios import Scenario

SCENARIO, SCRIPT, ISSUE = "scenario.jsonl", "reproduce.py", "issue.md"
SERVER_LOG = "server.log"  # of a server that shrinking launched


class Reached(StrEnum):
    SMALLEST = "smallest"  # nothing more could be taken away
    CUT_SHORT = "cut-short"  # a scenario fails, and a smaller one may
    COMMAND = "command"  # only the probe itself can tell this failure
    NOT_REPEATED = "not-repeated"


class Shrunk(Struct, frozen=True, kw_only=True):
    check: str
    reached: Reached
    folder: str
    problem: str  # what was wrong in the last try, or else the finding's summary
    command: str  # shows the failure again
    note: str = ""  # why it reached no further
    cause: str = ""  # the two lists below, in words
    needs: tuple[str, ...] = ()
    not_needed: tuple[str, ...] = ()
    scenario: Scenario | None = None
    hits: int = 0
    tries: int = 0
    request_bytes: int | None = None  # of all the scenario's bodies
    curl: str | None = None  # for a scenario of one request
    files: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return 3 if self.reached is Reached.NOT_REPEATED else 0

    @property
    def size(self) -> str:
        count = len(self.scenario.steps) if self.scenario else 0
        return f"{count} request{'s' * (count != 1)} of {self.request_bytes:,} bytes{' in all' * (count > 1)}"
