"""The user's prompts, as probes use them: each is sent with its own fields, unless a flag says otherwise."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from assay.client.requests import Requests
from assay.evidence.manifest import Prompt
from assay.probes.framework.thinking import SWITCHES
from assay.promptfiles.entries import MAX_PROMPTS
from assay.promptfiles.precedence import LIMITS, TEMPLATE_KWARGS, fields_to_send
from assay.promptfiles.read import read_prompts
from assay.records import Request

__all__ = ["MAX_PROMPTS", "prompt_request", "read_prompts"]


def prompt_request(arm: Requests, prompt: Prompt, *, without: Collection[str] = (), **given: Any) -> Request:
    """`given` is as for `arm.chat`. The prompt's fields override it, but for those named in `without`."""
    own = {name: value for name, value in fields_to_send(prompt, arm.settings).items() if name not in without}
    limits = {name: own[name] for name in LIMITS if name in own}
    if "max_tokens" in own:  # `chat` knows whether this server wants its newer name.
        given["max_tokens"] = own.pop("max_tokens")
    if limits:
        given["tags"] = given.get("tags", {}) | {"may_be_short": True}
    if _turns_reasoning_off(own):
        given["opens_reasoning"] = False
    given |= {name: own.pop(name) for name in ("stream", "reasoning_effort", TEMPLATE_KWARGS) if name in own}
    request = arm.chat(prompt.messages, **given)
    body = dict(request.body or {})
    if limits and "max_tokens" not in limits:
        body.pop("max_tokens", None)
    if "stream_options" in own:  # Assay needs the usage that it asks for there.
        own["stream_options"] = body.get("stream_options", {}) | own["stream_options"]
    return replace(request, body=body | own, own_budget=request.own_budget and not limits)


def _turns_reasoning_off(fields: dict[str, Any]) -> bool:
    switches = fields.get(TEMPLATE_KWARGS, {})
    return fields.get("reasoning_effort") == "none" or any(switches.get(name) is False for name in SWITCHES)
