"""Follows up a case that looks wrong: confirms it, and finds which of its values the failure needs."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from assay.oracles.checks import Outcome, Rule, Wrong
from assay.oracles.confirmation import Decision
from assay.oracles.rulebook import all_rules
from assay.probes.framework import Arm, Session
from assay.probes.framework.control import confirm
from assay.probes.framework.refusals import refuses_fields
from assay.probes.fuzz.causes import (
    CAUSE,
    EXPLAINED,
    FINISHED,
    ORACLES,
    REFUSED,
    Cause,
    suspect_key,
    trial_of,
    trials_of,
)
from assay.probes.fuzz.playing import Oracle, Playing, Sender
from assay.traffic.generator.abilities import Abilities
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.dimensions import COPY, Case, possible_tasks

Shows = Callable[[Sender, Playing], Awaitable[Outcome]]
_PLAYINGS_TO_CLEAR = 2  # A fault may show only sometimes, so a value is kept only if this many go right.
_SEEDS = 2**30  # leaves room for the seeds of controls


class Examiner:
    """Plays cases on one arm, and remembers the causes that it has found there."""

    def __init__(self, session: Session[Any], arm: Arm, abilities: Abilities, *, brief: bool) -> None:
        self._session, self._arm, self._abilities, self._brief = session, arm, abilities, brief
        self._causes: list[Cause] = []

    def _sender(self, key: str, case: Case) -> Sender:
        draft = Draft(case, self._session.seed(key) % _SEEDS, self._abilities)
        return Sender(self._session, self._arm, key, draft)

    async def screen(self, key: str, case: Case) -> None:
        """Sends the case and what its oracles need. Several may be screened at once."""
        sender = self._sender(key, case)
        playing = await sender.play()
        for oracle in ORACLES:
            if not oracle.needs_idle_server:
                await _by_oracle(oracle, sender, playing)

    async def examine(self, key: str, case: Case) -> Case | None:
        """The values that keep a screened case from getting a reply, if it got none."""
        sender = self._sender(key, case)
        playing = await sender.play()
        suspects: list[tuple[str, Shows, Oracle | None]] = [(REFUSED, _refusal, None)]
        suspects += [(rule.check.id, partial(_by_rule, rule), None) for rule in all_rules()]
        suspects += [(oracle.check.id, partial(_by_oracle, oracle), oracle) for oracle in ORACLES]
        obstacle, is_explained = None, False
        for check, shows, oracle in suspects:
            problem = await shows(sender, playing)
            if not isinstance(problem, Wrong):
                continue
            known = next((one for one in self._causes if self._explains(one, check, problem, case)), None)
            if oracle and (known or is_explained):
                self._note(f"{EXPLAINED}{suspect_key(key, oracle)}", True)
            elif known and check == REFUSED:  # It was chosen before that refusal was known.
                obstacle = known.needs
            elif not known and (oracle is None or await self._confirms(oracle, sender)):
                cause = await self._reduce(check, problem, shows, sender)
                obstacle = obstacle if playing.reply.ok else cause.needs
                is_explained = is_explained or oracle is not None
        self._note(FINISHED + key, True)
        return obstacle

    def _explains(self, cause: Cause, check: str, problem: Wrong, case: Case) -> bool:
        if check == REFUSED:  # Each value that is refused is listed, and is sent no more.
            return cause.check == check and cause.needs.items() <= case.items()
        if self._brief:
            return (cause.check, cause.symptom) == (check, problem.symptom)
        return cause.explains(check, problem.symptom, case)

    async def _confirms(self, oracle: Oracle, sender: Sender) -> bool:
        suspect = suspect_key(sender.key, oracle)

        async def send_try(number: int) -> None:
            fresh = self._sender(f"{suspect}{number}", sender.draft.case)
            await fresh.read(partial(trial_of, oracle), await fresh.play())

        if oracle.is_certain:
            return True
        trials = partial(trials_of, self._session.view, self._arm.view, sender.key, oracle)
        return await confirm(self._arm, suspect, send_try, trials) is Decision.CONFIRMED

    async def _reduce(self, check: str, problem: Wrong, shows: Shows, first: Sender) -> Cause:
        """Takes away each value in turn, the task last, and keeps it away if the failure stays."""
        least = first
        for name in sorted(first.draft.case, key=lambda name: name == "task"):
            fewer = {other: value for other, value in least.draft.case.items() if other != name}
            if fewer.get("task", COPY) not in possible_tasks(fewer):
                continue
            for number in range(1 if check == REFUSED else _PLAYINGS_TO_CLEAR):
                sender = self._sender(f"{first.key}~{check}-{name}{number}", fewer)
                if number == 0:  # The failure may need this very content.
                    sender = replace(sender, draft=replace(least.draft, case=fewer))
                found = await shows(sender, await sender.play())
                if isinstance(found, Wrong) and found.symptom == problem.symptom:
                    least, problem = sender, found
                    break
        cause = Cause(check, problem.symptom, str(problem), dict(least.draft.case), least.key)
        self._causes.append(cause)
        self._note(f"{CAUSE}{first.key}~{check}", msgspec.json.encode(cause).decode())
        return cause

    def _note(self, key: str, value: Any) -> None:
        if self._arm.view.note(key) is None:
            self._arm.note(key, value)


async def _refusal(sender: Sender, playing: Playing) -> Outcome:
    reply = playing.reply
    return Wrong(reply.failure or REFUSED) if refuses_fields(reply) else None


async def _by_rule(rule: Rule, sender: Sender, playing: Playing) -> Outcome:
    return rule(playing.reply)


async def _by_oracle(oracle: Oracle, sender: Sender, playing: Playing) -> Outcome:
    """Wrong only if its control is not."""
    outcome = await sender.read(oracle.judge, playing) if playing.reply.ok else None
    if (
        isinstance(outcome, Wrong)
        and oracle.control_fails
        and await sender.read(oracle.control_fails, playing)
    ):
        return None
    return outcome
