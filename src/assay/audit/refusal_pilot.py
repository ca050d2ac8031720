"""The part of the pilot that learns what an endpoint refuses: fields, temperatures and limits."""

import re
from itertools import count
from typing import Any

from msgspec.structs import replace

from assay.client.discovery import raise_if_denied
from assay.client.protocols.carrying import lacking_fields
from assay.client.protocols.registry import PROTOCOLS
from assay.errors import InputError, ServerError
from assay.probes.framework.refusals import LEAST_LIMIT_TOKENS, refuses_fields
from assay.probes.framework.session import Arm, Unresponsive
from assay.records import Api, Ask, Breakdown, Kind, Reply

_QUESTION = "What is the capital of France? Answer in one short sentence."
_ALWAYS_SENT = frozenset({"model", "messages", "stream", "max_tokens", "max_completion_tokens"})
_LEAST_CAP_TOKENS = 256  # A smaller number in a refusal is no cap, and no API's is lower.
_NO_SUCH_ROUTE = (404, 405)


def learn(arm: Arm, **facts: Any) -> None:
    arm.server = replace(arm.server, **facts)


async def ask(arm: Arm, key: str, max_tokens: int | None, kind: Kind = Kind.TRIAL, **fields: Any) -> Reply:
    # To ask again what a one-token request left in the cache ends llama.cpp b9222 on a recurrent model.
    question = f"{_QUESTION} ({key})" if max_tokens == 1 else _QUESTION
    reply = await arm.send(key, arm.chat(question, kind=kind, max_tokens=max_tokens, seed=1, **fields))
    raise_if_denied(arm.url, reply)
    if reply.breakdown is Breakdown.CUT_OFF:
        raise Unresponsive(f"a pilot request to the {arm.name} was {reply.failure}")
    return reply


async def find_refusals(arm: Arm) -> None:
    """Assay's own extras may be dropped. What the user asked for never is: its refusal is an error."""
    lacking = lacking_fields(arm.server.api, arm.dialect)
    learn(arm, refuses=tuple(sorted(lacking)))
    _refuse_unsendable_settings(arm, lacking)
    # Most servers take everything, so one request settles it.
    extensions: dict[str, Any] = {"ignore_eos": True} if arm.accepts("ignore_eos") else {}
    greedy: dict[str, Any] = {"temperature": 0} if arm.settings.temperature is None else {}
    everything = await ask(arm, "extensions", 1, **extensions, **greedy)
    if everything.refused:
        await _try_one_by_one(arm, everything)
    if (everything.refused or not greedy) and refuses_fields(await ask(arm, "greedy", 1, temperature=0)):
        learn(arm, fixed_temperature=True)


def _refuse_unsendable_settings(arm: Arm, lacking: frozenset[str]) -> None:
    why = arm.request(Ask.chat(_QUESTION)).unsendable
    if arm.settings.top_k and "top_k" in lacking:
        why = f"{PROTOCOLS[arm.server.api].title} has no top_k"
    if why:
        raise InputError(
            f"Your settings cannot be sent: {why}. "
            "Leave that flag out, or put the field in --extra-body if this server reads it there."
        )


async def _try_one_by_one(arm: Arm, everything: Reply) -> None:
    settings, sent = arm.settings, everything.request.body or {}
    asked = {name for name in ("temperature", "top_p", "top_k") if getattr(settings, name) is not None}
    asked |= {"reasoning_effort", "chat_template_kwargs", *settings.extra_body}
    of_a_chat = {"ignore_eos", *arm.chat_json(Ask.chat(_QUESTION, seed=1))}
    extras = [name for name in sent if name in of_a_chat - _ALWAYS_SENT - asked]
    extras += ["continuous_usage_stats"] if arm.server.api is Api.CHAT else []
    learn(arm, refuses=(*arm.server.refuses, *extras))
    await _find_a_plain_request(arm)
    for name in extras:
        refuses = arm.server.refuses
        learn(arm, refuses=tuple(other for other in refuses if other != name))
        with_it = await ask(arm, f"with-{name}", 1, ignore_eos=True if name == "ignore_eos" else None)
        if with_it.refused:
            learn(arm, refuses=refuses)


async def _find_a_plain_request(arm: Arm) -> None:
    bare = await ask(arm, "bare", 1)
    if bare.refused and "max_completion_tokens" in (bare.failure or ""):
        learn(arm, refuses=(*arm.server.refuses, "max_tokens"))
        bare = await ask(arm, "bare-renamed", 1)
    if bare.refused:
        learn(arm, least_output_tokens=LEAST_LIMIT_TOKENS)
        bare = await ask(arm, "bare-longer", LEAST_LIMIT_TOKENS)
    if bare.refused:
        raise _cannot_chat(arm, bare)


async def ask_with_whole_budget(arm: Arm) -> Reply:
    """A hosted API caps a reply far below its window. Its refusal often names the cap; else it is halved."""
    for attempt in count():
        reply = await ask(arm, f"whole-{attempt}" if attempt else "whole", None)
        limit = reply.ask.token_limit or 0
        if not refuses_fields(reply) or limit < 2 * _LEAST_CAP_TOKENS:
            break
        named = (int(number.replace(",", "")) for number in re.findall(r"\d[\d,]{2,9}", reply.failure or ""))
        caps = [
            number for number in named if _LEAST_CAP_TOKENS <= number < limit and number != reply.http_status
        ]
        learn(arm, most_output_tokens=max(caps) if caps and not attempt else limit // 2)
    return reply


def _cannot_chat(arm: Arm, reply: Reply) -> ServerError:
    server = arm.server
    about_the_model = reply.http_status == 404 and "model" in (reply.failure or "").lower()
    if server.api is not Api.CHAT and reply.http_status in _NO_SUCH_ROUTE and not about_the_model:
        return ServerError(
            f"{arm.url} does not serve {PROTOCOLS[server.api].title} ({reply.failure}). "
            "Give the server's root URL with no --api, to audit its chat API."
        )
    if about_the_model or not server.says.get("/v1/models"):
        return ServerError(
            f"{arm.url} does not serve the model {server.model!r} ({reply.failure}). "
            "Leave --model out, or give an id from /v1/models."
        )
    return ServerError(
        f"{arm.url} refuses a plain chat request ({reply.failure}). "
        "Check that it has a chat template, and that it takes the sampling, effort and extra fields you gave."
    )
