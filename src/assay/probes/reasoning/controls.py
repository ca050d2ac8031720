"""Whether the switch, the effort and the budget have their effect.

All three are extensions, and a model may lack any of them. So a control that does nothing gates only where
the server shows that it has it, the baseline obeys it, or the user relies on it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observation_of, observed, right_keys
from assay.oracles.equivalence import shared_length
from assay.probes.framework import ArmView, Blame, Check, Observation, View, tally
from assay.probes.framework.refusals import refuses_fields
from assay.probes.framework.stream_pairs import WHOLE
from assay.probes.framework.thinking import SWITCHES, asked_off, reasoned, thought
from assay.records import Ending, Finding, Reply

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
_SLACK_WORDS = 6  # A server may add a closing phrase of its own.
_CHARACTERS_A_TOKEN = 4
_MORE_EFFORT = 1.5  # times the reasoning; less may be chance


def _prompt(arm: ArmView, key: str) -> str | list[int] | None:
    """As the reply under `key` shows it, whether that generated, rendered or tokenised."""
    reply = arm.reply(key)
    if reply is None or not reply.ok:
        return None
    return reply.prompt_text or reply.prompt_token_ids or arm.rendered(key) or arm.tokenized(key)


def template_has_switch(arm: ArmView) -> bool:
    on, off = _prompt(arm, "render/on"), _prompt(arm, "render/off")
    return bool(on and off and on != off) or SWITCHES[0] in (arm.chat_template or "")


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
        yield observation_of("switch", (off.id, on.id), _follows_switch(arm, on, off))


def _follows_switch(arm: ArmView, on: Reply, off: Reply) -> Outcome:
    if not (on.ok and off.ok):
        return Skipped(f"refused: {on.failure or off.failure}")
    if reasoned(on) and not reasoned(off):
        return RIGHT
    same = _prompt(arm, on.key) == _prompt(arm, off.key) and on.usage.prompt_tokens == off.usage.prompt_tokens
    if same and (reasoned(off) or template_has_switch(arm)):
        does = "reasons" if reasoned(off) else "does not reason"
        return Wrong(
            f"enable_thinking changes nothing: the prompt is the same, and the model {does} either way"
        )
    return Skipped("the model does not follow its template's switch" if reasoned(off) else NO_REASONING)


def _effort(arm: ArmView) -> Iterator[Observation]:
    none, low, high = (arm.reply(key) for key in ("answer/none", "effort/low", "effort/high"))
    if none and none.ok:
        problem = "reasoning_effort 'none' still reasons" if reasoned(none) else None
        yield Observation("none", (none.id,), problem, symptom="none")
    if low and high:
        yield observation_of("levels", (low.id, high.id), _levels_differ(arm, low, high))


def _levels_differ(arm: ArmView, low: Reply, high: Reply) -> Outcome:
    if not (low.ok and high.ok):
        return Skipped(f"refused: {low.failure or high.failure}")
    if not (_prompt(arm, high.key) or arm.keys(f"{high.key}/")):
        return Skipped("the run ended before both levels were seen")
    first, second = (_prompt(arm, f"{one.key}/render") or _prompt(arm, one.key) for one in (low, high))
    less, more = (_reasoning_tokens(arm.reply(f"{one.key}/whole")) for one in (low, high))
    if first != second or low.usage.prompt_tokens != high.usage.prompt_tokens or more > _MORE_EFFORT * less:
        return RIGHT
    if first:
        return Wrong("reasoning_effort 'low' and 'high' give the same prompt", "levels")
    return Wrong(f"reasoning_effort 'low' gave about {less} tokens of reasoning, and 'high' {more}", "levels")


def _reasoning_tokens(reply: Reply | None) -> int:
    if reply is None:
        return 0
    return reply.usage.reasoning_tokens or len(thought(reply)) // _CHARACTERS_A_TOKEN


def _effort_claim(arm: ArmView) -> str | None:
    return None if "levels" in right_keys(_effort(arm)) else "reasoning_effort 'none' turns reasoning off"


def _budget(arm: ArmView) -> Iterator[Observation]:
    if not arm.dialect.thinking_budget_field:
        yield Observation("", (), skipped="no budget field is known for this server")
    free = arm.reply(f"puzzle{WHOLE}")
    unbounded = thought(free).split() if free else []
    for reply in arm.replies("budget/"):
        budget, answered = reply.tags["budget"], bool(reply.answer.strip())
        words, allowed = thought(reply).split(), budget + _SLACK_WORDS
        endless = reply.ending is Ending.LIMIT and not answered and len(words) > allowed
        if not reply.ok:
            yield observed(reply, Skipped(f"refused: {reply.failure}"))
        # Each word is at least a token, and words shared with the unbounded reply are the model's own.
        elif shared_length(words, unbounded) > allowed or endless:
            yield observed(reply, Wrong(f"{len(words)} words of reasoning for a budget of {budget} tokens"))
        elif len(unbounded) <= allowed:
            yield observed(reply, Skipped("the model reasons too briefly to meet a budget"))
        elif len(words) <= allowed or (answered and len(words) < len(unbounded)):
            yield observed(reply, RIGHT)


def _obeyed(view: View[Any], observe: Callable[[ArmView], Iterator[Observation]]) -> bool:
    return any(right_keys(observe(arm)) for arm in view.arms)


def gating(check: Check, gates: bool) -> Check:
    return replace(check, blame=Blame.PROTOCOL if gates else Blame.EXTENSION)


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
    validated = any(map(refuses_fields, arm.replies("budget-known")))
    yield tally(view, gating(BUDGET, validated or _obeyed(view, _budget)), _budget)
