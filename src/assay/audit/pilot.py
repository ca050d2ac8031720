"""The first requests: which extensions the server refuses, and whether its model is a canary or reasons."""

from typing import Any

import msgspec

from assay.canary.words import ids_of
from assay.chat.reasoning import KNOWN_TAGS, split_reasoning
from assay.client.discovery import raise_if_denied
from assay.errors import ServerError
from assay.oracles.degeneration import collapse
from assay.probes.framework.session import Arm, Unresponsive
from assay.records import Breakdown, Ending, Kind, Reply, Server

PLAIN_BUDGET_TOKENS = 512
USER_PROMPT_BUDGET_TOKENS = 4096
THINKING_BUDGET_TOKENS = 16_384
CANARY_BUDGET_TOKENS = 1024  # over 20 times a canary's mean reply, which fewer than one in a million reach
_FIRST_TOKENS = 128
_UNTAGGED_TOKENS = 8192
_EMPTY_BLOCK_TOKENS = 4
_QUESTION = "What is the capital of France? Answer in one short sentence."
_ALWAYS_SENT = frozenset({"model", "messages", "stream", "max_tokens", "max_completion_tokens"})


async def pilot(arm: Arm) -> Server:
    """The server's record, with what the pilot showed. Raises ServerError if it will serve no chat at all."""
    settings = arm.settings
    _learn(arm, opens_reasoning=settings.prompt_opens_reasoning)
    await _find_refusals(arm)
    budget = min(_FIRST_TOKENS, settings.max_tokens or _FIRST_TOKENS)
    reply = await _ask(arm, "first", budget, kind=Kind.CAPPED)
    _learn(arm, counts_chunks=bool(reply.timing and reply.timing.first_chunk_tokens))
    if ids_of(reply.text.strip()):
        _learn(arm, canary=True, budget_tokens=CANARY_BUDGET_TOKENS)
    else:
        await _size_for_trained_model(arm, reply)
    return msgspec.structs.replace(arm.server, budget_tokens=settings.max_tokens or arm.server.budget_tokens)


async def _size_for_trained_model(arm: Arm, reply: Reply) -> None:
    settings = arm.settings
    rendered = reply.prompt_text
    if rendered is None and (request := arm.dialect.render(reply.request.body or {})):
        rendered = arm.dialect.rendered(await arm.send("render", request))
    shown_open = (rendered or "").rstrip().endswith(tuple(tags.open for tags in KNOWN_TAGS))
    if rendered is None:
        reply = await _wait_for_closing_tag(arm, reply)
    closes_unopened = _closes_unopened(reply)
    # A server that files reasoning in a field of its own leaves none inline.
    inline = (shown_open or closes_unopened or settings.prompt_opens_reasoning) and not reply.reasoning_field
    own_prompts = settings.prompts or settings.unfinished
    _learn(
        arm,
        opens_reasoning=inline,
        budget_tokens=USER_PROMPT_BUDGET_TOKENS if own_prompts else PLAIN_BUDGET_TOKENS,
    )
    if inline or _reasoned(reply):
        await _size_for_reasoning(arm, reply)


def _learn(arm: Arm, **facts: Any) -> None:
    arm.server = msgspec.structs.replace(arm.server, **facts)


async def _ask(arm: Arm, key: str, max_tokens: int | None, kind: Kind = Kind.TRIAL, **fields: Any) -> Reply:
    reply = await arm.send(key, arm.chat(_QUESTION, kind=kind, max_tokens=max_tokens, seed=1, **fields))
    raise_if_denied(arm.url, reply)
    if reply.breakdown is Breakdown.CUT_OFF:
        raise Unresponsive(f"a pilot request to the {arm.name} was {reply.failure}")
    return reply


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
    longer = await _ask(arm, "longer", room, kind=Kind.CAPPED, tags={"may_repeat": True})
    return longer if _closes_unopened(longer) else first


async def _size_for_reasoning(arm: Arm, reply: Reply) -> None:
    _learn(arm, budget_tokens=THINKING_BUDGET_TOKENS)
    cut_short = reply.ok and reply.ending is Ending.LIMIT and not collapse(reply.reasoning + reply.content)
    if cut_short and arm.settings.max_tokens is None:
        reply = await _ask(arm, "whole", None, kind=Kind.CAPPED)
    spent = max(1, reply.usage.completion_tokens or len(reply.reasoning) // 4)
    ample = 4 * spent if reply.ending is Ending.STOP else 0
    _learn(arm, thinking_tokens=spent, budget_tokens=max(THINKING_BUDGET_TOKENS, ample))


async def _find_refusals(arm: Arm) -> None:
    """Assay's own extras may be dropped. What the user asked for never is: its refusal is an error."""
    everything = await _ask(arm, "extensions", 1, ignore_eos=True)
    if not everything.refused:
        return
    settings = arm.settings
    asked = {name for name in ("temperature", "top_p", "top_k") if getattr(settings, name) is not None}
    asked |= {"reasoning_effort", "chat_template_kwargs", *settings.extra_body}
    extras = [name for name in everything.request.body or {} if name not in _ALWAYS_SENT | asked]
    extras.append("continuous_usage_stats")
    _learn(arm, refuses=tuple(extras))
    bare = await _ask(arm, "bare", 1)
    if bare.refused and "max_completion_tokens" in (bare.failure or ""):
        _learn(arm, refuses=(*extras, "max_tokens"))
        bare = await _ask(arm, "bare-renamed", 1)
    if bare.refused:
        raise _cannot_chat(arm, bare)
    for name in extras:
        refuses = arm.server.refuses
        _learn(arm, refuses=tuple(other for other in refuses if other != name))
        with_it = await _ask(arm, f"with-{name}", 1, ignore_eos=True if name == "ignore_eos" else None)
        if with_it.refused:
            _learn(arm, refuses=refuses)


def _cannot_chat(arm: Arm, reply: Reply) -> ServerError:
    listed = arm.server.says.get("/v1/models")
    if not listed or (reply.http_status == 404 and "model" in (reply.failure or "").lower()):
        return ServerError(
            f"{arm.url} does not serve the model {arm.server.model!r} ({reply.failure}). "
            "Leave --model out, or give an id from /v1/models."
        )
    return ServerError(
        f"{arm.url} refuses a plain chat request ({reply.failure}). "
        "Check that it has a chat template, and that it takes the sampling, effort and extra fields you gave."
    )
