"""The requests of the tools probe, the cheapest and most telling first."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Struct

from assay.chat.json_text import is_json_object
from assay.chat.written_calls import MARKUP, Call
from assay.client.requests import tools_of
from assay.probes.framework import Arm, ArmView, Session
from assay.probes.framework.refusals import LEAST_LIMIT_TOKENS, refuses_fields, send_refusal_controls
from assay.probes.framework.stream_pairs import StreamPairs
from assay.probes.framework.thinking import Mode, quiet_mode, thinking_mode
from assay.probes.tools import cases
from assay.probes.tools.calls import as_dictated, same_calls
from assay.records import Ask, Reply, ToolChoice, Turn
from assay.scenarios import Step
from assay.schemafiles import read_tools
from assay.settings import Settings, flag
from assay.traffic.player import each

_Send = Callable[[], Awaitable[object]]
_CALL_TOKENS, _FURTHER_CALL_TOKENS, _PLAIN_CALL_TOKENS = 104, 32, 64
_CHOICE_TOKENS, _PROSE_TOKENS, _OWN_TOKENS = 80, 32, 512
_TOOL_LIST_TOKENS = 20  # fewer than any template spends on the offered tools
# A sign test needs 15 losses to reach this probe's share of the false-alarm budget in a default audit.
_VARIED_CALLS = 20
_CUT_TRIES = 6  # enough halvings to find a few tokens of arguments in a reply of a hundred
_GREETING = "Say hello."
_PROSE = "Use no tool. Repeat this text exactly:\n\nif a < b, then <tool is not <"
_CITY = cases.forcing(("get_weather", {"city": "Quito"}))
_BELL = cases.forcing(("ring_bell", {"tone": "low"}))
_FORCED_CHOICES: dict[str, tuple[str, dict[str, Any]]] = {
    "required": (_GREETING, {"tool_choice": ToolChoice.REQUIRED}),
    "named": ("What is the weather in Quito?", {"required_tool": _BELL.name}),
}


class Options(Struct, frozen=True):
    tools: Annotated[str | None, flag("Your tools, for the tools probe: JSON or JSONL.", "FILE")] = None


def preflight(settings: Settings, options: Options) -> None:
    if options.tools:
        read_tools(options.tools)


async def collect(session: Session[Options]) -> None:
    senders: dict[str, _Sender] = {}

    async def send_all(arm: Arm) -> None:
        senders[arm.name] = _Sender(session, arm, await quiet_mode(arm))
        await senders[arm.name].send_all()

    await session.each_arm(send_all)
    await session.each_arm(lambda arm: senders[arm.name].varied_calls())


def shows_tools(arm: ArmView) -> bool:
    """Whether offering tools made the prompt longer. Many chat templates leave them out."""
    bare, offered = arm.reply("bare"), arm.reply("auto/simple")
    without, with_tools = (reply and reply.usage.prompt_tokens for reply in (bare, offered))
    return bool(without and with_tools and with_tools - without >= _TOOL_LIST_TOKENS)


def first_tries(arm: ArmView, *prefixes: str) -> list[Reply]:
    """Without the repeats that confirm a difference."""
    replies = (reply for prefix in prefixes for reply in arm.replies(prefix))
    return [reply for reply in replies if "~try" not in reply.key and "~control" not in reply.key]


class _Sender:
    def __init__(self, session: Session[Options], arm: Arm, mode: Mode) -> None:
        self.session, self.arm, self.mode = session, arm, mode
        self.pairs = StreamPairs(arm, same_calls)
        self.times = 4 if session.settings.thorough else 1
        self.sees_tools = False

    async def send_all(self) -> None:
        arm, simple = self.arm, cases.DICTATED["simple"]
        await arm.ask("bare", self.ask(cases.dictate(simple), tools=(), max_tokens=LEAST_LIMIT_TOKENS))
        first = await self.dictate("auto/simple", simple)
        tried_to_call = bool(first.tool_calls or MARKUP.search(first.text))
        self.sees_tools = first.ok and (shows_tools(arm.view) or tried_to_call)
        chosen = await self.forced_choices()
        await send_refusal_controls(arm, [first, *chosen], tools=(), tool_choice=None, required_tool=None)
        if self.sees_tools:
            await self.results()
            await self.optional_calls(first)
        can_force = any(reply.tool_calls for reply in chosen)
        if can_force:
            await self.side_by_side(partial(self.force, name, call) for name, call in cases.FORCED.items())
        senders: list[_Send] = [partial(self.cut_a_call, self.longest_streamed_call())]
        if (first.tool_calls or can_force) and not self.mode.thinks and (mode := await thinking_mode(arm)):
            senders += _Sender(self.session, arm, mode).after_reasoning(dictate=bool(first.tool_calls))
        await self.side_by_side(senders)
        if self.session.options.tools:
            await self.own(self.session.options.tools)

    def ask(self, prompt: str | tuple[Turn, ...], tokens: int = _CALL_TOKENS, **changes: Any) -> Ask:
        ask = Ask.chat(prompt, tools=cases.OFFERED, temperature=0, seed=1)
        return self.mode.fit(self.arm, ask.but(**changes), tokens)

    async def dictate(self, key: str, calls: list[Call], **changes: Any) -> Reply:
        tokens = _CALL_TOKENS + _FURTHER_CALL_TOKENS * (len(calls) - 1)
        whole = await self.pairs.send(
            key, self.ask(cases.dictate(calls), tokens, **changes), {"calls": calls}
        )
        if whole.token_ids and not as_dictated(whole):
            # The raw text shows whether the model or the parser is to blame.
            await self.arm.detokenize(f"raw/{key}", whole.token_ids)
        return whole

    async def side_by_side(self, senders: Iterable[_Send]) -> None:
        """Dictated text has no near ties for a batch to flip."""
        await each(list(senders), lambda send: send(), self.session.settings.parallel)

    async def force(self, name: str, call: Call) -> None:
        tools = (cases.forcing(call),)
        await self.dictate(f"forced/{name}", [call], tools=tools, tool_choice=ToolChoice.REQUIRED)

    async def forced_choices(self) -> list[Reply]:
        steps = []
        for turn in range(2 * self.times):
            for name, (prompt, choice) in _FORCED_CHOICES.items():
                key = f"choice/{name}/{turn}"
                ask = self.ask(prompt, _CHOICE_TOKENS, tools=(_CITY, _BELL), temperature=None, **choice)
                steps.append(Step(key, ask.but(stream=turn % 2 == 0, seed=self.session.seed(key))))
        await self.arm.play(steps)
        return first_tries(self.arm.view, "choice/")

    async def optional_calls(self, first: Reply) -> None:
        second = await self.dictate("auto/optional", cases.DICTATED["optional"])
        if not (first.tool_calls or second.tool_calls):
            return
        one, several = (cases.dictate(cases.DICTATED[name]) for name in ("simple", "parallel"))
        await self.side_by_side(
            [
                *(partial(self.dictate, f"auto/{name}", calls) for name, calls in cases.DICTATED.items()),
                partial(self.pairs.send, "auto/prose", self.ask(_PROSE, _PROSE_TOKENS)),
                partial(self.score_a_call, one),
                partial(self.arm.ask, "none", self.ask(one, tool_choice=ToolChoice.NONE)),
                partial(self.arm.ask, "single", self.ask(several, parallel_tool_calls=False)),
            ]
        )

    async def score_a_call(self, prompt: str) -> None:
        """For the rules that read tokens. It is not streamed, since llama.cpp would refuse that."""
        if self.arm.accepts("logprobs"):
            await self.arm.ask("scored", self.ask(prompt, logprobs=1, stream=False))

    async def results(self) -> None:
        code = f"ST{self.session.seed('code') % 10**6:06d}"
        short = f"The station code is {code}."
        long = f"{short} {'It is dry and mild. ' * 8}"
        # Some servers want a past call's reasoning back, and others refuse that field.
        for prefix, reasoning in (("result", None), ("result/reasoned", "The weather tool will tell.")):
            ask = self.ask(cases.replay(short, reasoning), _PROSE_TOKENS, temperature=None)
            reply = await self.arm.ask(f"{prefix}/short", ask, tags={"code": code})
            longer = ask.but(turns=cases.replay(long, reasoning), max_tokens=LEAST_LIMIT_TOKENS)
            await self.arm.ask(f"{prefix}/long", longer)
            if not refuses_fields(reply):
                return

    def longest_streamed_call(self) -> Reply | None:
        replies = first_tries(self.arm.view, "auto/", "choice/", "forced/")
        streams = [reply for reply in replies if reply.tool_calls and reply.ask.stream]
        return max(streams, key=lambda reply: (len(reply.tool_calls[0].arguments), reply.key), default=None)

    async def cut_a_call(self, uncut: Reply | None) -> None:
        """Bisects the limit of a stream that made a call, until the limit falls in its arguments."""
        if uncut is None:
            return
        before = uncut.usage.reasoning_tokens or 0
        after = uncut.usage.completion_tokens or uncut.ask.token_limit or 0
        for _ in range(_CUT_TRIES):
            limit = (before + after) // 2
            if limit <= before:
                return
            reply = await self.arm.ask(
                f"cut/{limit}", uncut.ask.but(max_tokens=limit, max_completion_tokens=None)
            )
            if not (reply.tool_calls and reply.tool_calls[0].arguments):
                before = limit
            elif is_json_object(reply.tool_calls[0].arguments):
                after = limit
            else:
                return

    async def own(self, path: str) -> None:
        tools = tools_of(read_tools(path))
        await self.arm.ask("own-all", self.ask(_GREETING, _CHOICE_TOKENS, tools=tools, stream=False))
        for number, tool in enumerate(tools, 1):
            prompt = f"Call {tool.name} once, with short made-up arguments."
            ask = self.ask(prompt, _OWN_TOKENS, tools=(tool,), tool_choice=ToolChoice.REQUIRED)
            await self.pairs.send(f"own/{number}", ask)

    async def require_one_call(self, key: str, ask: Ask) -> None:
        """A model that is made to call may go on calling, through all the room that it has to think."""
        if (await self.arm.ask(key, ask.but(parallel_tool_calls=False))).refused:
            await self.arm.ask(f"{key}-any-number", ask)

    def after_reasoning(self, dictate: bool) -> Iterator[_Send]:
        required = self.ask(_GREETING, tools=(_CITY,), tool_choice=ToolChoice.REQUIRED)
        key = "choice/required/thinking"
        yield partial(self.require_one_call, key, required)
        yield partial(self.require_one_call, f"{key}-whole", required.but(stream=False))
        names = cases.DICTATED if self.session.settings.thorough else ("optional",)
        for name in names if dictate else ():
            yield partial(self.dictate, f"auto/thinking/{name}", cases.DICTATED[name])

    async def varied_calls(self) -> None:
        """The sample of `tools.dictated`. A run may be saved as a baseline, so a lone arm sends it too."""
        baseline = self.session.view.baseline
        if not (
            self.sees_tools or (baseline and any(map(as_dictated, first_tries(baseline, "auto/", "varied/"))))
        ):
            return
        steps = []
        for number, calls in enumerate(map(cases.varied, range(_VARIED_CALLS * self.times))):
            ask = self.ask(cases.dictate(calls), _PLAIN_CALL_TOKENS, stream=False)
            steps.append(Step(f"varied/{number}", ask, tags={"calls": calls}))
        await self.arm.play(steps)
