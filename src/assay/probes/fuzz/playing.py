"""One playing of a case: its scenario, and the further requests that an oracle asks for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from assay.oracles.checks import Check, Outcome
from assay.probes.framework import Arm, ArmView, Session, View
from assay.probes.framework.refusals import LEAST_LIMIT_TOKENS
from assay.probes.framework.sweep import RETRY
from assay.records import Ask, Kind, Reply
from assay.scenarios import Scenario, Step
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.circumstances import CASE, LEAVE_SETTINGS, MAY_REPEAT, scenario_of
from assay.traffic.generator.dimensions import BLINDS, COPY, RAW, RECALL, Case, values_of, without_neutral

Result = TypeVar("Result")
_CONTROL, _RANKED = "control", "ranked"
_RANKED_TOKENS = 5
_UNRELATED = Ask.chat("Hello.", max_tokens=LEAST_LIMIT_TOKENS, stream=False)
_FRESH_TRY = "~"  # in the key of any playing but a case's first


def _control_ask(number: int, draft: Draft) -> Ask:
    return draft.control.ask.but(seed=draft.seed + number)


def _ranked_ask(draft: Draft) -> Ask:
    return draft.control.ask.but(logprobs=_RANKED_TOKENS)


class Unsent(Exception):
    """An oracle needs an exchange that is not stored. So one function both collects and judges."""

    def __init__(self, send: "Callable[[Sender], Awaitable[object]]") -> None:
        self.send = send


@dataclass(frozen=True)
class Playing:
    view: View[Any]
    arm: ArmView
    key: str
    reply: Reply

    @classmethod
    def stored(cls, view: View[Any], arm: ArmView, key: str) -> "Playing | None":
        reply = arm.reply(f"{key}/{CASE}")
        return cls(view, arm, key, reply) if reply else None

    @property
    def case(self) -> Case:
        return dict(self.reply.tags["values"])

    @property
    def task(self) -> str:
        return self.case.get("task", COPY)

    @property
    def is_greedy(self) -> bool:
        return "sampling" not in without_neutral(self.case)

    def other(self, name: str, ask_of: Callable[[Draft], Ask], kind: Kind = Kind.TRIAL) -> Reply:
        """The reply to a related ask, which is sent alone and past the cache. Raises Unsent."""
        if reply := self.arm.reply(f"{self.key}/{name}"):
            return reply
        raise Unsent(lambda sender: sender.send_alone(name, ask_of(sender.draft), kind))

    def control(self, number: int = 0) -> Reply:
        """The same prompt and sampling, with nothing that should make no difference."""
        return self.other(f"{_CONTROL}{number}", partial(_control_ask, number))

    def ranked(self) -> Reply:
        """The control again, with the logprobs that tell a near tie."""
        return self.other(_RANKED, _ranked_ask)

    @property
    def exchanges(self) -> tuple[str, ...]:
        """The case's first."""
        keys = self.arm.keys(f"{self.key}/")
        ids = (exchange.id for key in keys if (exchange := self.arm.exchange(key)))
        return tuple(dict.fromkeys((self.reply.id, *ids)))


class Oracle(NamedTuple):
    check: Check
    judge: Callable[[Playing], Outcome]
    # One of these confirms a suspicion. With neither, one wrong reply is proof.
    control_fails: Callable[[Playing], bool] | None = None
    slip_chance: float | None = None
    needs_idle_server: bool = False

    @property
    def is_certain(self) -> bool:
        return self.control_fails is None and self.slip_chance is None


@dataclass(frozen=True)
class Sender:
    session: Session[Any]
    arm: Arm
    key: str
    draft: Draft

    @property
    def scenario(self) -> Scenario:
        draft = self.draft
        tags: dict[str, Any] = {"values": dict(draft.case), "answer": draft.task.answer}
        tags["code"] = None if draft.kind == RAW else draft.code
        if draft.kind in (COPY, RECALL) and not any(one.effect is BLINDS for one in values_of(draft.case)):
            tags["codes"] = [draft.task.answer]  # as in every probe, so that a scenario can expect it
        return scenario_of(draft, Step(CASE, draft.ask, tags=tags | self._tags))

    @property
    def _tags(self) -> dict[str, Any]:
        return MAY_REPEAT | ({RETRY: True} if _FRESH_TRY in self.key else {})

    async def play(self) -> Playing:
        scenario = self.scenario.again(f"{self.key}/")
        if self.draft.case.get("before") in LEAVE_SETTINGS:
            # What is left may spoil a later control too, until an unrelated prompt displaces it.
            await self.send_alone("unrelated", _UNRELATED, Kind.CONTROL)
            await self.send_alone(f"{_CONTROL}0", _control_ask(0, self.draft), Kind.TRIAL)
            await self.send_alone(_RANKED, _ranked_ask(self.draft), Kind.TRIAL)
        if len(scenario.steps) == 1:
            await self.arm.play(scenario)
        else:
            async with self.session.uninterrupted():
                await self.arm.play(scenario)
        playing = Playing.stored(self.session.view, self.arm.view, self.key)
        assert playing is not None
        return playing

    async def send_alone(self, name: str, ask: Ask, kind: Kind) -> None:
        key = f"{self.key}/{name}"
        alone = self.arm.alone(ask, str(self.session.fresh(key))).but(stream=ask.stream)
        await self.arm.ask(key, alone, kind, self._tags)

    async def read(self, judge: Callable[[Playing], Result], playing: Playing) -> Result:
        """Sends whatever `judge` turns out to need."""
        while True:
            try:
                return judge(playing)
            except Unsent as unsent:
                await unsent.send(self)
