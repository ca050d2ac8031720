"""Sends each case through each API. A batch may change greedy text, so what differs is sent again alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from assay.oracles.confirmation import Decision
from assay.probes.framework import Arm, NoOptions, Session, controlled, send_controlled
from assay.probes.framework.control import confirm
from assay.probes.framework.thinking import Mode
from assay.probes.routes import pairs
from assay.probes.routes.cases import CASES, Case, dictated_calls
from assay.probes.routes.pairs import AGAIN, ALONE, OWN, Pair, key_of
from assay.records import Api, Kind, Request

_THOROUGH_TURNS = 3
_TEXT_SUSPECTS = 2  # for each API; one proof is enough, and each costs many requests


async def collect(session: Session[NoOptions]) -> None:
    await session.each_arm(lambda arm: _Sender(session, arm).send_all())


@dataclass(frozen=True)
class _Sender:
    session: Session[NoOptions]
    arm: Arm

    def request(self, through: str, case: Case, turn: int, fresh_try: int = 0) -> Request:
        arm, number = self.arm, self.session.seed(turn, fresh_try)
        mode = Mode(thinks=bool(arm.server.thinking_tokens) and not case.cut)
        ask = mode.fit(arm, case.make(number).but(temperature=0, stream=case.stream), case.tokens)
        tags = {"may_repeat": True, "calls": dictated_calls(number, case.calls)}
        # This probe applies the rules itself, so that no other check fails for an API that is not in use.
        api, kind = (arm.server.api, Kind.TRIAL) if through in (OWN, AGAIN) else (Api(through), Kind.CONTROL)
        # Not every API can switch off the server's default penalties, so none does.
        return arm.on(api).request(ask, kind=kind, tags=tags, evidence=False, neutral=False)

    async def send(self, through: str, case: Case, turn: int, fresh_try: int = 0) -> None:
        key = key_of(through, case.name, turn, fresh_try)
        await self.arm.record(key, self.request(through, case, turn, fresh_try))

    async def send_together(self, apis: Sequence[str], turn: int) -> None:
        cases = ((through, case) for case in CASES for through in apis)
        requests = ((key_of(one, case.name, turn), self.request(one, case, turn)) for one, case in cases)
        await self.arm.send_all(requests, self.session.settings.parallel_if_short)

    async def send_differing_alone(self) -> None:
        for pair in list(filter(pairs.text_differs, pairs.pairs(self.arm.view))):
            for through in (OWN, pair.api):
                key = ALONE + key_of(through, pair.case.name, pair.turn)
                await self.arm.record(key, self.request(through, pair.case, pair.turn))

    async def send_all(self) -> None:
        view = self.arm.view
        for api in pairs.other_apis(view):
            await self.send(api, CASES[0], 0)
        offered = [api for api in pairs.other_apis(view) if not pairs.not_offered(view, api)]
        for turn in range(_THOROUGH_TURNS if self.session.settings.thorough else 1) if offered else ():
            # The controls go first, so that the others meet a cached prompt, which APIs count differently.
            await self.send_together((OWN,), turn)
            await self.send_together(offered, turn)
        await self.send_differing_alone()
        for api in offered:
            sent = [pair for pair in pairs.pairs(view) if pair.api is api and pair.served]
            await self.confirm_call(sent)
            await self.confirm_text(sent)

    async def confirm_call(self, sent: list[Pair]) -> None:
        made = (pair for pair in sent if pair.case.calls and not pairs.other_call(pair.control))
        for lost in (pair for pair in made if pairs.other_call(pair.reply)):
            case, control = (partial(self.request, one, lost.case, lost.turn) for one in (lost.api, OWN))
            await send_controlled(self.arm, lost.reply.key, case, control, pairs.other_call)
            if controlled(self.arm.view, lost.reply.key, pairs.other_call).problem:
                return

    async def confirm_text(self, sent: list[Pair]) -> None:
        suspects = list(filter(pairs.text_differs, sent))
        for pair in suspects[:_TEXT_SUSPECTS]:
            trials = partial(pairs.text_trials, self.arm.view, pair)
            if (
                await confirm(self.arm, pair.reply.key, partial(self.try_text, pair), trials)
                is Decision.CONFIRMED
            ):
                return

    async def try_text(self, pair: Pair, number: int) -> None:
        """The first reply warms the cache, so that the two which are held against it meet the same one."""
        async with self.session.uninterrupted():
            for through in (OWN, pair.api, AGAIN):
                await self.send(through, pair.case, pair.turn, number)
