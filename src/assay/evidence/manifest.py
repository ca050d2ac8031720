"""run.json: what was run, against what, and how far it got."""

import hashlib
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from assay.records import FORMAT, Server
from assay.settings import Settings


class Prompt(Struct, frozen=True, omit_defaults=True):
    id: str
    messages: list[dict[str, Any]]
    language: str | None = None  # of the code that the reply should hold
    fields: dict[str, Any] = {}  # the rest of its request: tools, temperature and so on
    unsent: tuple[str, ...] = ()  # names what else its entry held, so that the run can say so

    @property
    def digest(self) -> str:
        """Pairs prompts by content, whatever their place in a file."""
        content = [self.messages, self.fields] if self.fields else self.messages
        return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:16]


class Cut(StrEnum):
    """Why a probe did not get all that it would have asked of an arm. What it did get is judged."""

    MINUTES = "minutes"
    TOKEN_BUDGET = "token-budget"
    THROTTLED = "throttled"


class ArmRecord(Struct, kw_only=True):
    server: Server
    settings: Settings  # differs from the run's only in what is under study
    label: str = ""
    saved_from: str | None = None  # the run that this arm's exchanges were copied from
    command: tuple[str, ...] = ()  # how Assay launched it
    ready: bool = False  # the pilot has run, or the copy is whole
    formats: dict[str, int] = {}  # of each probe's keys, tags and notes; a probe that is not listed has 1
    cut: dict[str, Cut] = {}  # by probe


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    created: str
    nonce: str  # makes this run's markers and cold prefixes its own
    versions: dict[str, str]
    settings: Settings
    probes: tuple[str, ...]
    prompts: list[Prompt]
    inputs: dict[str, str] = {}  # digests of the files that settings name
    arms: dict[str, ArmRecord] = {}
    varied: tuple[str, ...] = ()
    dropped_prompts: int = 0
    collected: list[str] = []  # probes that ran to their end
    stopped: str | None = None  # why collection ended early
    exchange_count: int = 0  # at the last save, so that a truncated log is noticed
    note_count: int = 0

    @property
    def unfinished_probes(self) -> list[str]:
        """Those that were interrupted, so that their evidence cannot be judged."""
        cut = {name for arm in self.arms.values() if arm.saved_from is None for name in arm.cut}
        return [name for name in self.probes if name not in self.collected and name not in cut]
