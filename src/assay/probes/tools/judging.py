"""What each check of the tools probe sees in the replies."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from assay.chat.reasoning import split_reasoning
from assay.client.dialects.base import dig
from assay.oracles.calls import MARKUP, call_filed_as_reasoning
from assay.probes.framework import ArmView, Observation
from assay.probes.framework.causes import guess
from assay.probes.framework.refusals import turned_away
from assay.probes.framework.schemas import breach
from assay.probes.framework.symptoms import Breach, observed_in, text_symptom
from assay.probes.framework.thinking import SWITCHES
from assay.probes.framework.twins import WHOLE, observe_twins, pairs, parting
from assay.probes.tools import calls
from assay.probes.tools.sending import raw_text, shows_tools
from assay.records import Reply, excerpt

_CUT = "the budget ran out first"
_GROWTH_TOKENS = 16
_TOO_WIDE = (
    "The server forces a call, but its constraint is too wide: it admits every offered tool, not only the "
    "named one. Offer that tool alone, or try another tool parser."
)


def _replies(arm: ArmView, *prefixes: str) -> Iterator[Reply]:
    """Without the repeats that confirm a difference."""
    keys = (key for prefix in prefixes for key in arm.keys(prefix) if "~" not in key.removesuffix(WHOLE))
    return filter(None, map(arm.reply, keys))


def _seen(
    reply: Reply, problem: str | None = None, skipped: str | None = None, symptom: str = ""
) -> Observation:
    return Observation(reply.key, (reply.id,), problem, skipped, symptom=symptom)


def _is_streamed(reply: Reply) -> bool:
    return bool((reply.request.body or {}).get("stream"))


def _unusable(reply: Reply) -> str | None:
    if not reply.ok:
        return f"refused: {reply.failure}" if reply.refused else reply.failure
    if reply.finish_reason == "length":
        return _CUT
    return "the model stopped inside its reasoning" if calls.only_thought(reply) else None


def supported(arm: ArmView) -> bool:
    return shows_tools(arm) or any(
        reply.tool_calls or calls.left_as_text(reply) or call_filed_as_reasoning(reply)
        for reply in _replies(arm, "auto/", "choice/")
    )


def _never_closed(arm: ArmView, reply: Reply) -> bool:
    """The raw tokens show that the model called inside a reasoning block that was really open."""
    raw = raw_text(arm, reply)
    switched_off = dig(reply.request.body, "chat_template_kwargs", SWITCHES[0]) is False
    return bool(raw) and split_reasoning(raw, opened=not switched_off)[2] is False


def _call_in_thought(arm: ArmView, reply: Reply, problem: str) -> Observation:
    """It fails on the reply alone. Raw tokens, where there are any, can only move the blame to the model."""
    witnesses = [reply] if raw_text(arm, reply) else filter(call_filed_as_reasoning, _replies(arm, "auto/"))
    if any(_never_closed(arm, witness) for witness in witnesses):
        return _seen(reply, skipped="beyond the model: it called without closing its reasoning")
    cause = "The reasoning parser takes the call for a thought, so the tool parser never sees it."
    if not raw_text(arm, reply):
        cause = guess(f"{cause} Or the model calls before it closes its reasoning: try with reasoning off.")
    return _seen(reply, problem, symptom="in-reasoning")._replace(cause=cause)


def parsed(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "auto/", "choice/", "forced/", "own/"):
        how = "streamed" if _is_streamed(reply) else "whole"
        if problem := call_filed_as_reasoning(reply):
            yield _call_in_thought(arm, reply, problem)
        elif why := _unusable(reply):
            yield _seen(reply, skipped=why)
        elif calls.left_as_text(reply):
            problem = f"the {how} reply has call markup as text: {excerpt(reply.answer.strip(), 70)}"
            yield _seen(reply, problem, symptom=f"as-text-{how}")
        elif reply.tool_calls:
            yield _seen(reply)
        elif reply.key.endswith(WHOLE) and calls.holds_dictated(
            raw_text(arm, reply), reply.tags.get("calls", [])
        ):
            yield _seen(reply, "the model wrote a call, and the reply has none", symptom="lost")
        elif reply.key.removesuffix(WHOLE) != "auto/prose":
            wrote = "malformed markup" if MARKUP.search(reply.answer) else "no call"
            yield _seen(reply, skipped=f"beyond the model: it wrote {wrote}")


def _stream_symptom(stream: Reply, whole: Reply) -> str:
    if calls.parsed(stream) is None:
        return "not-json"
    if len(stream.tool_calls) != len(whole.tool_calls):
        return "call-count"
    return "arguments" if calls.shown(stream) != calls.shown(whole) else text_symptom(stream, whole)


def streamed(arm: ArmView) -> Iterator[Observation]:
    any_call = any(reply.tool_calls for reply in _replies(arm, "auto/", "forced/", "own/"))
    for stream, whole in pairs(arm, "") if any_call else ():
        seen = observe_twins(arm, stream, whole, calls.calls_differ)
        same_length = stream.ok and stream.usage.completion_tokens == whole.usage.completion_tokens
        if same_length and calls.as_dictated(whole) and calls.parsed(stream) is None:
            seen = seen._replace(problem=seen.problem or calls.calls_differ(stream, whole))
        if seen.problem or (whole.tool_calls and stream.tool_calls and not _unusable(whole)):
            yield seen._replace(symptom=_stream_symptom(stream, whole))
    yield from () if any_call else (Observation("", (), skipped="no call was parsed"),)


def _loose(value: Any) -> str:
    """Without what a careless parser changes: whitespace, escapes, and the quotes that make a string."""
    text = calls.canonical(value).replace("\\n", "").replace("\\t", "")
    return "".join(character for character in text if character.isalnum()).replace("0", "")


def _altered(reply: Reply) -> bool:
    """Only a parser can have changed a value that the grammar spelt out."""
    return reply.key.startswith("forced/") and _loose(calls.parsed(reply)) == _loose(reply.tags["calls"])


def case_name(key: str) -> str:
    """The kind of value that a dictated or forced call holds, such as `padded`."""
    return key.removesuffix(WHOLE).rpartition("/")[2]


def values(arm: ArmView) -> Iterator[Observation]:
    for _, whole in (*pairs(arm, "auto/"), *pairs(arm, "forced/")):
        if "calls" not in whole.tags:
            continue
        wanted = whole.tags["calls"]
        if calls.as_dictated(whole):
            if any(arguments for _, arguments in wanted):
                yield _seen(whole)
        elif (why := _unusable(whole)) or not whole.tool_calls:
            yield _seen(whole, skipped=why or "no call was parsed")
        elif calls.holds_dictated(raw_text(arm, whole), wanted) or _altered(whole):
            problem = f"the arguments are {parting(calls.shown(whole), calls.written(wanted))}"
            yield _seen(whole, problem, symptom=case_name(whole.key))
        else:
            yield _seen(whole, skipped="beyond the model, as far as can be seen: it called with other values")


def dictated(arm: ArmView, other: ArmView) -> Iterator[Observation]:
    """The other arm is the control: what neither gets right is beyond the model."""
    for whole in (*(whole for _, whole in pairs(arm, "auto/")), *arm.replies("varied/")):
        rival = other.reply(whole.key)
        if calls.as_dictated(whole):
            yield _seen(whole)
        elif turned_away(whole):
            yield _seen(whole, skipped=whole.failure)
        elif rival and calls.as_dictated(rival):
            yield _seen(
                whole, f"{excerpt(whole.failure or calls.shown(whole))} for {excerpt(calls.shown(rival))}"
            )
        elif "calls" in whole.tags:
            yield _seen(whole, skipped="beyond the model: the other arm misses it too")


def _other_tool(reply: Reply) -> Breach | None:
    body = reply.request.body or {}
    named = dig(body, "tool_choice", "function", "name")
    offered = [tool["function"]["name"] for tool in body["tools"]]
    for call in reply.tool_calls if named else ():
        # The limit may cut a name short, but it cannot make another tool's name of it.
        if call.name != named and (reply.finish_reason != "length" or call.name in offered):
            return Breach("named", f"tool_choice {named!r} gave a call to {excerpt(call.name, 40)}")
    return None


def _unchosen(reply: Reply) -> Breach | None:
    if reply.tool_calls:
        return _other_tool(reply)
    choice = (reply.request.body or {}).get("tool_choice")
    wanted = dig(choice, "function", "name") or choice
    kind = "named" if isinstance(choice, dict) else "required"
    answer = excerpt(reply.answer.strip(), 50)
    return Breach(kind, f"tool_choice {wanted!r} gave no call, but {answer}")


def _forced_choice(reply: Reply) -> Observation:
    # A model that is made to call may go on until the budget ends.
    if reply.ok and (len(reply.tool_calls) > 1 or _other_tool(reply)):
        return observed_in(reply, _other_tool(reply))
    if why := _unusable(reply):
        return _seen(reply, skipped=why)
    if calls.left_as_text(reply):
        return _seen(reply, skipped="its call was not parsed")
    return observed_in(reply, _unchosen(reply))


def choice(arm: ArmView) -> Iterator[Observation]:
    # A greeting that gets a call shows that there is a constraint.
    constrains = any(reply.tool_calls for reply in _replies(arm, "choice/required/"))
    for forced in _replies(arm, "choice/"):
        seen, too_wide = _forced_choice(forced), constrains and _other_tool(forced)
        yield seen._replace(cause=guess(_TOO_WIDE)) if too_wide else seen
    reply, free = arm.reply("none"), arm.reply(f"auto/simple{WHOLE}")
    if reply and reply.tool_calls:
        yield _seen(reply, "tool_choice 'none' gave a call", symptom="none")
    elif reply and reply.ok and free and free.tool_calls:
        yield _seen(reply)


def _against_schema(reply: Reply) -> Breach | None:
    tools = {tool["function"]["name"]: tool["function"] for tool in (reply.request.body or {})["tools"]}
    for call in reply.tool_calls:
        if call.name not in tools:
            return Breach("unknown-tool", f"a call to {excerpt(call.name, 40)}, which was not offered")
        if found := breach(call.arguments, tools[call.name]["parameters"]):
            return Breach("schema", f"the arguments of {call.name} are {found}")
    return None


def strict(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "choice/", "forced/"):
        whole = not _is_streamed(reply)  # `tools.streamed` judges the stream's parser.
        if whole and reply.tool_calls and not _unusable(reply) and not _unchosen(reply):
            found = _against_schema(reply)
            if not (found and _altered(reply)):
                yield observed_in(reply, found)


def single(arm: ArmView) -> Iterator[Observation]:
    reply, free = arm.reply("single"), arm.reply("auto/parallel")
    if not (reply and free and len(free.tool_calls) > 1):
        return
    count = len(reply.tool_calls)
    if count > 1:
        yield _seen(reply, f"{count} calls with parallel_tool_calls false")
    else:
        yield _seen(reply, skipped=_unusable(reply) or (None if count else "no call was parsed"))


def result(arm: ArmView) -> Iterator[Observation]:
    prefix = "result/reasoned" if (again := arm.reply("result/reasoned/short")) and again.ok else "result"
    short, long = arm.reply(f"{prefix}/short"), arm.reply(f"{prefix}/long")
    if not (short and long):
        return
    seen, code = partial(Observation, "result", (short.id, long.id)), short.tags["code"]
    before, after = short.usage.prompt_tokens, long.usage.prompt_tokens
    if turned_away(short):
        yield seen(skipped=short.failure)
    elif not short.ok:
        yield seen(f"a conversation with a tool result is refused: {short.failure}", symptom="refused")
    elif code in short.reasoning + short.answer or code in (short.prompt_text or ""):
        yield seen()
    elif short.prompt_text or (before and after and after - before < _GROWTH_TOKENS):
        counts = f"{before} tokens, and {after} with a longer one"
        yield seen(f"a tool's result does not reach the prompt ({counts})", symptom="dropped")
    else:
        yield seen() if before and after else seen(skipped="the model did not repeat the result")


def _own_call(whole: Reply, is_strict: bool) -> Observation:
    if not whole.ok and not turned_away(whole):
        return _seen(whole, _unusable(whole), symptom="refused" if whole.refused else "error")
    if why := _unusable(whole):
        return _seen(whole, skipped=why)
    if not whole.tool_calls:
        return observed_in(whole, _unchosen(whole))
    found = _against_schema(whole)
    if found and not is_strict:
        return _seen(whole, skipped=f"not strict, and {found.problem}")
    return observed_in(whole, found)


def own(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "own-all"):
        if not reply.ok and not turned_away(reply):
            yield _seen(reply, f"your tools together are refused: {reply.failure}", symptom="together")
    for _, whole in pairs(arm, "own/"):
        function = (whole.request.body or {})["tools"][0]["function"]
        seen = _own_call(whole, bool(function.get("strict")))
        yield seen._replace(problem=f"{function['name']}: {seen.problem}") if seen.problem else seen
