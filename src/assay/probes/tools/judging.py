"""What each check of the tools probe sees in the replies."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from assay.chat.reasoning import split_reasoning
from assay.client.dialects.base import dig
from assay.probes.framework import ArmView, Observation
from assay.probes.framework.schemas import breach
from assay.probes.framework.twins import WHOLE, observe_twins, pairs, parting
from assay.probes.tools import calls
from assay.probes.tools.sending import raw_text, shows_tools
from assay.records import Reply, excerpt

_CUT = "the budget ran out first"
_GROWTH_TOKENS = 16


def _replies(arm: ArmView, *prefixes: str) -> Iterator[Reply]:
    """Without the repeats that confirm a difference."""
    keys = (key for prefix in prefixes for key in arm.keys(prefix) if "~" not in key.removesuffix(WHOLE))
    return filter(None, map(arm.reply, keys))


def _seen(reply: Reply, problem: str | None = None, skipped: str | None = None) -> Observation:
    return Observation(reply.key, (reply.id,), problem, skipped)


def _unusable(reply: Reply) -> str | None:
    if not reply.ok:
        return f"refused: {reply.failure}" if reply.refused else reply.failure
    if reply.finish_reason == "length":
        return _CUT
    return "the model stopped inside its reasoning" if calls.only_thought(reply) else None


def supported(arm: ArmView) -> bool:
    return shows_tools(arm) or any(
        reply.tool_calls or calls.left_as_text(reply) for reply in _replies(arm, "auto/", "choice/")
    )


def _call_in_thought(arm: ArmView, reply: Reply) -> Observation:
    """Some models call without closing their reasoning. Only the raw tokens show whether this one did."""
    what = "a well-formed call is filed as reasoning, and the reply has none"
    raw = raw_text(arm, reply)
    if not raw and any(raw_text(arm, one) for one in _replies(arm, "auto/") if calls.left_in_thought(one)):
        return _seen(reply, skipped="it called inside its reasoning; other replies show whose doing that is")
    if not raw:
        return _seen(reply)._replace(undecided=f"{what}; without token ids, the model may be to blame")
    if split_reasoning(raw, opened=True)[2]:
        return _seen(reply, what)
    return _seen(reply, skipped="beyond the model: it called without closing its reasoning")


def parsed(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "auto/", "choice/", "forced/", "own/"):
        how = "streamed" if (reply.request.body or {}).get("stream") else "whole"
        if reply.ok and calls.left_in_thought(reply):
            yield _call_in_thought(arm, reply)
        elif why := _unusable(reply):
            yield _seen(reply, skipped=why)
        elif calls.left_as_text(reply):
            yield _seen(
                reply, f"the {how} reply has call markup as text: {excerpt(reply.answer.strip(), 70)}"
            )
        elif reply.tool_calls:
            yield _seen(reply)
        elif reply.key.endswith(WHOLE) and calls.holds_dictated(
            raw_text(arm, reply), reply.tags.get("calls", [])
        ):
            yield _seen(reply, "the model wrote a call, and the reply has none")
        elif reply.key.removesuffix(WHOLE) != "auto/prose":
            wrote = "malformed markup" if calls.MARKUP.search(reply.answer) else "no call"
            yield _seen(reply, skipped=f"beyond the model: it wrote {wrote}")


def streamed(arm: ArmView) -> Iterator[Observation]:
    any_call = any(reply.tool_calls for reply in _replies(arm, "auto/", "forced/", "own/"))
    for stream, whole in pairs(arm, "") if any_call else ():
        seen = observe_twins(arm, stream, whole, calls.calls_differ)
        same_length = stream.ok and stream.usage.completion_tokens == whole.usage.completion_tokens
        if same_length and calls.as_dictated(whole) and calls.parsed(stream) is None:
            seen = seen._replace(problem=seen.problem or calls.calls_differ(stream, whole))
        if seen.problem or (whole.tool_calls and stream.tool_calls and not _unusable(whole)):
            yield seen
    yield from () if any_call else (Observation("", (), skipped="no call was parsed"),)


def _loose(value: Any) -> str:
    """Without what a careless parser changes: whitespace, escapes, and the quotes that make a string."""
    text = calls.canonical(value).replace("\\n", "").replace("\\t", "")
    return "".join(character for character in text if character.isalnum()).replace("0", "")


def _altered(reply: Reply) -> bool:
    """Only a parser can have changed a value that the grammar spelt out."""
    return reply.key.startswith("forced/") and _loose(calls.parsed(reply)) == _loose(reply.tags["calls"])


def values(arm: ArmView) -> Iterator[Observation]:
    for _, whole in (*pairs(arm, "auto/"), *pairs(arm, "forced/")):
        if "calls" not in whole.tags:
            continue
        wanted = whole.tags["calls"]
        if calls.as_dictated(whole):
            yield _seen(whole)
        elif (why := _unusable(whole)) or not whole.tool_calls:
            yield _seen(whole, skipped=why or "no call was parsed")
        elif calls.holds_dictated(raw_text(arm, whole), wanted) or _altered(whole):
            yield _seen(whole, f"the arguments are {parting(calls.shown(whole), calls.written(wanted))}")
        else:
            yield _seen(whole, skipped="beyond the model, as far as can be seen: it called with other values")


def dictated(arm: ArmView, other: ArmView) -> Iterator[Observation]:
    """The other arm is the control: what neither gets right is beyond the model."""
    for _, whole in pairs(arm, "auto/"):
        rival = other.reply(whole.key)
        if calls.as_dictated(whole):
            yield _seen(whole)
        elif rival and calls.as_dictated(rival):
            yield _seen(whole, f"{excerpt(calls.shown(whole))} for {excerpt(calls.shown(rival))}")
        elif "calls" in whole.tags:
            yield _seen(whole, skipped="beyond the model: the other arm misses it too")


def _unchosen(reply: Reply) -> str | None:
    choice = (reply.request.body or {}).get("tool_choice")
    name = dig(choice, "function", "name")
    if not reply.tool_calls:
        return f"tool_choice {name or choice!r} gave no call, but {excerpt(reply.answer.strip(), 50)}"
    other = next((call.name for call in reply.tool_calls if name and call.name != name), None)
    return other and f"tool_choice {name!r} gave a call to {excerpt(other, 40)}"


def choice(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "choice/"):
        # A model that is made to call may go on calling until the budget ends.
        why = None if reply.ok and len(reply.tool_calls) > 1 else _unusable(reply)
        why = why or ("its call was not parsed" if calls.left_as_text(reply) else None)
        yield _seen(reply, skipped=why) if why else _seen(reply, _unchosen(reply))
    for reply in arm.replies("none"):
        if reply.ok:
            yield _seen(reply, "tool_choice 'none' gave a call" if reply.tool_calls else None)


def _against_schema(reply: Reply) -> str | None:
    tools = {tool["function"]["name"]: tool["function"] for tool in (reply.request.body or {})["tools"]}
    for call in reply.tool_calls:
        if call.name not in tools:
            return f"a call to {excerpt(call.name, 40)}, which was not offered"
        if found := breach(call.arguments, tools[call.name]["parameters"]):
            return f"the arguments of {call.name} are {found}"
    return None


def strict(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "choice/", "forced/"):
        whole = not (reply.request.body or {}).get("stream")  # `tools.streamed` judges the stream's parser.
        if whole and reply.tool_calls and not _unusable(reply) and not _unchosen(reply):
            problem = _against_schema(reply)
            if not (problem and _altered(reply)):
                yield _seen(reply, problem)


def single(arm: ArmView) -> Iterator[Observation]:
    reply, free = arm.reply("single"), arm.reply("auto/parallel")
    if reply and free and reply.ok and len(free.tool_calls) > 1:
        count = len(reply.tool_calls)
        yield _seen(reply, f"{count} calls with parallel_tool_calls false" if count > 1 else None)


def result(arm: ArmView) -> Iterator[Observation]:
    short, long = arm.reply("result/short"), arm.reply("result/long")
    if not (short and long):
        return
    seen, code = partial(Observation, "result", (short.id, long.id)), short.tags["code"]
    before, after = short.usage.prompt_tokens, long.usage.prompt_tokens
    if not short.ok:
        yield seen(f"a conversation with a tool result is refused: {short.failure}")
    elif code in short.reasoning + short.answer or code in (short.prompt_text or ""):
        yield seen()
    elif short.prompt_text or (before and after and after - before < _GROWTH_TOKENS):
        yield seen(
            f"a tool's result does not reach the prompt ({before} tokens, and {after} with a longer one)"
        )
    else:
        yield seen() if before and after else seen(skipped="the model did not repeat the result")


def own(arm: ArmView) -> Iterator[Observation]:
    for reply in _replies(arm, "own-all"):
        if not reply.ok:
            yield _seen(reply, f"your tools together are refused: {reply.failure}")
    for _, whole in pairs(arm, "own/"):
        function = (whole.request.body or {})["tools"][0]["function"]
        problem, why = None, _unusable(whole)
        if not whole.ok or not (why or whole.tool_calls):
            problem = why or _unchosen(whole)
        elif not why and (found := _against_schema(whole)):
            problem, why = (found, None) if function.get("strict") else (None, f"not strict, and {found}")
        yield _seen(whole, problem and f"{function['name']}: {problem}", why)
