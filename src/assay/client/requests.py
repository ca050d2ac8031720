"""Turns asks into one server's requests, and gives typed forms to what users write as chat JSON."""

from typing import Any

from msgspec.structs import replace

from assay.asks import Ask, Format, Schema, Tool, Turn
from assay.client.dialects import dialect_named
from assay.client.protocols.carrying import lacking_fields, on_api
from assay.client.protocols.openai_asks import read_tool, read_turn, write, write_format, write_turn
from assay.client.protocols.openai_requests import Builder
from assay.client.protocols.registry import PROTOCOLS
from assay.records import Api, Kind, Request, Server
from assay.settings import Settings

Messages = list[dict[str, Any]]
_NOT_SENT = ("kind", "tags", "evidence", "opens_reasoning", "cancel_after_events")
_FITTED_TO_THE_SERVER = ("max_tokens", "stream", "seed")


def turns_of(messages: Messages) -> tuple[Turn, ...]:
    """Sent again, they give these very messages."""
    return tuple(map(read_turn, messages))


def template_variables(settings: Settings) -> dict[str, Any]:
    """Those that the user set, by their own flag or among the extra fields."""
    extra = settings.extra_body.get("chat_template_kwargs")
    return settings.chat_template_kwargs | (extra if isinstance(extra, dict) else {})


def reasoning_effort(settings: Settings) -> Any:
    """As the user set it, by its own flag or among the extra fields."""
    return settings.reasoning_effort or settings.extra_body.get("reasoning_effort")


def tools_of(listed: list[dict[str, Any]]) -> tuple[Tool, ...]:
    return tuple(map(read_tool, listed))


def response_format(schema: Schema) -> dict[str, Any]:
    """A strict schema, as `Requests.chat` takes it."""
    return write_format(Format(schema))


class Requests:
    any_temperature = False  # its asks may go without a temperature that the server refuses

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
        neutral: bool = True,
        cancel_after_events: int | None = None,
    ) -> Request:
        """The run's settings fill in what the ask leaves open, and its limit defaults to a natural reply's.

        `evidence` asks for token ids and the rendered prompt. `neutral` switches off the sampling that
        the server would apply unasked, such as a model's own repetition penalty.
        """
        return self._builder().of_ask(
            ask,
            kind=kind,
            tags=tags,
            evidence=evidence,
            neutral=neutral,
            opens_reasoning=ask.opens_reasoning,
            cancel_after_events=cancel_after_events,
        )

    def alone(self, ask: Ask, salt: str) -> Ask:
        """The plainest form of an ask: unstreamed, and past the prefix cache where the server allows it."""
        lacking, uncached = lacking_fields(self.server.api, self.dialect), self.dialect.uncached_fields(salt)
        carried = {name: value for name, value in uncached.items() if name not in lacking}
        return ask.but(stream=False, extra=ask.extra | carried)

    def on(self, api: Api) -> "Requests":
        """The same server through `api`, with no sampling and no extra field that some API would lack."""
        plain = replace(self.settings, profile="model", temperature=None, top_p=None, top_k=None)
        lacked = {name for protocol in PROTOCOLS.values() for name in protocol.lacks}
        plain = replace(plain, extra_body={k: v for k, v in plain.extra_body.items() if k not in lacked})
        other = Requests(on_api(self.server, api, self.dialect), plain)
        other.any_temperature = self.any_temperature
        return other

    def rendering(self, ask: Ask) -> Request | None:
        """Asks for the prompt that the server makes of a chat. None where it has no route for that.

        Such a route reads chats, so it would show nothing of what another API makes of the ask.
        """
        return self.dialect.render(self.chat_json(ask)) if self.server.api is Api.CHAT else None

    def bare_rendering(self, ask: Ask) -> Request | None:
        """Asks for a chat's prompt, as text or as ids, with nothing added from the run's settings."""
        fields = {name: value for name, value in write(ask).items() if value is not None}
        messages = [write_turn(turn) for turn in ask.turns]
        return self.dialect.render_or_tokenize({"model": self.server.model, "messages": messages, **fields})

    def chat_json(self, ask: Ask) -> dict[str, Any]:
        """A chat with the run's settings, in the form that templates are rendered from."""
        return self._builder(Api.CHAT).of_ask(ask).body or {}

    def chat(self, prompt: str | Messages, **given: Any) -> Request:
        """From chat JSON. It takes the arguments of `request`; any other is sent, and None removes it."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._of_fields({"messages": messages}, given)

    def complete(self, prompt: str | list[int], *, kind: Kind = Kind.CAPPED, **given: Any) -> Request:
        """As `chat`, for the completions route whatever the run's API, from text or token ids."""
        return self._of_fields({"prompt": prompt}, given | {"kind": kind})

    def _of_fields(self, prompt: dict[str, Any], given: dict[str, Any]) -> Request:
        handling = {name: given.pop(name) for name in (*_NOT_SENT, *_FITTED_TO_THE_SERVER) if name in given}
        return self._builder(None if "messages" in prompt else Api.CHAT).of_fields(prompt, given, **handling)

    def _builder(self, api: Api | None = None) -> Builder:
        server = self.server if api in (None, self.server.api) else on_api(self.server, api, self.dialect)
        return Builder(server, self.settings, self.dialect, self.any_temperature)
