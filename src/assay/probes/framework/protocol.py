"""What the OpenAI protocol promises of any reply, whatever the model. Applied to every generation."""

import re
from collections.abc import Callable
from typing import Any

from assay.chat.reasoning import KNOWN_TAGS
from assay.client.wire import count
from assay.probes.framework.call_rules import cut_call_marked_complete
from assay.probes.framework.invariants import NOT_APPLICABLE, Rule
from assay.probes.framework.tally import Blame, Check
from assay.records import Reply, excerpt

Body = dict[str, Any]
_FINISH_REASONS = frozenset({"stop", "length", "tool_calls", "function_call", "content_filter"})
_KEEPS_STOP = ("include_stop_str_in_output", "no_stop_trim", "echo", "min_tokens")
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|end_of_text|eot_id|eom_id|end|return|observation|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<｜end▁of▁sentence｜>"
)
_REASONING_TAG = re.compile("|".join(re.escape(tag) for tags in KNOWN_TAGS for tag in tags))
_QUOTES = ("`", '"', "'")
_TAG_LENGTH = 16  # A cut tag may be released as an answer, though its tokens counted as reasoning.


def _of_whole_replies(rule: Callable[[Reply, Body], str | None]) -> Rule:
    return lambda reply: rule(reply, reply.request.body or {}) if reply.ok else NOT_APPLICABLE


def _well_formed(reply: Reply, body: Body) -> str | None:
    asked = max(count(body, "n") or 1, 1)
    if reply.choices > asked and not isinstance(body.get("prompt"), list):
        return f"{reply.choices} choices came for n = {asked}"
    return next(iter(reply.defects), None)


def _usage_adds_up(reply: Reply, body: Body) -> str | None:
    usage = reply.usage
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    if completion is None:
        return NOT_APPLICABLE
    if min(completion, usage.reasoning_tokens or 0, usage.cached_tokens or 0) < 0:
        return "usage holds a negative count"
    if prompt is not None and prompt <= 0:
        return f"prompt_tokens is {prompt}"
    if prompt is not None and usage.total_tokens not in (None, prompt + completion):
        return f"total_tokens is {usage.total_tokens}, not {prompt} + {completion}"
    if prompt is not None and (usage.cached_tokens or 0) > prompt:
        return f"cached_tokens is {usage.cached_tokens}, over prompt_tokens {prompt}"
    if (
        not completion
        and (reply.content or reply.reasoning_field or reply.tool_calls)
        and not body.get("echo")
    ):
        return "completion_tokens is 0 beside generated text"
    return _reasoning_count(reply, completion) or _against_ids(reply, body, completion)


def _reasoning_count(reply: Reply, completion: int) -> str | None:
    thought = reply.usage.reasoning_tokens
    if thought is None:
        return None
    if thought > completion:
        return f"reasoning_tokens is {thought}, over completion_tokens {completion}"
    if not thought and reply.reasoning_field.strip():
        return "reasoning_tokens is 0 beside visible reasoning"
    answered = reply.reasoning_field and (reply.tool_calls or len(reply.answer.strip()) > _TAG_LENGTH)
    if thought == completion and answered:
        return f"all {completion} tokens count as reasoning, though there is an answer"
    return None


def _against_ids(reply: Reply, body: Body, completion: int) -> str | None:
    if reply.choices != 1 or body.get("echo"):
        return None
    prompt_ids, ids = reply.prompt_token_ids, reply.token_ids
    if prompt_ids and reply.usage.prompt_tokens not in (None, len(prompt_ids)):
        return f"prompt_tokens is {reply.usage.prompt_tokens} beside {len(prompt_ids)} prompt token ids"
    # A stream may leave out the ids of tokens that had no text, and any reply the id of its EOS.
    if ids and (len(ids) > completion or (not body.get("stream") and len(ids) < completion - 1)):
        return f"completion_tokens is {completion} beside {len(ids)} token ids"
    return None


def _within_limit(reply: Reply, body: Body) -> str | None:
    limit, tokens = reply.request.token_limit, reply.usage.completion_tokens
    if limit is None or tokens is None:
        return NOT_APPLICABLE
    return f"{tokens} tokens for a limit of {limit}" if tokens > limit * reply.choices else None


def _finish_fits(reply: Reply, body: Body) -> str | None:
    reason = reply.finish_reason
    if reason not in _FINISH_REASONS:
        return f"the finish reason {excerpt(reason or '', 30)} is not one that clients know"
    if not reply.tool_calls:
        return "the finish reason is 'tool_calls', and there is no call" if reason == "tool_calls" else None
    complete = reply.tool_calls[-1].arguments.rstrip().endswith("}")
    if problem := cut_call_marked_complete(reply):
        return problem
    # The reference API itself ends a forced call with "stop".
    if reason == "stop" and complete and body.get("tool_choice", "auto") == "auto" and "stop" not in body:
        return "the finish reason is 'stop' after a tool call, so an agent would not run it"
    return None


def _stop_strings(body: Body) -> list[str]:
    stop = body.get("stop")
    return [text for text in (stop if isinstance(stop, list) else [stop]) if isinstance(text, str) and text]


def _no_stop_string(reply: Reply, body: Body) -> str | None:
    if "stop" not in body or any(body.get(name) for name in _KEEPS_STOP):
        return NOT_APPLICABLE
    found = next((stop for stop in _stop_strings(body) if stop in reply.answer), None)
    return found and f"the answer holds the stop string {excerpt(found, 30)}"


def _calls_usable(reply: Reply, body: Body) -> str | None:
    if not reply.tool_calls:
        return None if body.get("tools") else NOT_APPLICABLE
    if not (body.get("tools") or body.get("functions")):
        return "a tool call, though no tool was offered"
    if body.get("tool_choice") == "none":
        return "a tool call, though tool_choice was 'none'"
    calls = reply.tool_calls[:-1] if reply.finish_reason == "length" else reply.tool_calls
    if not all(call.id and call.name for call in calls):
        return "a tool call has no id or no name, so it cannot be answered"
    return "two tool calls share an id" if len({call.id for call in calls}) < len(calls) else None


def _stray(pattern: re.Pattern[str], text: str, body: Body) -> str | None:
    """Markup that is neither quoted nor taken from the request, where the model may be discussing it."""
    bare = (found[0] for found in pattern.finditer(text) if not text.endswith(_QUOTES, 0, found.start()))
    first = next(bare, None)
    return first if first and not pattern.search(str(body.get("messages"))) else None


def _no_markup(reply: Reply, body: Body) -> str | None:
    may_run_on = body.get("ignore_eos") or body.get("min_tokens") or body.get("skip_special_tokens") is False
    if "messages" not in body or may_run_on:
        return NOT_APPLICABLE
    # Parsers need special tokens decoded, so a model's other stray ones show on healthy servers too.
    if token := _stray(_END_OF_TURN, reply.answer, body):
        return f"the answer holds the end-of-turn token {token}"
    # A model whose reasoning was closed by force often closes it again.
    if reply.reasoning_field and not any("budget" in name for name in body):
        for name, text in (("answer", reply.content), ("reasoning", reply.reasoning_field)):
            if tag := _stray(_REASONING_TAG, text, body):
                return f"the {name} holds the tag {tag}, though reasoning has a field of its own"
    return None


_RULES = {
    Check(
        "protocol.wire",
        "replies and streams are well formed",
        "The server's OpenAI layer, or a proxy before it, breaks the wire format. Read the raw exchange.",
    ): _well_formed,
    Check(
        "protocol.usage",
        "token counts in usage add up",
        "The server miscounts tokens, often those drafted past a stop. Bills and speeds will be wrong.",
    ): _usage_adds_up,
    Check(
        "protocol.limit",
        "no reply runs past max_tokens",
        "The limit is checked once a step, so a whole accepted draft gets through, or it is ignored.",
    ): _within_limit,
    Check(
        "protocol.finish",
        "the finish reason fits the reply",
        "The OpenAI layer passes on the engine's own reason, or sets it before tool calls are parsed.",
    ): _finish_fits,
    Check(
        "protocol.stop",
        "no answer holds one of its stop strings",
        "Stop strings are ignored, sought only at the end of a step, or not held back from the stream.",
    ): _no_stop_string,
    Check(
        "protocol.tool_calls",
        "tool calls were allowed, and each has a name and an id of its own",
        "The tool parser runs when it should not, or does not fill in each call's header.",
    ): _calls_usable,
    Check(
        "protocol.markup",
        "no end-of-turn token or reasoning tag is left in the text",
        "The server's end-of-turn tokens or reasoning parser do not match the model's chat template.",
        Blame.SAMPLED,
        tolerable=True,
    ): _no_markup,
}
PROTOCOL: dict[Check, Rule] = {check: _of_whole_replies(rule) for check, rule in _RULES.items()}
