"""Asks a server what it is and what it serves."""

from collections.abc import Awaitable, Callable
from typing import Any

from assay.client.dialects import Dialect
from assay.client.dialects.base import dig, text
from assay.client.dialects.registry import all_dialects, chosen_dialect
from assay.client.reply import parse
from assay.client.secrets import public_value
from assay.client.transport import Transport
from assay.errors import ServerError
from assay.records import Reply, Request, Server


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

    listing = parse(await transport.send(Request("/v1/models")))
    raise_if_denied(transport.url, listing)
    listed = dig(listing.body, "data") if listing.ok else None
    entries = [entry for entry in listed if text(dig(entry, "id"))] if isinstance(listed, list) else []
    if not entries and not wanted_model:
        raise ServerError(
            f"{transport.url}/v1/models lists no model ({listing.failure or 'not an OpenAI model list'}). "
            "Check the URL, or name the model with --model."
        )

    dialect = chosen_dialect(dialect_name) if dialect_name else await _recognise(entries, get)

    async def ask_about() -> dict[str, Any]:
        return {path: public_value(body) for path in dialect.about_paths if (body := await get(path))}

    listed_entry = _choose(transport.url, entries, wanted_model, dialect)
    entry = listed_entry or {"id": wanted_model}
    says = await ask_about()
    loading = dialect.load(entry, says)
    if loading:
        await transport.send(loading)  # If this fails, so does the pilot, which says why.
        says = await ask_about()
    return Server(
        url=transport.url,
        dialect=dialect.name,
        model=wanted_model or entry["id"],
        version=dialect.version(says),
        context_tokens=dialect.context_tokens(entry, says),
        kv_capacity_tokens=dialect.kv_capacity_tokens(
            says, await get("/metrics") if dialect.owners else None
        ),
        slots=dialect.slots(says),
        speculation=dialect.speculation(says),
        says={"/v1/models": public_value(listed_entry)} | says,
    )


async def _recognise(entries: list[dict[str, Any]], get: Callable[[str], Awaitable[Any]]) -> Dialect:
    owner = entries[0].get("owned_by") if entries else None
    for dialect in all_dialects().values():
        if owner in dialect.owners:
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


def _choose(url: str, entries: list[dict[str, Any]], wanted: str | None, dialect: Dialect) -> dict[str, Any]:
    names = ", ".join(entry["id"] for entry in entries[:10]) + (", ..." if len(entries) > 10 else "")
    if wanted:
        found = [entry for entry in entries if wanted in _names(entry)]
        if entries and not found and dialect.answers_any_model:
            # It would answer with the model it has, and the audit would be of the wrong one.
            raise ServerError(f"{url} has no model {wanted!r}. Leave --model out, or use one of: {names}.")
        return found[0] if found else {}
    bases = [entry for entry in entries if not entry.get("parent")] or entries
    loaded = [entry for entry in bases if dig(entry, "status", "value") == "loaded"] or bases
    if len({text(entry.get("root")) or entry["id"] for entry in loaded}) > 1:
        raise ServerError(f"{url} serves several models. Choose one with --model: {names}.")
    return loaded[0]
