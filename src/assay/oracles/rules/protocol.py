"""What the API promises of any reply, whatever the model."""

import re

from assay.chat.reasoning import KNOWN_TAGS
from assay.oracles.calls import cut_call_marked_complete
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Wrong, rule
from assay.records import Ask, Ending, Reply, ToolChoice, excerpt

END_OF_TURN = re.compile(
    r"<\|(?:im_end|end_of_text|eot_id|eom_id|eot|eom|end|return|observation|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<turn\|>|<｜end▁of▁sentence｜>"
)
_REASONING_TAG = re.compile("|".join(re.escape(tag) for tags in KNOWN_TAGS for tag in tags))
_QUOTES = ("`", '"', "'")
_TAG_LENGTH = 16  # A cut tag may be released as an answer, though its tokens counted as reasoning.

WIRE = Check(
    "protocol.wire",
    "replies and streams are well formed",
    "The server's OpenAI layer, or a proxy before it, breaks the wire format. Read the raw exchange.",
)
USAGE = Check(
    "protocol.usage",
    "token counts in usage add up",
    "The server miscounts tokens. Bills and speeds will be wrong.",
    speculation_cause="Tokens that were drafted past a stop are often the ones.",
)
LIMIT = Check(
    "protocol.limit",
    "no reply runs past max_tokens",
    "The limit is ignored, or is checked too late.",
    speculation_cause="If it is checked once a step, a whole accepted draft gets through.",
)
FINISH = Check(
    "protocol.finish",
    "the finish reason fits the reply",
    "The OpenAI layer passes on the engine's own reason, or sets it before tool calls are parsed.",
)
STOP = Check(
    "protocol.stop",
    "no answer holds one of its stop strings",
    "Stop strings are ignored, sought only at the end of a step, or not held back from the stream.",
)
TOOL_CALLS = Check(
    "protocol.tool_calls",
    "tool calls were allowed, and each has a name and an id of its own",
    "The tool parser runs when it should not, or does not fill in each call's header.",
)
MARKUP = Check(
    "protocol.markup",
    "no end-of-turn token or reasoning tag is left in the text",
    "The server's end-of-turn tokens or reasoning parser do not match the model's chat template.",
    Blame.SAMPLED,
    tolerable=True,
)


@rule(WIRE)
def well_formed(reply: Reply) -> Outcome:
    several_prompts = "prompt" in reply.ask.extra
    if reply.choices > reply.ask.choices and not several_prompts:
        return Wrong(f"{reply.choices} choices came for n = {reply.ask.choices}", "choices")
    if reply.defects:
        # A defect's wording is fixed but for what it quotes, so without that it names the kind.
        kinds = sorted({re.sub(r"'.*'|\[.*\]", "", defect) for defect in reply.defects})
        return Wrong(reply.defects[0], symptom=";".join(kinds))
    return RIGHT


@rule(USAGE)
def usage_adds_up(reply: Reply) -> Outcome:
    usage = reply.usage
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    if completion is None:
        return NOT_APPLICABLE
    if min(completion, usage.reasoning_tokens or 0, usage.cached_tokens or 0) < 0:
        return Wrong("usage holds a negative count", "negative")
    if prompt is not None and prompt <= 0:
        return Wrong(f"prompt_tokens is {prompt}", "prompt")
    if prompt is not None and usage.total_tokens not in (None, prompt + completion):
        return Wrong(f"total_tokens is {usage.total_tokens}, not {prompt} + {completion}", "total")
    if prompt is not None and (usage.cached_tokens or 0) > prompt:
        return Wrong(f"cached_tokens is {usage.cached_tokens}, over prompt_tokens {prompt}", "cached")
    if not completion and (reply.text or reply.tool_calls) and not reply.ask.echo:
        return Wrong("completion_tokens is 0 beside generated text", "completion")
    return _reasoning_count(reply, completion) or _against_ids(reply, completion)


def _reasoning_count(reply: Reply, completion: int) -> Outcome:
    thought = reply.usage.reasoning_tokens
    if thought is None:
        return RIGHT
    if thought > completion:
        return Wrong(f"reasoning_tokens is {thought}, over completion_tokens {completion}", "reasoning")
    if not thought and reply.reasoning_field.strip():
        return Wrong("reasoning_tokens is 0 beside visible reasoning", "reasoning")
    answered = reply.tool_calls or len(reply.answer.strip()) > _TAG_LENGTH
    if thought == completion and reply.reasoning_field and answered:
        return Wrong(f"all {completion} tokens count as reasoning, though there is an answer", "reasoning")
    return RIGHT


def _against_ids(reply: Reply, completion: int) -> Outcome:
    if reply.choices != 1 or reply.ask.echo:
        return RIGHT
    prompt, prompt_ids, ids = reply.usage.prompt_tokens, reply.prompt_token_ids, reply.token_ids
    if prompt_ids and prompt not in (None, len(prompt_ids)):
        return Wrong(f"prompt_tokens is {prompt} beside {len(prompt_ids)} prompt token ids", "prompt")
    # A stream may leave out the ids of tokens that had no text, and any reply the id of its EOS.
    fewest = 0 if reply.ask.stream else completion - 1
    if ids and not fewest <= len(ids) <= completion:
        return Wrong(f"completion_tokens is {completion} beside {len(ids)} token ids", "completion")
    return RIGHT


@rule(LIMIT)
def within_limit(reply: Reply) -> Outcome:
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    if limit is None or tokens is None:
        return NOT_APPLICABLE
    return Wrong(f"{tokens} tokens for a limit of {limit}") if tokens > limit * reply.choices else RIGHT


@rule(FINISH)
def ending_fits(reply: Reply) -> Outcome:
    ask, ending = reply.ask, reply.ending
    if ending is Ending.UNKNOWN:
        word = excerpt(reply.finish_reason or "", 30)
        return Wrong(f"the finish reason {word} is not one that clients know", "unknown")
    if not reply.tool_calls:
        # The older `functions` field has a call of another shape, which Assay does not read.
        if ending is Ending.TOOL_CALLS and "functions" not in ask.extra:
            return Wrong("the finish reason is 'tool_calls', and there is no call", "no-call")
        return RIGHT
    complete = reply.tool_calls[-1].arguments.rstrip().endswith("}")
    if problem := cut_call_marked_complete(reply):
        return Wrong(problem, "cut-call")
    # The reference API itself ends a forced call with "stop".
    chose_freely = not ask.forces_call and ask.tool_choice is not ToolChoice.NONE
    if ending is Ending.STOP and complete and chose_freely and not ask.stop:
        return Wrong("the finish reason is 'stop' after a tool call, so an agent would not run it", "stop")
    return RIGHT


@rule(STOP)
def no_stop_string(reply: Reply) -> Outcome:
    ask = reply.ask
    if not ask.stop or ask.keep_stop or ask.echo or ask.min_tokens:
        return NOT_APPLICABLE
    for stop in ask.stop:
        if stop in reply.answer:
            return Wrong(f"the answer holds the stop string {excerpt(stop, 30)}")
    return RIGHT


@rule(TOOL_CALLS)
def calls_usable(reply: Reply) -> Outcome:
    ask = reply.ask
    offered = ask.tools or ask.extra.keys() & {"tools", "functions"}
    if not reply.tool_calls:
        return RIGHT if offered else NOT_APPLICABLE
    if not offered:
        return Wrong("a tool call, though no tool was offered", "not-offered")
    if ask.tool_choice is ToolChoice.NONE:
        return Wrong("a tool call, though tool_choice was 'none'", "forbidden")
    calls = reply.tool_calls[:-1] if reply.ending is Ending.LIMIT else reply.tool_calls
    if not all(call.id and call.name for call in calls):
        return Wrong("a tool call has no id or no name, so it cannot be answered", "no-header")
    if len({call.id for call in calls}) < len(calls):
        return Wrong("two tool calls share an id", "shared-id")
    return RIGHT


def _stray(pattern: re.Pattern[str], text: str, ask: Ask) -> str | None:
    """Markup that is neither quoted nor taken from the ask, where the model may be discussing it."""
    for found in pattern.finditer(text):
        if not text.endswith(_QUOTES, 0, found.start()):
            return None if pattern.search(str(ask.turns)) else found[0]
    return None


@rule(MARKUP)
def no_markup(reply: Reply) -> Outcome:
    ask = reply.ask
    if not ask.is_chat or ask.runs_past_its_end or ask.keep_special_tokens:
        return NOT_APPLICABLE
    # Parsers need special tokens decoded, so a model's other stray ones show on healthy servers too.
    if token := _stray(END_OF_TURN, reply.answer, ask):
        return Wrong(f"the answer holds the end-of-turn token {token}", "end-of-turn")
    # A model whose reasoning was closed by force often closes it again.
    closed_by_force = ask.thinking_budget is not None or any("budget" in name for name in ask.extra)
    if reply.reasoning_field and not closed_by_force:
        for name, text in (("answer", reply.content), ("reasoning", reply.reasoning_field)):
            if tag := _stray(_REASONING_TAG, text, ask):
                return Wrong(
                    f"the {name} holds the tag {tag}, though reasoning has a field of its own", "tag"
                )
    return RIGHT
