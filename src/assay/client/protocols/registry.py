"""The APIs that can carry a chat: where each is served, what it can express, and how it is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from assay.chat.from_messages import chat_of_messages
from assay.chat.from_responses import chat_of_responses
from assay.client.protocols import messages_requests, responses_requests
from assay.client.protocols.messages_events import MessagesEvents
from assay.client.protocols.openai_chunks import Chunks
from assay.client.protocols.responses_events import ResponsesEvents
from assay.client.protocols.translation import Fields
from assay.records import Api

COMPLETIONS = "/completions"
# The fields that Assay may put in a chat, and that neither of the other APIs has.
_CHAT_ONLY = frozenset(
    {
        "cache_prompt",
        "cache_salt",
        "chat_template_kwargs",
        "echo",
        "frequency_penalty",
        "ignore_eos",
        "include_stop_str_in_output",
        "logit_bias",
        "min_p",
        "min_tokens",
        "n",
        "presence_penalty",
        "repeat_penalty",
        "repetition_penalty",
        "seed",
        "skip_special_tokens",
        "thinking_budget_tokens",
        "thinking_token_budget",
    }
)


@dataclass(frozen=True, slots=True)
class Protocol:
    api: Api
    title: str
    route: str  # after the server's base path
    reader: type[Chunks] = Chunks
    from_chat: Callable[[Fields], Fields] = dict
    to_chat: Callable[[Fields], Fields] = dict
    lacks: frozenset[str] = frozenset()  # by their names in a chat
    opening_events: int = 1  # of a stream, before its first token
    headers: Mapping[str, str] = field(default_factory=dict)
    key_header: str | None = None  # where it wants the API key, beside Authorization


CHAT = Protocol(Api.CHAT, "the chat API", "/chat/completions")
RESPONSES = Protocol(
    Api.RESPONSES,
    "the Responses API",
    "/responses",
    ResponsesEvents,
    responses_requests.write,
    chat_of_responses,
    lacks=_CHAT_ONLY | {"stop", "top_k"},
    opening_events=4,
)
MESSAGES = Protocol(
    Api.MESSAGES,
    "the Messages API",
    "/messages",
    MessagesEvents,
    messages_requests.write,
    chat_of_messages,
    lacks=_CHAT_ONLY | {"logprobs", "top_logprobs"},
    opening_events=2,
    headers={"anthropic-version": "2023-06-01"},  # Later versions have no temperature.
    key_header="x-api-key",
)
PROTOCOLS = {protocol.api: protocol for protocol in (CHAT, RESPONSES, MESSAGES)}
_BY_ROUTE = {protocol.route: protocol for protocol in PROTOCOLS.values()} | {COMPLETIONS: CHAT}


def protocol_at(path: str) -> Protocol | None:
    """None for a route that generates nothing, or is a server's own. Completions are read as chats are."""
    return _BY_ROUTE.get(path.removeprefix("/v1"))
