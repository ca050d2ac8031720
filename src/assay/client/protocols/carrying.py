"""Puts a finished chat request on the server's API, or marks it as one that cannot be sent there."""

from msgspec.structs import replace

from assay.chat.from_responses import BAD_SHAPE
from assay.client.dialects import Dialect
from assay.client.protocols.registry import PROTOCOLS
from assay.client.protocols.translation import Fields, Inexpressible
from assay.records import Api, Kind, Request, Server

# Asking for one of these asks for nothing, so it is left out where the field cannot be sent.
NEUTRAL: Fields = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "n": 1,
    "logprobs": False,
}


def lacking_fields(api: Api, dialect: Dialect) -> frozenset[str]:
    """The fields of a chat that cannot reach this kind of server through `api`."""
    return PROTOCOLS[api].lacks.difference(dialect.also_reads.get(api, ()))


def on_api(server: Server, api: Api, dialect: Dialect) -> Server:
    """The server as it is on another of its APIs. What it was seen to refuse, it is taken to refuse there."""
    lacked = lacking_fields(server.api, dialect)
    seen = [name for name in server.refuses if name not in lacked]
    return replace(
        server, api=api, refuses=tuple(dict.fromkeys([*seen, *sorted(lacking_fields(api, dialect))]))
    )


def unsendable(request: Request, why: str) -> Request:
    """It is stored, and counts as refused. No rule may hold that against the server."""
    return replace(request, unsendable=why, kind=Kind.CONTROL if request.kind is Kind.CONTROL else Kind.TRIAL)


def carried(chat: Request, api: Api, lacking: frozenset[str]) -> Request:
    """`chat` already has the path of `api`."""
    protocol = PROTOCOLS[api]
    left_out = {"stream_options"} | (lacking & {"seed"})  # A reply without a seed is still a right one.
    fields = {
        name: value
        for name, value in (chat.body or {}).items()
        if name not in left_out and not (name in lacking and NEUTRAL.get(name) == value)
    }
    try:
        if "messages" not in fields:
            raise Inexpressible("prompt without a chat template")
        body = protocol.from_chat(fields)
        if lacked := sorted(lacking.intersection(body)):
            raise Inexpressible(lacked[0])
    except Inexpressible as missing:
        return unsendable(chat, f"{protocol.title} has no {missing}")
    except BAD_SHAPE:
        return unsendable(chat, f"{protocol.title} has no form for a field of this shape")
    return replace(chat, body={name: value for name, value in body.items() if value is not None})
