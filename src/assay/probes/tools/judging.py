"""The rules on calls, with what only this probe knows: the dictation, the raw tokens and the controls."""

from collections.abc import Iterator
from typing import Any

from assay.chat.json_text import canonical
from assay.chat.reasoning import split_reasoning
from assay.chat.written_calls import MARKUP, holds_exactly
from assay.oracles.calls import arguments_breach, call_filed_as_reasoning, no_call, unfinished
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Skipped, Undecided, Wrong, observed
from assay.oracles.equivalence import quote_difference
from assay.oracles.rules import calls as rules
from assay.probes.framework import ArmView, Observation
from assay.probes.framework.causes import guess
from assay.probes.framework.refusals import refuses_fields, turned_away
from assay.probes.framework.stream_pairs import WHOLE, observe_pair, pairs
from assay.probes.framework.thinking import SWITCHES
from assay.probes.tools import calls
from assay.probes.tools.sending import first_tries, shows_tools
from assay.records import Reply, excerpt

_GROWTH_TOKENS = 16  # well under what the longer result adds, with any tokenizer
_TOO_WIDE = (
    "The server forces a call, but its constraint is too wide: it admits every offered tool, not only the "
    "named one. Offer that tool alone, or try another tool parser."
)
_OR_THE_MODEL = "Or the model calls before it closes its reasoning: try with reasoning off."


def supported(arm: ArmView) -> bool:
    return shows_tools(arm) or any(
        reply.tool_calls or calls.left_as_text(reply) or call_filed_as_reasoning(reply)
        for reply in first_tries(arm, "auto/", "choice/")
    )


def case_name(key: str) -> str:
    """The kind of value that a dictated or forced call holds, such as `padded`."""
    return key.removesuffix(WHOLE).rpartition("/")[2]


def _raw_text(arm: ArmView, reply: Reply) -> str:
    return arm.detokenized(f"raw/{reply.key.removesuffix(WHOLE)}") or ""


def parsed(arm: ArmView) -> Iterator[Observation]:
    for reply in first_tries(arm, "auto/", "choice/", "forced/", "own/"):
        outcome = _is_parsed(arm, reply)
        if outcome is not NOT_APPLICABLE:
            yield observed(reply, outcome)


def _is_parsed(arm: ArmView, reply: Reply) -> Outcome:
    if problem := call_filed_as_reasoning(reply):
        return _call_in_thought(arm, reply, problem)
    if skipped := unfinished(reply):
        return skipped
    if calls.left_as_text(reply):
        return rules.markup_as_text(reply)
    if reply.tool_calls or case_name(reply.key) == "prose":
        return rules.call_is_parsed(reply)
    if not reply.ask.stream and holds_exactly(_raw_text(arm, reply), calls.dictation(reply)):
        return Wrong("the model wrote a call, and the reply has none", "lost")
    return Skipped(
        f"beyond the model: it wrote {'malformed markup' if MARKUP.search(reply.answer) else 'no call'}"
    )


def _call_in_thought(arm: ArmView, reply: Reply, problem: str) -> Outcome:
    """It fails on the reply alone. Raw tokens, where there are any, can only move the blame to the model."""
    has_raw = bool(_raw_text(arm, reply))
    witnesses = [reply] if has_raw else filter(call_filed_as_reasoning, first_tries(arm, "auto/"))
    if any(_never_closed(arm, witness) for witness in witnesses):
        return Skipped("beyond the model: it called without closing its reasoning")
    if has_raw:
        return Wrong(problem, "in-reasoning", rules.TAKEN_FOR_A_THOUGHT)
    if "tools" in arm.record.cut:
        return Undecided(f"{problem}; the run ended before raw tokens could show who is to blame")
    return Wrong(problem, "in-reasoning", guess(f"{rules.TAKEN_FOR_A_THOUGHT} {_OR_THE_MODEL}"))


def _never_closed(arm: ArmView, reply: Reply) -> bool:
    """The raw tokens show that the model called inside a reasoning block that was really open."""
    raw = _raw_text(arm, reply)
    switched_off = reply.ask.template_variables.get(SWITCHES[0], reply.ask.thinking) is False
    return bool(raw) and split_reasoning(raw, opened=not switched_off)[2] is False


def streamed(arm: ArmView) -> Iterator[Observation]:
    if not any(reply.tool_calls for reply in first_tries(arm, "auto/", "forced/", "own/")):
        yield Observation("", (), skipped="no call was parsed")
        return
    for stream, whole in pairs(arm, ""):
        seen = observe_pair(arm, stream, whole, calls.same_calls)
        same_length = stream.ok and stream.usage.completion_tokens == whole.usage.completion_tokens
        if same_length and calls.as_dictated(whole) and calls.parsed(stream) is None:
            seen = observed(stream, calls.same_calls(stream, whole), whole)  # No near tie breaks the JSON.
        if (
            seen.problem
            or seen.undecided
            or (whole.tool_calls and stream.tool_calls and not unfinished(whole))
        ):
            yield seen


def _loose(value: Any) -> str:
    """Without what a careless parser changes: whitespace, escapes, and the quotes that make a string."""
    text = canonical(value).replace("\\n", "").replace("\\t", "")
    return "".join(character for character in text if character.isalnum()).replace("0", "")


def _altered(reply: Reply) -> bool:
    """Only a parser can have changed a value that the grammar dictated."""
    return reply.key.startswith("forced/") and _loose(calls.parsed(reply)) == _loose(calls.dictation(reply))


def values(arm: ArmView) -> Iterator[Observation]:
    for _, whole in (*pairs(arm, "auto/"), *pairs(arm, "forced/")):
        outcome = _values_arrive(arm, whole) if calls.dictation(whole) else NOT_APPLICABLE
        if outcome is not NOT_APPLICABLE:
            yield observed(whole, outcome)


def _values_arrive(arm: ArmView, whole: Reply) -> Outcome:
    wanted = calls.dictation(whole)
    if calls.as_dictated(whole):
        return RIGHT if any(arguments for _, arguments in wanted) else NOT_APPLICABLE
    if unfinished(whole) or not whole.tool_calls:
        return unfinished(whole) or Skipped("no call was parsed")
    if holds_exactly(_raw_text(arm, whole), wanted) or _altered(whole):
        difference = quote_difference(calls.shown(whole), calls.written(wanted))
        return Wrong(f"the arguments are {difference}", case_name(whole.key))
    return Skipped("beyond the model, as far as can be seen: it called with other values")


def dictated(arms: list[ArmView], arm: ArmView) -> Iterator[Observation]:
    """The other arm is the control: what neither gets right is beyond the model."""
    [other] = (one for one in arms if one is not arm)
    for whole in (*(whole for _, whole in pairs(arm, "auto/")), *arm.replies("varied/")):
        control = other.reply(whole.key)
        if calls.as_dictated(whole):
            yield observed(whole, RIGHT)
        elif turned_away(whole):
            yield observed(whole, Skipped(whole.failure))
        elif control and calls.as_dictated(control):
            got = excerpt(whole.failure or calls.shown(whole))
            yield observed(whole, Wrong(f"{got} for {excerpt(calls.shown(control))}"))
        elif calls.dictation(whole):
            yield observed(whole, Skipped("beyond the model: the other arm misses it too"))


def choice(arm: ArmView) -> Iterator[Observation]:
    # A greeting that gets a call shows that there is a constraint.
    constrains = any(reply.tool_calls for reply in arm.replies("choice/required/"))
    for reply in arm.replies("choice/"):
        seen = observed(reply, rules.obeys_tool_choice(reply) if reply.ok else unfinished(reply))
        too_wide = constrains and seen.problem and reply.tool_calls
        yield seen._replace(cause=guess(_TOO_WIDE)) if too_wide else seen
    forbidden, free = arm.reply("none"), arm.reply(f"auto/simple{WHOLE}")
    if forbidden and forbidden.tool_calls:
        yield observed(forbidden, rules.obeys_tool_choice(forbidden))
    elif forbidden and forbidden.ok and free and free.tool_calls:
        yield observed(forbidden, RIGHT)


def strict(arm: ArmView) -> Iterator[Observation]:
    """Without the faults that belong to `tools.streamed`, `tools.choice` and `tools.values`."""
    for reply in first_tries(arm, "choice/", "forced/"):
        if reply.ask.stream or unfinished(reply) or rules.obeys_tool_choice(reply) is not RIGHT:
            continue
        outcome = rules.strict_arguments(reply)
        if outcome is RIGHT or not _altered(reply):
            yield observed(reply, outcome)


def single_call(arm: ArmView) -> Iterator[Observation]:
    reply, free = arm.reply("single"), arm.reply("auto/parallel")
    if reply and free and len(free.tool_calls) > 1:
        unparsed = unfinished(reply) or Skipped("no call was parsed")
        yield observed(reply, rules.at_most_one_call(reply) if reply.tool_calls else unparsed)


def result(arm: ArmView) -> Iterator[Observation]:
    with_reasoning = arm.reply("result/reasoned/short")
    prefix = "result/reasoned" if with_reasoning and with_reasoning.ok else "result"
    short, long = arm.reply(f"{prefix}/short"), arm.reply(f"{prefix}/long")
    if short is None or long is None:
        return
    may_want_reasoning = refuses_fields(short) and with_reasoning is None and arm.format > 1
    if not may_want_reasoning:
        yield observed(short, _reaches_model(short, long), long)._replace(key="result")


def _reaches_model(short: Reply, long: Reply) -> Outcome:
    code, before, after = short.tags["code"], short.usage.prompt_tokens, long.usage.prompt_tokens
    if turned_away(short):
        return Skipped(short.failure)
    if not short.ok:
        return Wrong(f"a conversation with a tool result is refused: {short.failure}", "refused")
    if code in short.reasoning + short.answer or code in (short.prompt_text or ""):
        return RIGHT
    if short.prompt_text or (before and after and after - before < _GROWTH_TOKENS):
        counts = f"{before} tokens, and {after} with a longer one"
        return Wrong(f"a tool's result does not reach the prompt ({counts})", "dropped")
    return RIGHT if before and after else Skipped("the model did not repeat the result")


def own(arm: ArmView) -> Iterator[Observation]:
    together = arm.reply("own-all")
    if together and not together.ok and not turned_away(together):
        yield observed(together, Wrong(f"your tools together are refused: {together.failure}", "together"))
    for _, whole in pairs(arm, "own/"):
        seen = observed(whole, _is_called(whole))
        yield seen._replace(problem=f"{whole.ask.tools[0].name}: {seen.problem}") if seen.problem else seen


def _is_called(whole: Reply) -> Outcome:
    skipped = unfinished(whole)
    if skipped and not whole.ok and not turned_away(whole):
        return Wrong(skipped, "refused" if whole.refused else "error")
    if skipped or not whole.tool_calls:
        return skipped or no_call(whole)
    for call in whole.tool_calls:
        if wrong := arguments_breach(call, whole.ask.tool_named(call.name)):
            return wrong if whole.ask.tools[0].strict else Skipped(f"not strict, and {wrong}")
    return RIGHT
