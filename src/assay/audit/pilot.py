"""The first requests: which extensions the server refuses, and whether its model is a canary or reasons."""

import contextlib

import msgspec

from assay.audit.budget import OutOfTokens
from assay.audit.refusal_pilot import ask, ask_with_whole_budget, find_refusals, learn
from assay.canary.words import ids_of
from assay.chat.reasoning import KNOWN_TAGS, split_reasoning
from assay.oracles.degeneration import collapse
from assay.probes.framework.session import Arm
from assay.records import Ending, Kind, Reply, Server

PLAIN_BUDGET_TOKENS = 512
USER_PROMPT_BUDGET_TOKENS = 4096
THINKING_BUDGET_TOKENS = 16_384
CANARY_BUDGET_TOKENS = 1024  # over 20 times a canary's mean reply, which fewer than one in a million reach
_FIRST_TOKENS = 128
_UNTAGGED_TOKENS = 8192
_EMPTY_BLOCK_TOKENS = 4


async def pilot(arm: Arm) -> Server:
    """The server's record, with what the pilot showed. Raises ServerError if it will serve no chat at all."""
    settings = arm.settings
    learn(arm, opens_reasoning=settings.prompt_opens_reasoning)
    await find_refusals(arm)
    budget = min(_FIRST_TOKENS, settings.max_tokens or _FIRST_TOKENS)
    reply = await ask(arm, "first", budget, kind=Kind.CAPPED)
    learn(arm, counts_chunks=bool(reply.timing and reply.timing.first_chunk_tokens))
    if ids_of(reply.text.strip()):
        learn(arm, canary=True, budget_tokens=CANARY_BUDGET_TOKENS)
    else:
        await _size_for_trained_model(arm, reply)
    return msgspec.structs.replace(arm.server, budget_tokens=settings.max_tokens or arm.server.budget_tokens)


async def _size_for_trained_model(arm: Arm, reply: Reply) -> None:
    settings = arm.settings
    rendered = reply.prompt_text
    if rendered is None and (request := arm.dialect.render(arm.chat_json(reply.ask))):
        rendered = arm.dialect.rendered(await arm.send("render", request))
    shown_open = (rendered or "").rstrip().endswith(tuple(tags.open for tags in KNOWN_TAGS))
    if rendered is None:
        reply = await _wait_for_closing_tag(arm, reply)
    closes_unopened = _closes_unopened(reply)
    # A server that files reasoning in a field of its own leaves none inline.
    inline = (shown_open or closes_unopened or settings.prompt_opens_reasoning) and not reply.reasoning_field
    own_prompts = settings.prompts or settings.unfinished
    learn(
        arm,
        opens_reasoning=inline,
        budget_tokens=USER_PROMPT_BUDGET_TOKENS if own_prompts else PLAIN_BUDGET_TOKENS,
    )
    if inline or _reasoned(reply):
        await _size_for_reasoning(arm, reply)
    elif own_prompts:
        await _find_output_cap(arm)


async def _find_output_cap(arm: Arm) -> None:
    """A server that is known to run the model itself has no cap but its window."""
    if not (arm.dialect.owners or arm.settings.max_tokens or arm.server.most_output_tokens):
        with contextlib.suppress(OutOfTokens):  # Then no probe can send a limit that high either.
            await ask_with_whole_budget(arm)


def _reasoned(reply: Reply) -> bool:
    """Some servers count reasoning and do not show it."""
    return bool(reply.reasoning.strip()) or (reply.usage.reasoning_tokens or 0) > _EMPTY_BLOCK_TOKENS


def _closes_unopened(reply: Reply) -> bool:
    """The pilot's question gives no cause to talk of tags, so a closing one counts wherever it stands."""
    reasoning, _, closed = split_reasoning(reply.content, opened=True)
    return bool(closed and reasoning) and reply.content.startswith(reasoning)


async def _wait_for_closing_tag(arm: Arm, first: Reply) -> Reply:
    """An answer too long for its question may be reasoning that a prompt we cannot see has opened."""
    settings = arm.settings
    room = settings.max_tokens or min(_UNTAGGED_TOKENS, (arm.server.context_tokens or 2**31) // 2)
    explained = _reasoned(first) or _closes_unopened(first) or settings.prompt_opens_reasoning
    matters = room > _FIRST_TOKENS and settings.probes != ("speed",)
    if explained or not matters or first.ending is not Ending.LIMIT or collapse(first.content):
        return first
    longer = await ask(arm, "longer", room, tags={"may_repeat": True})
    return longer if _closes_unopened(longer) else first


async def _size_for_reasoning(arm: Arm, reply: Reply) -> None:
    learn(arm, budget_tokens=THINKING_BUDGET_TOKENS)
    cut_short = reply.ok and reply.ending is Ending.LIMIT and not collapse(reply.reasoning + reply.content)
    if cut_short and arm.settings.max_tokens is None:
        reply = await ask_with_whole_budget(arm)
    else:
        await _find_output_cap(arm)
    spent = max(1, reply.usage.completion_tokens or len(reply.reasoning) // 4)
    ample = 4 * spent if reply.ending is Ending.STOP else 0
    learn(arm, thinking_tokens=spent, budget_tokens=max(THINKING_BUDGET_TOKENS, ample))
