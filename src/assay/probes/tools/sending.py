"""The requests of the tools probe."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from assay.probes.framework import Arm, ArmView, Session
from assay.probes.framework.thinking import Mode, quiet_mode, thinking_mode
from assay.probes.framework.twins import WHOLE, Twins
from assay.probes.tools import cases
from assay.probes.tools.calls import MARKUP, as_dictated, calls_differ
from assay.records import Reply, Request

_CALL_TOKENS = 104
_CHOICE_TOKENS = 80
_OWN_TOKENS = 512
_TOOL_LIST_TOKENS = 20
_GREETING = "Say hello."
_CITY = cases.forcing(("get_weather", {"city": "Quito"}))
_BELL = cases.forcing(("ring_bell", {"tone": "low"}))


def shows_tools(arm: ArmView) -> bool:
    """Whether offering tools made the prompt longer. Many chat templates leave them out."""
    bare, offered = arm.reply("bare"), arm.reply("auto/simple")
    without, with_tools = (reply and reply.usage.prompt_tokens for reply in (bare, offered))
    return bool(without and with_tools and with_tools - without >= _TOOL_LIST_TOKENS)


@dataclass(slots=True)
class _Sender:
    session: Session[Any]
    arm: Arm
    mode: Mode
    twins: Twins

    def ask(self, prompt: Any, tokens: int = _CALL_TOKENS, calls: Any = None, **given: Any) -> Request:
        forced = given.get("tool_choice", "auto") not in ("auto", "none")
        tags = {"constrained": forced} | ({"calls": calls} if calls else {})
        return self.mode.chat(self.arm, prompt, tokens, **{"seed": 1, "tags": tags} | given)

    async def dictate(self, key: str, calls: list[cases.Call], **given: Any) -> Reply:
        given = {"tools": cases.OFFERED} | given
        tokens = _CALL_TOKENS + 32 * (len(calls) - 1)
        whole = await self.twins.send(key, partial(self.ask, cases.dictate(calls), tokens, calls, **given))
        if whole.token_ids and not as_dictated(whole):
            # The raw text shows whether the model or the parser is to blame.
            body = {"model": self.arm.server.model, "tokens": whole.token_ids, "skip_special_tokens": False}
            await self.arm.post(f"raw/{key}", "/detokenize", body)
        return whole

    async def optional_calls(self, first: Reply) -> None:
        second = await self.dictate("auto/optional", cases.DICTATED["optional"])
        if not any(reply.tool_calls for reply in (first, second)):
            return
        for name, calls in cases.DICTATED.items():
            await self.dictate(f"auto/{name}", calls)
        no_call = "Use no tool. Repeat this text exactly:\n\nif a < b, then <tool is not <"
        await self.twins.send("auto/prose", partial(self.ask, no_call, 32, tools=cases.OFFERED))
        for key, name, given in (
            ("none", "simple", {"tool_choice": "none"}),
            ("single", "parallel", {"parallel_tool_calls": False}),
        ):
            prompt = cases.dictate(cases.DICTATED[name])
            await self.arm.send(key, self.ask(prompt, tools=cases.OFFERED, temperature=0, **given))

    async def forced_choices(self, repeats: int) -> list[Reply]:
        named = {"type": "function", "function": {"name": "ring_bell"}}
        choices = {"required": (_GREETING, "required"), "named": ("What is the weather in Quito?", named)}
        requests = [
            (
                key := f"choice/{name}/{turn}",
                self.ask(
                    prompt,
                    _CHOICE_TOKENS,
                    tools=[_CITY, _BELL],
                    tool_choice=choice,
                    stream=turn % 2 == 0,
                    seed=self.session.seed(key),
                ),
            )
            for name, (prompt, choice) in choices.items()
            for turn in range(2 * repeats)
        ]
        return await self.arm.send_all(requests)

    async def forced_values(self) -> None:
        for name, call in cases.FORCED.items():
            given: dict[str, Any] = {"tools": [cases.forcing(call)], "tool_choice": "required"}
            whole = await self.dictate(f"forced/{name}", [call], **given)
            spent = whole.usage.completion_tokens
            if name == "escaped" and spent and as_dictated(whole):
                given |= {"temperature": 0, "max_tokens": max(1, spent - 10)}
                await self.arm.send("cut", self.ask(cases.dictate([call]), **given))

    async def results(self) -> None:
        code = f"ST{self.session.seed('code') % 10**6:06d}"
        short = f"The station code is {code}."
        for key, text in (("result/short", short), ("result/long", f"{short} {'It is dry and mild. ' * 8}")):
            given: dict[str, Any] = {"max_tokens": 1} if key == "result/long" else {}
            request = self.ask(cases.replay(text), 32, tools=cases.OFFERED, tags={"code": code}, **given)
            await self.arm.send(key, request)

    async def own(self, tools: list[cases.Tool]) -> None:
        await self.arm.send("own-all", self.ask(_GREETING, tools=tools, max_tokens=1, stream=False))
        for number, tool in enumerate(tools, 1):
            prompt = f"Call {tool['function']['name']} once, with short made-up arguments."
            build = partial(self.ask, prompt, _OWN_TOKENS, tools=[tool], tool_choice="required")
            await self.twins.send(f"own/{number}", build)


async def send_all(session: Session[Any], arm: Arm, own: list[cases.Tool]) -> None:
    sender = _Sender(session, arm, await quiet_mode(arm), Twins(arm, calls_differ))
    simple = cases.DICTATED["simple"]
    await arm.send("bare", sender.ask(cases.dictate(simple), max_tokens=1))
    first = await sender.dictate("auto/simple", simple)
    shown = shows_tools(arm.view) or bool(first.tool_calls or MARKUP.search(first.content))
    if first.ok and shown:
        await sender.optional_calls(first)
        await sender.results()
    chosen = await sender.forced_choices(4 if session.settings.thorough else 1)
    if any(reply.tool_calls for reply in chosen):
        await sender.forced_values()
    if own:
        await sender.own(own)
    thinking = await thinking_mode(arm) if first.tool_calls and not sender.mode.thinks else None
    if thinking:
        sender.mode = thinking
        for name in cases.DICTATED if session.settings.thorough else ("optional",):
            await sender.dictate(f"auto/thinking/{name}", cases.DICTATED[name])
        required = sender.ask(_GREETING, tools=[_CITY], tool_choice="required", temperature=0)
        await arm.send("choice/required/thinking", required)


def raw_text(arm: ArmView, whole: Reply) -> str:
    reply = arm.reply(f"raw/{whole.key.removesuffix(WHOLE)}")
    body = reply.body if reply and reply.ok and isinstance(reply.body, dict) else {}
    return next((text for name in ("prompt", "text") if isinstance(text := body.get(name), str)), "")
