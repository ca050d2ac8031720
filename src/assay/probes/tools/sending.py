"""The requests of the tools probe."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from assay.oracles.calls import MARKUP, is_json_object
from assay.probes.framework import Arm, ArmView, Session
from assay.probes.framework.refusals import refuses_fields, send_refusal_controls
from assay.probes.framework.thinking import Mode, quiet_mode, thinking_mode
from assay.probes.framework.twins import WHOLE, Twins
from assay.probes.tools import cases
from assay.probes.tools.calls import as_dictated, calls_differ
from assay.records import Reply, Request

_CALL_TOKENS = 104
_CHOICE_TOKENS = 80
_OWN_TOKENS = 512
_TOOL_LIST_TOKENS = 20
# A sign test needs 14 losses to reach this probe's share of the false-alarm budget in a default audit.
_VARIED_CALLS = 20
_VARIED_TOKENS = 64
_CUT_TRIES = 6  # enough halvings to find a few tokens of arguments in a reply of a hundred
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
            await self.dictate(f"forced/{name}", [call], **given)

    async def varied_calls(self, count: int) -> None:
        given: dict[str, Any] = {"tools": cases.OFFERED, "temperature": 0, "stream": False}
        await self.arm.send_all(
            (f"varied/{number}", self.ask(cases.dictate(calls), _VARIED_TOKENS, calls, **given))
            for number, calls in enumerate(map(cases.varied, range(count)))
        )

    async def results(self) -> None:
        reply = await self._send_results("result", None)
        if refuses_fields(reply):
            # Some servers want a past call's reasoning back, and others refuse that field.
            await self._send_results("result/reasoned", "The weather tool will tell.")

    async def _send_results(self, prefix: str, reasoning: str | None) -> Reply:
        code = f"ST{self.session.seed('code') % 10**6:06d}"
        text = f"The station code is {code}."
        ask = partial(self.ask, tokens=32, tools=cases.OFFERED, tags={"code": code})
        short = await self.arm.send(f"{prefix}/short", ask(cases.replay(text, reasoning)))
        longer = cases.replay(f"{text} {'It is dry and mild. ' * 8}", reasoning)
        await self.arm.send(f"{prefix}/long", ask(longer, max_tokens=1))
        return short

    async def after_reasoning(self, dictate: bool) -> None:
        names = cases.DICTATED if self.session.settings.thorough else ("optional",)
        for name in names if dictate else ():
            await self.dictate(f"auto/thinking/{name}", cases.DICTATED[name])
        required = partial(self.ask, _GREETING, tools=[_CITY], tool_choice="required", temperature=0)
        await self.arm.send("choice/required/thinking", required())
        await self.arm.send("choice/required/thinking-whole", required(stream=False))

    async def own(self, tools: list[cases.Tool]) -> None:
        await self.arm.send("own-all", self.ask(_GREETING, tools=tools, max_tokens=1, stream=False))
        for number, tool in enumerate(tools, 1):
            prompt = f"Call {tool['function']['name']} once, with short made-up arguments."
            build = partial(self.ask, prompt, _OWN_TOKENS, tools=[tool], tool_choice="required")
            await self.twins.send(f"own/{number}", build)


async def _cut_a_call(arm: Arm) -> None:
    """Bisects the limit of a stream that made a call, whichever, until the limit falls in its arguments."""
    replies = (reply for prefix in ("auto/", "choice/", "forced/") for reply in arm.view.replies(prefix))
    streams = [r for r in replies if r.tool_calls and "~" not in r.key and (r.request.body or {})["stream"]]
    if not streams:
        return
    uncut = max(streams, key=lambda reply: (len(reply.tool_calls[0].arguments), reply.key))
    body = uncut.request.body or {}
    before = uncut.usage.reasoning_tokens or 0
    after = uncut.usage.completion_tokens or uncut.request.token_limit or 0
    for _ in range(_CUT_TRIES):
        limit = (before + after) // 2
        if limit <= before:
            return
        limits = {name: limit for name in ("max_tokens", "max_completion_tokens") if name in body}
        reply = await arm.send(f"cut/{limit}", replace(uncut.request, body=body | limits))
        arguments = reply.tool_calls[0].arguments if reply.tool_calls else ""
        if not arguments:
            before = limit
        elif is_json_object(arguments):
            after = limit
        else:
            return


def _baseline_calls(session: Session[Any]) -> bool:
    baseline = session.view.baseline
    return baseline is not None and any(map(as_dictated, baseline.replies("varied/")))


async def send_all(session: Session[Any], arm: Arm, own: list[cases.Tool]) -> None:
    sender = _Sender(session, arm, await quiet_mode(arm), Twins(arm, calls_differ))
    simple, times = cases.DICTATED["simple"], 4 if session.settings.thorough else 1
    await arm.send("bare", sender.ask(cases.dictate(simple), max_tokens=1))
    first = await sender.dictate("auto/simple", simple)
    tried_to_call = bool(first.tool_calls or MARKUP.search(first.reasoning_field + first.content))
    shown = first.ok and (shows_tools(arm.view) or tried_to_call)
    if shown:
        await sender.optional_calls(first)
        await sender.results()
    if shown or _baseline_calls(session):
        await sender.varied_calls(_VARIED_CALLS * times)
    chosen = await sender.forced_choices(times)
    await send_refusal_controls(arm, [first, *chosen], "tools", "tool_choice")
    forced = any(reply.tool_calls for reply in chosen)
    if forced:
        await sender.forced_values()
    await _cut_a_call(arm)
    if own:
        await sender.own(own)
    thinking = await thinking_mode(arm) if (first.tool_calls or forced) and not sender.mode.thinks else None
    if thinking:
        sender.mode = thinking
        await sender.after_reasoning(dictate=bool(first.tool_calls))


def raw_text(arm: ArmView, whole: Reply) -> str:
    reply = arm.reply(f"raw/{whole.key.removesuffix(WHOLE)}")
    body = reply.body if reply and reply.ok and isinstance(reply.body, dict) else {}
    return next((text for name in ("prompt", "text") if isinstance(text := body.get(name), str)), "")
