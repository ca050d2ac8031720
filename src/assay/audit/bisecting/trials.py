"""Builds and launches one variant of a server, plays the scenario on it, and remembers the outcome."""

import hashlib
import subprocess
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from assay.audit.launch import ServerCrashed
from assay.audit.loop import wait_for
from assay.audit.relaunching import Relauncher
from assay.audit.tries import STOPS, HitRate, Tester, connect
from assay.errors import RunError
from assay.evidence.run import refuse_unless_empty, write_json
from assay.probes.framework.session import Progress
from assay.scenarios import Scenario
from assay.settings import Settings

_FILE = "trials.json"
_FIRST_TRIES = 10  # on a server, while no hit rate is known
_ENOUGH_HITS, _MOST_MEASURED_TRIES = 5, 60  # for a rate that is good enough to plan by
_MOST_UNCLEAR_TRIES = 5


class Outcome(StrEnum):
    FAILS = "fails"
    PASSES = "passes"
    SKIPPED = "skipped"


class Trial(Struct, frozen=True):
    name: str
    outcome: Outcome
    why: str = ""  # what was wrong, or why it was skipped
    hits: int = 0
    tries: int = 0


class Variant(NamedTuple):
    name: str  # it is shown and stored, so it holds no key
    command: Sequence[str]  # it may begin with NAME=value
    build_command: str | None = None
    folder: Path | None = None


class _Stored(Struct):
    question: str  # a digest of the scenario and of what is searched
    trials: dict[str, Trial] = {}
    format: int = 1


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Trials:
    def __init__(
        self, scenario: Scenario, settings: Settings, folder: Path, progress: Progress, ready_timeout_s: float
    ) -> None:
        self.folder, self._scenario, self._settings = folder, scenario, settings
        self._progress, self._ready_timeout_s = progress, ready_timeout_s
        self._stored = _Stored("")

    def open(self, searched: object, resume: bool) -> None:
        question, file = _digest(self._scenario, searched), self.folder / _FILE
        if not (resume and file.is_file()):
            refuse_unless_empty(self.folder)
            self.folder.mkdir(parents=True, exist_ok=True)
            self._stored = _Stored(question)
            write_json(file, self._stored)
            return
        try:
            self._stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
        except msgspec.DecodeError as error:
            raise RunError(f"{file} is damaged ({error}). Start again with another --out.") from error
        if self._stored.question != question:
            raise RunError(f"{self.folder} is of another scenario or search. Choose another --out.")

    @property
    def done(self) -> tuple[Trial, ...]:
        return tuple(self._stored.trials.values())

    @property
    def _rate(self) -> HitRate | None:
        """Of the first variant that failed, which is the one that was measured."""
        first = next((trial for trial in self.done if trial.outcome is Outcome.FAILS), None)
        return None if first is None else HitRate(first.hits, first.tries)

    @property
    def _tries_to_pass(self) -> int:
        return max(self._scenario.playings, self._rate.playings if self._rate else _FIRST_TRIES)

    def of(self, variant: Variant) -> Trial:
        """A pass is tried again if the failure has since turned out to be rarer than it allowed for."""
        key = _digest(variant.name, list(variant.command))
        known = self._stored.trials.get(key)
        if known and (known.outcome is not Outcome.PASSES or known.tries >= self._tries_to_pass):
            return known
        trial = self._stored.trials[key] = self._run(variant, self.folder / f"{key}.log")
        write_json(self.folder / _FILE, self._stored)
        counts = f" ({trial.hits} of {trial.tries} tries were wrong)" if trial.tries else ""
        why = f": {trial.why}" if trial.why else ""
        outcome = "is skipped" if trial.outcome is Outcome.SKIPPED else trial.outcome
        self._progress.say(f"{trial.name} {outcome}{counts}{why}")
        return trial

    def _run(self, variant: Variant, log: Path) -> Trial:
        if variant.build_command and not _builds(variant, log.with_suffix(".build.log")):
            return Trial(
                variant.name, Outcome.SKIPPED, f"it did not build; see {log.with_suffix('.build.log')}"
            )
        try:
            with Relauncher(variant.command, log, self._ready_timeout_s, variant.folder) as relauncher:
                return wait_for(self._play_on(relauncher, variant.name))
        except ServerCrashed as error:
            return Trial(variant.name, Outcome.SKIPPED, f"{error.reason}; see {log}")

    async def _play_on(self, relauncher: Relauncher, name: str) -> Trial:
        rate, why, target = HitRate(), "", relauncher.start()
        try:
            async with connect(target, self._settings, self._progress, relauncher=relauncher) as tester:
                why = await self._play(tester, rate)
        except STOPS as error:
            why = str(error)
        if rate.hits:
            problem = next(str(tried.wrong) for tried in rate.shown if tried.wrong)
            return Trial(name, Outcome.FAILS, problem, rate.hits, rate.tries)
        return Trial(name, Outcome.SKIPPED if why else Outcome.PASSES, why, 0, rate.tries)

    async def _play(self, tester: Tester, rate: HitRate) -> str:
        """Gives the reason, if the tries show nothing."""
        unclear = 0
        while not self._has_enough(rate):
            tried = await tester.play(self._scenario, rate.tries + unclear)
            if not tried.unclear:
                rate.add(tried, is_hit=bool(tried.wrong))
            elif (unclear := unclear + 1) >= _MOST_UNCLEAR_TRIES + rate.tries:
                return tried.unclear
        return ""

    def _has_enough(self, rate: HitRate) -> bool:
        """One hit decides. The first variant that fails is played on, to measure how often it does."""
        if not rate.hits:
            return rate.tries >= self._tries_to_pass
        if self._rate:
            return True
        return rate.hits >= _ENOUGH_HITS or rate.tries >= max(self._tries_to_pass, _MOST_MEASURED_TRIES)


def _builds(variant: Variant, log: Path) -> bool:
    assert variant.build_command is not None
    with log.open("wb") as output:
        done = subprocess.run(
            variant.build_command,
            shell=True,  # The user typed it, and a build is often several commands.
            cwd=variant.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    return done.returncode == 0
