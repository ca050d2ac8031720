"""The requests of the structured probe, the cheapest and most telling first."""

from functools import partial
from typing import Annotated, Any

from msgspec import Struct

from assay.oracles.rules.formats import wants_any_object
from assay.probes.framework import Arm, Session
from assay.probes.framework.refusals import send_refusal_controls
from assay.probes.framework.thinking import Mode, quiet_mode, thinking_mode
from assay.probes.structured import cases, unanswered
from assay.records import Ask, Format, Kind
from assay.scenarios import Step
from assay.schemafiles import read_schemas
from assay.settings import Settings, flag

_ANSWER_TOKENS, _OWN_TOKENS = 64, 512
_AT_ONCE = 4  # enough to share a batch
_CROSSED_CASES = 12
_ANY_OBJECT_CASES, _GREEDY_CASES = (3, 10), (1, 6)  # of each pair, one is whole and alone, and one is neither
_BOUNDARY_CASES = 8  # more offsets than a usual draft has tokens
_LEAST_THOUGHT_TOKENS = 2


class Options(Struct, frozen=True):
    schemas: Annotated[
        str | None, flag("Your JSON schemas, for the structured probe: JSON or JSONL.", "FILE")
    ] = None


def preflight(settings: Settings, options: Options) -> None:
    if options.schemas:
        read_schemas(options.schemas)


async def collect(session: Session[Options]) -> None:
    await session.each_arm(lambda arm: _Sender(session, arm).send_all())


class _Sender:
    def __init__(self, session: Session[Options], arm: Arm) -> None:
        self.session, self.arm = session, arm
        self.times = 4 if session.settings.thorough else 1

    async def send_all(self) -> None:
        quiet = await quiet_mode(self.arm)
        await self.crossed(quiet)
        for name, schema in cases.UNCOMPILABLE.items():
            key, ask = f"invalid/{name}", Ask.chat(cases.PROMPTS[0], format=Format(schema), stream=False)
            # Any error is a right answer here, so the rules for every generation must not see it.
            await self.arm.ask(key, self.step(key, quiet, ask).ask, Kind.CONTROL)
        thinking = await thinking_mode(self.arm)
        if thinking:
            await self.crossed(thinking)
            await self.move_boundary(thinking)
            await unanswered.confirm_suspects(self.session, self.arm)
        with_schema = [reply for reply in cases.replies(self.arm.view) if not wants_any_object(reply)]
        await send_refusal_controls(self.arm, with_schema, format=None)
        if self.session.options.schemas:
            await self.own(self.session.options.schemas, (quiet, thinking or quiet))

    def step(self, key: str, mode: Mode, ask: Ask, tokens: int = _ANSWER_TOKENS, **tags: Any) -> Step:
        return Step(key, mode.fit(self.arm, ask.but(seed=self.session.seed(key)), tokens), tags=tags)

    def case(self, prefix: str, mode: Mode, number: int, **changes: Any) -> Step:
        key = f"{prefix}/{number}"
        return self.step(key, mode, cases.ask(number, self.session.seed("schema", key)).but(**changes))

    async def crossed(self, mode: Mode) -> None:
        """Streamed and not, a third alone and the rest together, sampled and greedy."""
        steps = []
        for number in range(_CROSSED_CASES * self.times):
            changes: dict[str, Any] = {"stream": number % 2 == 0}
            if number % _CROSSED_CASES in _ANY_OBJECT_CASES:
                changes["format"] = Format()
            if number % _CROSSED_CASES in _GREEDY_CASES:
                changes["temperature"] = 0
            steps.append(self.case("thinking" if mode.thinks else "plain", mode, number, **changes))
        await self.arm.play(steps[: len(steps) // 3], 1)
        await self.arm.play(steps[len(steps) // 3 :], _AT_ONCE)

    async def move_boundary(self, mode: Mode) -> None:
        """A budget ends reasoning at each offset in a draft, and cheaply. Without one, seeds move it."""
        case = partial(self.case, "thinking/boundary", mode)
        first = case(0, stream=False, thinking_budget=_LEAST_THOUGHT_TOKENS)
        refused = (await self.arm.ask(first.id, first.ask)).refused
        steps = (
            case(n, stream=n % 2 == 1, thinking_budget=None if refused else _LEAST_THOUGHT_TOKENS + n)
            for n in range(1, _BOUNDARY_CASES * self.times)
        )
        await self.arm.play(steps, _AT_ONCE)

    async def own(self, path: str, modes: tuple[Mode, Mode]) -> None:
        schemas = read_schemas(path)
        for number, (schema, prompt) in enumerate(schemas, 1):
            steps = []
            for turn in range(2 * self.times):
                ask = Ask.chat(prompt, format=Format(schema), stream=turn % 4 in (0, 3))
                steps.append(
                    self.step(f"own/{number}/{turn}", modes[turn % 2], ask, _OWN_TOKENS, of=len(schemas))
                )
            await self.arm.play(steps)
