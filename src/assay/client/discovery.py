"""Asks a server what it is and what it serves."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from assay.client.dialects import Dialect
from assay.client.dialects.base import dig, text
from assay.client.dialects.counters import stated_settings
from assay.client.dialects.registry import all_dialects, chosen_dialect
from assay.client.reply import parse
from assay.client.secrets import public_value
from assay.client.transport import Transport
from assay.errors import ServerError
from assay.records import Reply, Request, Server

_NAMED_MODELS = 10  # A hosted API lists hundreds.
_REDIRECTS = (301, 302, 303, 307, 308)


def raise_if_denied(url: str, reply: Reply) -> None:
    if reply.http_status in (401, 403):
        raise ServerError(
            f"{url} refused the API key ({reply.failure}). "
            "Put the right one in ASSAY_API_KEY, or name its variable with --api-key-env. "
            "A baseline, reference or sibling can have its own, as in --baseline-api-key-env."
        )


async def discover(transport: Transport, wanted_model: str | None, dialect_name: str | None = None) -> Server:
    async def get(path: str) -> Any:
        reply = parse(await transport.send(Request(path)))
        return reply.body if reply.ok else None

    base_path, entries = await _list_models(transport, must_list=not wanted_model)
    dialect = chosen_dialect(dialect_name) if dialect_name else await _recognise(entries, get)

    async def ask_about() -> dict[str, Any]:
        pages = {path: _description(await get(path)) for path in dialect.about_paths}
        return {path: page for path, page in pages.items() if page}

    says = await ask_about()
    listed_entry = _choose(transport.url, entries, wanted_model, dialect, says)
    entry = listed_entry or {"id": wanted_model}
    loading = dialect.load(entry, says)
    if loading:
        loaded = parse(await transport.send(loading))  # If this fails, so does the pilot, which says why.
        fingerprint = {"system_fingerprint": text(dig(loaded.body, "system_fingerprint"))}
        says = await ask_about() | {loading.path: fingerprint}
    counters = dialect.read_counters() if dialect.owners else None
    model = wanted_model or entry["id"]
    about_images = dialect.ask_about_images(model, says)
    answer = parse(await transport.send(about_images)) if about_images else None
    others = [other["id"] for other in entries if other is not listed_entry]
    return Server(
        url=transport.url,
        dialect=dialect.name,
        model=model,
        other_models=tuple(others[:_NAMED_MODELS]),
        adapters=dialect.adapters(model, entries, says),
        takes_images=dialect.takes_images(entry, says, answer.body if answer and answer.ok else None),
        api=transport.api,
        base_path=base_path,
        most_output_tokens=dialect.most_output_tokens(entry),
        version=dialect.version(says),
        context_tokens=dialect.context_tokens(entry, says),
        kv_capacity_tokens=dialect.kv_capacity_tokens(says, await get(counters.path) if counters else None),
        slots=dialect.slots(says),
        speculation=dialect.speculation(says),
        says={"/v1/models": public_value(listed_entry)} | says,
    )


def _description(body: Any) -> Any:
    """A page of text is taken for Prometheus's."""
    return public_value(stated_settings(body) if isinstance(body, str) else body)


async def _list_models(transport: Transport, must_list: bool) -> tuple[str, list[dict[str, Any]]]:
    """The path before the server's routes, and its models. A base URL need not end in /v1."""
    listing = parse(await transport.send(Request("/v1/models")))
    raise_if_denied(transport.url, listing)
    if listing.http_status in _REDIRECTS:
        raise ServerError(f"{transport.url} has moved ({listing.failure}). Give the new address.")
    if listing.http_status == HTTPStatus.NOT_FOUND and urlsplit(transport.url).path:
        as_given = parse(await transport.send(Request("/models")))
        raise_if_denied(transport.url, as_given)
        if entries := _entries(as_given):
            return "", entries
    if must_list and not _entries(listing):
        raise ServerError(
            f"{transport.url}/v1/models lists no model ({listing.failure or 'not an OpenAI model list'}). "
            "Check the URL, or name the model with --model."
        )
    return "/v1", _entries(listing)


def _entries(listing: Reply) -> list[dict[str, Any]]:
    listed = dig(listing.body, "data") if listing.ok else None
    return [entry for entry in listed if text(dig(entry, "id"))] if isinstance(listed, list) else []


async def _recognise(entries: list[dict[str, Any]], get: Callable[[str], Awaitable[Any]]) -> Dialect:
    for dialect in all_dialects().values():
        if entries and dialect.recognises(entries[0]):
            return dialect
    for dialect in all_dialects().values():
        if dialect.signature:
            path, key = dialect.signature
            if isinstance(body := await get(path), dict) and key in body:
                return dialect
    return Dialect()


def _names(entry: dict[str, Any]) -> list[Any]:
    aliases = entry.get("aliases")
    return [entry["id"], *(aliases if isinstance(aliases, list) else ())]


def _choose(
    url: str, entries: list[dict[str, Any]], wanted: str | None, dialect: Dialect, says: dict[str, Any]
) -> dict[str, Any]:
    names = ", ".join(entry["id"] for entry in entries[:_NAMED_MODELS])
    names += ", ..." if len(entries) > _NAMED_MODELS else ""
    if wanted:
        found = [entry for entry in entries if wanted in _names(entry)]
        if entries and not found and dialect.answers_any_model:
            # It would answer with the model it has, and the audit would be of the wrong one.
            raise ServerError(f"{url} has no model {wanted!r}. Leave --model out, or use one of: {names}.")
        return found[0] if found else {}
    if (default := dialect.default_model(entries, says)) is None:
        raise ServerError(f"{url} serves several models. Choose one with --model: {names}.")
    return default
