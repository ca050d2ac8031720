"""Turns asks into one server's requests, and gives typed forms to what users write as chat JSON."""

from typing import Any

from assay.asks import Ask, Turn
from assay.client.dialects import dialect_named
from assay.client.protocols.openai_asks import read_turn
from assay.client.protocols.openai_requests import Builder
from assay.records import Kind, Request, Server
from assay.settings import Settings

Messages = list[dict[str, Any]]
_NOT_SENT = ("kind", "tags", "evidence", "opens_reasoning", "cancel_after_events")
_FITTED_TO_THE_SERVER = ("max_tokens", "stream", "seed")


def turns_of(messages: Messages) -> tuple[Turn, ...]:
    """Sent again, they give these very messages."""
    return tuple(map(read_turn, messages))


class Requests:
    def __init__(self, server: Server, settings: Settings) -> None:
        self.server, self.settings = server, settings
        self.dialect = dialect_named(server.dialect)

    def accepts(self, field: str) -> bool:
        """False for an extension, such as `ignore_eos` or `top_k`, that the pilot saw refused."""
        return field not in self.server.refuses

    def request(
        self,
        ask: Ask,
        *,
        kind: Kind = Kind.TRIAL,
        tags: dict[str, Any] | None = None,
        evidence: bool = True,
        cancel_after_events: int | None = None,
    ) -> Request:
        """The run's settings fill in what the ask leaves open, and its limit defaults to a natural reply's.

        `evidence` asks for token ids and the rendered prompt.
        """
        return Builder(self.server, self.settings, self.dialect).of_ask(
            ask,
            kind=kind,
            tags=tags,
            evidence=evidence,
            opens_reasoning=ask.opens_reasoning,
            cancel_after_events=cancel_after_events,
        )

    def rendering(self, ask: Ask) -> Request | None:
        """Asks for the prompt that the server makes of a chat. None where it has no route for that."""
        return self.dialect.render(self.request(ask).body or {})

    def chat(self, prompt: str | Messages, **given: Any) -> Request:
        """From chat JSON. It takes the arguments of `request`; any other is sent, and None removes it."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._of_fields({"messages": messages}, given)

    def complete(self, prompt: str | list[int], *, kind: Kind = Kind.CAPPED, **given: Any) -> Request:
        """As `chat`, for the completions route, from text or token ids."""
        return self._of_fields({"prompt": prompt}, given | {"kind": kind})

    def _of_fields(self, prompt: dict[str, Any], given: dict[str, Any]) -> Request:
        handling = {name: given.pop(name) for name in (*_NOT_SENT, *_FITTED_TO_THE_SERVER) if name in given}
        return Builder(self.server, self.settings, self.dialect).of_fields(prompt, given, **handling)
