"""Whether the switch, the effort and the budget have their effect.

All three are extensions, and a model may lack any of them. So a control that does nothing gates only where
the server shows that it has it, the baseline obeys it, or the user relies on it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from assay.client.dialects.base import dig
from assay.probes.framework import Arm, ArmView, Blame, Check, Observation, View, tally
from assay.probes.framework.refusals import refuses_fields
from assay.probes.framework.symptoms import right_keys
from assay.probes.framework.thinking import SWITCHES, TRIVIAL, asked_off, reasoned, switch_fields, thought
from assay.probes.framework.twins import WHOLE, shared_length
from assay.records import Finding, Kind, Reply, Request

Build = Callable[..., Request]
SWITCH = Check(
    "reasoning.switch",
    "reasoning can be switched off and on",
    "The server drops chat_template_kwargs or reasoning_effort before the template, or this template has no "
    "such switch. `assay template audit` shows which controls a template reads.",
    Blame.EXTENSION,
)
EFFORT = Check(
    "reasoning.effort",
    "reasoning_effort changes the prompt or the length of reasoning",
    "This template has no levels of effort, or the server does not pass the field on.",
    Blame.EXTENSION,
)
BUDGET = Check(
    "reasoning.budget",
    "reasoning ends at its token budget",
    "The server accepts the budget and does not apply it.",
    Blame.EXTENSION,
    speculation_cause="Drafted tokens may escape it: retry with speculation off.",
)
NO_REASONING = "the model does not reason, or you turned that off"
_BUDGETS = (2, 5, 8, 11)
_SLACK_WORDS = 6
_PAST_BUDGET_TOKENS = 64  # A server may add a closing phrase of its own.
_EFFORT_TOKENS = 512


async def send_rendered(arm: Arm) -> None:
    """The prompt under each switch, by a route that the chat route's faults do not touch."""
    for name, on in (("on", True), ("off", False)):
        body = {"model": arm.server.model, "messages": [{"role": "user", "content": TRIVIAL}]}
        body["chat_template_kwargs"] = switch_fields(on)["chat_template_kwargs"]
        if request := arm.dialect.render(body):
            await arm.send(f"render/{name}", request)
        elif arm.dialect.tokenize(arm.server.model, ""):
            await arm.post(f"render/{name}", "/tokenize", body)


async def send_efforts(arm: Arm, puzzle: Build) -> None:
    for effort in ("low", "high"):
        reply = await arm.send(f"effort/{effort}", puzzle(reasoning_effort=effort, max_tokens=1))
        if request := arm.dialect.render(reply.request.body or {}):
            await arm.send(f"effort/{effort}/render", request)
        elif reply.ok and not (reply.prompt_text or reply.prompt_token_ids):
            await arm.send(
                f"effort/{effort}/whole", puzzle(reasoning_effort=effort, max_tokens=_EFFORT_TOKENS)
            )


async def send_budgets(arm: Arm, puzzle: Build, repeats: int) -> None:
    if not (field := arm.dialect.thinking_budget_field):
        return
    for number, budget in enumerate(size + turn for turn in range(repeats) for size in _BUDGETS):
        given: dict[str, Any] = {field: budget, "max_tokens": budget + _PAST_BUDGET_TOKENS}
        await arm.send(f"budget/{budget}", puzzle(stream=number % 2 == 0, tags={"budget": budget}, **given))
    # Only a server that knows the field can object to its value.
    await arm.send("budget-known", puzzle(kind=Kind.CONTROL, stream=False, max_tokens=1, **{field: "some"}))


def _prompt(reply: Reply | None) -> Any:
    if reply is None or not reply.ok:
        return None
    return (
        reply.prompt_text or reply.prompt_token_ids or dig(reply.body, "prompt") or dig(reply.body, "tokens")
    )


def template_has_switch(arm: ArmView) -> bool:
    on, off = _prompt(arm.reply("render/on")), _prompt(arm.reply("render/off"))
    return bool(on and off and on != off) or SWITCHES[0] in str(
        dig(arm.server.says, "/props", "chat_template")
    )


def _same_prompt(first: Reply, second: Reply) -> bool:
    return (_prompt(first), first.usage.prompt_tokens) == (_prompt(second), second.usage.prompt_tokens)


def _still_reasons(arm: ArmView) -> Reply | None:
    """The reply that reasons under the user's own controls, though these turn reasoning off."""
    own = arm.reply("answer/default")
    return own if asked_off(arm.settings) and own and reasoned(own) else None


def _switch(arm: ArmView) -> Iterator[Observation]:
    if own := _still_reasons(arm):
        problem = "you turned reasoning off, and the model still reasons"
        yield Observation("asked", (own.id,), problem, symptom="asked")
    on, off = arm.reply("answer/on") or arm.reply("switch/on"), arm.reply("answer/off")
    if on and off:
        seen = partial(Observation, "switch", (off.id, on.id))
        if not (on.ok and off.ok):
            yield seen(skipped=f"refused: {on.failure or off.failure}")
        elif reasoned(on) and not reasoned(off):
            yield seen()
        elif _same_prompt(on, off) and (reasoned(off) or template_has_switch(arm)):
            does = "reasons" if reasoned(off) else "does not reason"
            yield seen(
                f"enable_thinking changes nothing: the prompt is the same, and the model {does} either way"
            )
        else:
            yield seen(
                skipped="the model does not follow its template's switch" if reasoned(off) else NO_REASONING
            )


def _effort(arm: ArmView) -> Iterator[Observation]:
    if (none := arm.reply("answer/none")) and none.ok:
        problem = "reasoning_effort 'none' still reasons" if reasoned(none) else None
        yield Observation("none", (none.id,), problem, symptom="none")
    low, high = arm.reply("effort/low"), arm.reply("effort/high")
    if not (low and high):
        return
    seen = partial(Observation, "levels", (low.id, high.id), symptom="levels")
    prompts = [_prompt(arm.reply(f"{reply.key}/render") or reply) for reply in (low, high)]
    wholes = [arm.reply(f"{reply.key}/whole") for reply in (low, high)]
    less, more = (
        reply.usage.reasoning_tokens or len(thought(reply)) // 4 if reply else 0 for reply in wholes
    )
    if not (low.ok and high.ok):
        yield seen(skipped=f"refused: {low.failure or high.failure}")
    elif prompts[0] != prompts[1] or low.usage.prompt_tokens != high.usage.prompt_tokens or more > 1.5 * less:
        yield seen()
    elif all(prompts):
        yield seen("reasoning_effort 'low' and 'high' give the same prompt")
    else:
        yield seen(f"reasoning_effort 'low' gave about {less} tokens of reasoning, and 'high' {more}")


def _effort_claim(arm: ArmView) -> str | None:
    return None if "levels" in right_keys(_effort(arm)) else "reasoning_effort 'none' turns reasoning off"


def _budget(arm: ArmView) -> Iterator[Observation]:
    free = arm.reply(f"puzzle{WHOLE}")
    unbounded = thought(free).split() if free else []
    for reply in arm.replies("budget/"):
        seen, budget = partial(Observation, reply.key, (reply.id,)), reply.tags["budget"]
        words, allowed = thought(reply).split(), budget + _SLACK_WORDS
        # Each word is at least a token, and words shared with the unbounded reply are the model's own.
        own_words = shared_length(words, unbounded)
        endless = (
            words and reply.finish_reason == "length" and not reply.answer.strip() and len(words) > allowed
        )
        if not reply.ok:
            yield seen(skipped=f"refused: {reply.failure}")
        elif own_words > allowed or endless:
            yield seen(f"{len(words)} words of reasoning for a budget of {budget} tokens")
        elif len(unbounded) <= allowed:
            yield seen(skipped="the model reasons too briefly to meet a budget")
        elif len(words) <= allowed or (reply.answer.strip() and len(words) < len(unbounded)):
            yield seen()


def _obeyed(view: View[Any], observe: Callable[[ArmView], Iterator[Observation]]) -> bool:
    return any(right_keys(observe(arm)) for arm in view.arms)


def gating(check: Check, gates: bool) -> Check:
    return replace(check, blame=Blame.PROTOCOL) if gates else check


def judge(view: View[Any]) -> Iterator[Finding]:
    arm, baseline = view.candidate, view.baseline
    # One who turns reasoning off by its effort does not rely on enable_thinking.
    switched_off = any(arm.settings.chat_template_kwargs.get(name) is False for name in SWITCHES)
    asked = switched_off or _still_reasons(arm) is not None
    relied_on = asked or template_has_switch(arm) or _obeyed(view, _switch)
    yield tally(view, gating(SWITCH, relied_on), _switch)
    if not arm.keys("puzzle"):
        return
    worked = right_keys(_effort(baseline)) if baseline else []
    regressed = any(seen.problem and seen.key in worked for seen in _effort(arm))
    yield tally(view, gating(EFFORT, regressed), _effort, _effort_claim(arm))
    known = (reply := arm.reply("budget-known")) is not None and refuses_fields(reply)
    unknown = [Observation("", (), skipped="no budget field is known for this server")]
    yield tally(
        view,
        gating(BUDGET, known or _obeyed(view, _budget)),
        lambda arm: _budget(arm) if arm.keys("budget/") else unknown,
    )
