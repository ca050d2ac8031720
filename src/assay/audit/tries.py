"""Plays a scenario again and again, and says each time whether its failure showed. It keeps no run."""

import contextlib
import math
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from assay.audit import collection
from assay.audit.budget import Budget, OutOfTokens
from assay.audit.pairing import new_manifest
from assay.audit.pilot import pilot
from assay.audit.relaunching import Relauncher
from assay.audit.target import Target, known_keys
from assay.client.transfer import CannotConnect
from assay.client.transport import Transport
from assay.errors import ServerError, UnknownName
from assay.evidence.run import Run
from assay.oracles.checks import Blame, Wrong
from assay.oracles.equivalence import whole_text
from assay.oracles.rulebook import all_rules
from assay.probes import scenario as probe
from assay.probes.framework import Arm
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.session import MARKER, Progress, Throttled, Unresponsive
from assay.probes.framework.sweep import ISOLATED
from assay.records import CANDIDATE, Ask, Breakdown, Kind, Reply
from assay.scenarios import MOST_PLAYINGS, Expectation, Scenario
from assay.settings import Settings

_MISS_CHANCE = 0.01  # that a server with the fault gets through all its playings
_Z = 1.645  # one-sided 95%
_ERROR_CHARACTERS = 40  # enough to tell one error from another
_SIGNS_OF_DEATH = (Breakdown.BROKEN_CONNECTION, Breakdown.CUT_OFF)
_MOST_SUSPECTS = 3  # of one playing; each costs requests, and a weak model makes many


@dataclass(frozen=True)
class Try:
    """One playing. If nothing is `wrong` and it is not `unclear`, the failure did not show."""

    replies: dict[str, Reply]  # by step
    serial: int
    wrong: Wrong | None = None
    check: str = ""  # the one that failed
    culprit: Reply | None = None
    unclear: str | None = None  # why it shows nothing

    @property
    def way(self) -> str:
        """Equal for tries that fail in the same way. An error is told by its words, without its values."""
        if self.wrong is None or self.culprit is None:
            return ""
        error = re.sub(r"'.*'|\".*\"|`.*`|\d+", "", self.culprit.failure or "")[:_ERROR_CHARACTERS]
        return f"{self.check} {self.wrong.symptom} {error}"


@dataclass
class HitRate:
    hits: int = 0
    tries: int = 0
    shown: list[Try] = field(default_factory=list, repr=False)

    @property
    def share(self) -> float:
        return self.hits / self.tries if self.tries else 0.0

    @property
    def playings(self) -> int:
        """How many must pass before the failure counts as gone, at the low end of Wilson's interval."""
        spread = _Z * math.sqrt(self.hits * (1 - self.share) + _Z**2 / 4)
        lowest = (self.hits + _Z**2 / 2 - spread) / (self.tries + _Z**2)
        if not self.hits:
            return MOST_PLAYINGS
        return min(math.ceil(math.log(_MISS_CHANCE) / math.log(1 - lowest)), MOST_PLAYINGS)

    def add(self, tried: Try, is_hit: bool) -> None:
        self.tries += 1
        self.hits += is_hit
        self.shown.append(tried)


def refuse_unknown_check(scenario: Scenario) -> None:
    own = (probe.EXPECTS, probe.CONTROL, probe.HOLDS, ISOLATED)
    known = [check.id for check in (*own, *(rule.check for rule in all_rules()))]
    if scenario.check is not None and scenario.check not in known:
        raise UnknownName("check that can judge a scenario named", scenario.check, known)


class Tester:
    def __init__(self, arm: Arm, relauncher: Relauncher | None = None) -> None:
        self.arm, self._settings, self._number = arm, arm.settings, 0
        self._relauncher, self._server_is_suspect = relauncher, False

    async def alone(self, ask: Ask) -> Reply:
        """The ask as it stands, in the plainest circumstance."""
        self._number += 1
        self.arm.settings = probe.verbatim(self._settings)
        return await self.arm.ask(f"plain{self._number}", self.arm.alone(ask, secrets.token_hex(8)))

    async def play(self, scenario: Scenario, seed_shift: int = 0) -> Try:
        """Judges by the scenario's `check`, or without one, by every check that gates."""
        self._number += 1
        arm, prefix, serial = self.arm, probe.tried(self._number), secrets.randbelow(10**9)
        arm.settings = probe.verbatim(self._settings) if scenario.verbatim else self._settings
        if self._relauncher:
            self._relauncher.revive(self._server_is_suspect)
        try:
            await arm.play(scenario.again(prefix, seed_shift, serial))
        except (CannotConnect, Unresponsive):
            if self._relauncher is None:
                raise
        replies = {step.id: reply for step in scenario.steps if (reply := arm.reply_to(prefix + step.id))}
        self._server_is_suspect = any(reply.breakdown in _SIGNS_OF_DEATH for reply in replies.values())
        tried = Try(replies, serial)
        for check, reply, wrong in self._breaches(scenario, prefix, list(replies.values())):
            return replace(tried, wrong=wrong, check=check, culprit=reply)
        tried = await self._against_controls(scenario, tried)
        return tried if tried.wrong or tried.unclear else replace(tried, unclear=_unserved(scenario, replies))

    def _breaches(
        self, scenario: Scenario, prefix: str, replies: list[Reply]
    ) -> Iterator[tuple[str, Reply, Wrong]]:
        """What needs no control."""
        judged = [reply for reply in replies if reply.request.kind is not Kind.CONTROL]
        for rule in all_rules():
            gates = scenario.check is None and rule.check.blame is not Blame.EXTENSION
            for reply in judged if gates or rule.check.id == scenario.check else ():
                if isinstance(outcome := rule(reply), Wrong):
                    yield rule.check.id, reply, outcome
        if scenario.check in (None, probe.HOLDS.id):
            for reply, outcome in probe.held(self.arm.view, scenario, prefix):
                if isinstance(outcome, Wrong):
                    yield probe.HOLDS.id, reply, outcome
        for reply in judged if scenario.check in (None, ISOLATED.id) else ():
            if wrong := leaked(reply, replies):
                yield ISOLATED.id, reply, wrong

    async def _against_controls(self, scenario: Scenario, tried: Try) -> Try:
        prefix = probe.tried(self._number)
        checks = [check for check in (probe.EXPECTS, probe.CONTROL) if scenario.check in (None, check.id)]
        cases = (case for check in checks for case in probe.cases(self.arm.view, scenario, check))
        suspects = [(case, wrong) for case in cases if isinstance(wrong := case.outcome(prefix), Wrong)]
        unclear = None
        for case, wrong in suspects[:_MOST_SUSPECTS]:
            await case.send_alone(self.arm, self._number, tried.serial)
            trial = case.trial(self._number)
            if trial.control_wrong:
                unclear = f"the step {case.steps[0].id!r} is wrong alone too"
            elif trial.wrong:
                return replace(tried, wrong=wrong, check=case.check.id, culprit=case.replies(prefix)[0])
        return replace(tried, unclear=unclear)


def leaked(reply: Reply, others: list[Reply]) -> Wrong | None:
    for marker in MARKER.findall("".join(map(whole_text, reply.each_choice))):
        if marker not in str(reply.ask) and any(marker in other.ask.text for other in others):
            return Wrong(f"the reply holds {marker}, which only another request was given")
    return None


def _unserved(scenario: Scenario, replies: dict[str, Reply]) -> str | None:
    for step in scenario.steps:
        reply = replies.get(step.id)
        if reply is None:
            return f"the server had ended before the step {step.id!r}"
        if not (reply.ok or step.is_cancelled or Expectation.REFUSAL in step.holds):
            return f"the step {step.id!r} was not served ({reply.failure})"
    return None


# What ends the tries early, though what they have shown so far stands.
STOPS = (ServerError, OutOfTokens, Throttled, Unresponsive)


@contextlib.asynccontextmanager
async def connect(
    target: Target,
    settings: Settings,
    progress: Progress,
    *,
    typed: bool = True,
    relauncher: Relauncher | None = None,
) -> AsyncIterator[Tester]:
    """Runs the pilot, and holds every request to the caps on tokens and on requests in flight."""
    hidden = known_keys(settings, [target]).distinctive
    transport = Transport(target.url, settings, direct=bool(target.command), typed=typed, hide=hidden)
    transport.throttle.say = progress.say
    untimed = msgspec.structs.replace(settings, minutes=None)
    budget = Budget(untimed, time.monotonic(), {CANDIDATE: transport.url}, {}, Progress())
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(transport.close)
        folder = Path(stack.enter_context(TemporaryDirectory()))
        run = stack.enter_context(Run.create(folder, new_manifest(settings, (probe.PROBE.name,), [])))
        pacer = stack.enter_context(budget.pacer(probe.PROBE.name))
        record = run.manifest.arms[CANDIDATE] = await collection.identify(target, settings, transport)
        try:
            record.server = await pilot(Arm(run, PILOT, CANDIDATE, transport, progress, pacer))
        except (OutOfTokens, Throttled, Unresponsive) as error:
            raise ServerError(f"The pilot did not finish: {error}.") from error
        yield Tester(Arm(run, probe.PROBE.name, CANDIDATE, transport, progress, pacer), relauncher)
