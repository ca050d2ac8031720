"""Builds the generation requests for one server, so that the user's settings reach every one."""

from typing import Any

from msgspec.structs import replace

from assay.asks import BASE_MODEL, Ask
from assay.client.dialects import Dialect
from assay.client.protocols import openai_asks
from assay.client.protocols.carrying import NEUTRAL, carried, lacking_fields, on_api, unsendable
from assay.client.protocols.openai_asks import Fields
from assay.client.protocols.registry import COMPLETIONS, PROTOCOLS
from assay.records import Api, Kind, Request, Server
from assay.settings import Settings

_LIMITS = ("max_tokens", "max_completion_tokens")
_TEMPLATE_ALLOWANCE_TOKENS = 96
_MIN_BUDGET_TOKENS = 64
_FEWEST_BYTES_A_TOKEN = 3
_FIXED_TEMPERATURE = 1


class Builder:
    def __init__(
        self, server: Server, settings: Settings, dialect: Dialect, any_temperature: bool = False
    ) -> None:
        """With `any_temperature`, an ask goes without a temperature that the server is known to refuse."""
        self._server, self._settings, self._dialect = server, settings, dialect
        self._any_temperature = any_temperature
        # The user's own extra fields are sent whatever the API.
        self._lacking = lacking_fields(server.api, dialect).difference(settings.extra_body)

    def _accepts(self, field: str) -> bool:
        return field not in self._server.refuses

    def of_ask(self, ask: Ask, **handling: Any) -> Request:
        """`handling` holds the arguments of `of_fields` that are not sent."""
        if ask.max_completion_tokens and self._server.api is not Api.CHAT:  # Its point is its name.
            as_chat = Builder(on_api(self._server, Api.CHAT, self._dialect), self._settings, self._dialect)
            why = f"{PROTOCOLS[self._server.api].title} has no max_completion_tokens"
            return unsendable(as_chat.of_ask(ask, **handling), why)
        if ask.adapter is not None:
            return self._with_adapter(ask, ask.adapter, handling)
        fields = openai_asks.write(ask)
        for name, neutral in NEUTRAL.items():
            if fields.get(name) == neutral and not self._accepts(name):
                fields[name] = None
        if fields.get("top_k") == 0:
            fields["top_k"] = self._dialect.top_k_off
        if "repetition_penalty" in fields:
            fields[self._dialect.repetition_penalty_field] = fields.pop("repetition_penalty")
        if ask.thinking_budget is not None and self._dialect.thinking_budget_field:
            fields[self._dialect.thinking_budget_field] = ask.thinking_budget
        removed = {"max_tokens": None} if fields.pop("max_tokens", 0) is None else {}
        seed = fields.pop("seed", None)
        turns = [openai_asks.write_turn(turn) for turn in ask.turns]
        prompt = {"messages": turns} if ask.is_chat else {"prompt": ask.prompt}
        fields |= removed | ask.extra
        if own_limits := {name: ask.extra[name] for name in _LIMITS if name in ask.extra}:
            name = "max_tokens" if self._accepts("max_tokens") else "max_completion_tokens"
            fields |= dict.fromkeys(_LIMITS) | {
                name if given == "max_tokens" else given: limit for given, limit in own_limits.items()
            }
            handling["tags"] = (handling.get("tags") or {}) | {"may_be_short": True}
        if ask.stream and isinstance(fields.get("stream_options"), dict):  # Assay needs the usage too.
            fields["stream_options"] = self._stream_options() | fields["stream_options"]
        request = self.of_fields(
            prompt, fields, max_tokens=ask.max_tokens, stream=ask.stream, seed=seed, **handling
        )
        return replace(request, own_budget=False) if own_limits else request

    def _with_adapter(self, ask: Ask, adapter: str, handling: dict[str, Any]) -> Request:
        server = self._server
        is_served = adapter in server.adapters or adapter == BASE_MODEL
        selecting = self._dialect.adapter_fields(server, adapter) if is_served and server.adapters else {}
        request = self.of_ask(ask.but(adapter=None, extra=selecting | ask.extra), **handling)
        request = replace(request, adapter=adapter)
        if not is_served:
            return unsendable(request, f"the server lists no adapter {adapter!r}")
        carried_fields = {"model", *self._dialect.also_reads.get(server.api, ())}
        if server.api is not Api.CHAT and selecting.keys() - carried_fields:
            return unsendable(
                request, f"{PROTOCOLS[server.api].title} of this server cannot select an adapter"
            )
        return request

    def of_fields(
        self,
        prompt: Fields,
        fields: Fields,
        *,
        kind: Kind = Kind.NATURAL,
        max_tokens: int | None = None,
        stream: bool = True,
        seed: int | None = None,
        tags: dict[str, Any] | None = None,
        evidence: bool = True,
        neutral: bool = True,
        opens_reasoning: bool | None = None,
        cancel_after_events: int | None = None,
    ) -> Request:
        """`fields` are sent as given and override all else; None removes one."""
        server, settings, chat = self._server, self._settings, "messages" in prompt
        budget = settings.max_tokens if max_tokens is None else self._within_its_limits(max_tokens)
        if budget is None:
            budget = self._within_its_limits(self._budget(prompt, fields))
        body = {"model": server.model, **prompt, "stream": stream}
        body["max_tokens" if self._accepts("max_tokens") else "max_completion_tokens"] = budget
        # When it returns token ids, vLLM leaves an echoed prompt out of the text.
        evidence = evidence and not (settings.extra_body | fields).get("echo")
        optional = self._optional(chat, stream, evidence, neutral) | {"seed": seed}
        body |= {name: value for name, value in optional.items() if self._accepts(name)}
        if fields.get("n", 1) != 1:
            body.pop(
                "nvext", None
            )  # Dynamo gives token ids for one choice only, and refuses to be asked for more.
        body |= settings.extra_body
        body |= fields | (self._reasoning_controls(body | fields) if chat else {})
        opens = server.opens_reasoning if opens_reasoning is None else opens_reasoning
        bare_prompt = not chat and server.api is Api.CHAT
        request = Request(
            server.base_path + (COMPLETIONS if bare_prompt else PROTOCOLS[server.api].route),
            {name: value for name, value in body.items() if value is not None},
            kind,
            tags or {},
            own_budget=max_tokens is not None or settings.max_tokens is None,
            opens_reasoning=chat and opens,
            cancel_after_events=cancel_after_events,
        )
        return self._for_this_server(request)

    def _for_this_server(self, chat: Request) -> Request:
        server, body = self._server, chat.body or {}
        if server.fixed_temperature and body.get("temperature") not in (None, _FIXED_TEMPERATURE):
            if not self._any_temperature:
                return unsendable(chat, "the server takes no temperature but its own")
            chat = replace(chat, body={name: value for name, value in body.items() if name != "temperature"})
        return chat if server.api is Api.CHAT else carried(chat, server.api, self._lacking)

    def _within_its_limits(self, tokens: int) -> int:
        """0 asks for no reply at all, as in scoring a prompt."""
        server = self._server
        if tokens < 1:
            return tokens
        return max(min(tokens, server.most_output_tokens or tokens), server.least_output_tokens)

    def _budget(self, prompt: Fields, fields: Fields) -> int:
        server = self._server
        if not server.context_tokens:
            return server.budget_tokens
        # SGLang refuses a budget that overruns the window, so guess the prompt's length from above.
        tools = (self._settings.extra_body | fields).get("tools") or ""
        prompt_tokens = len(f"{prompt}{tools}".encode()) // _FEWEST_BYTES_A_TOKEN
        room = server.context_tokens - prompt_tokens - _TEMPLATE_ALLOWANCE_TOKENS
        return min(server.budget_tokens, max(room, _MIN_BUDGET_TOKENS))

    def _optional(self, chat: bool, stream: bool, evidence: bool, neutral: bool) -> Fields:
        dialect = self._dialect
        fields: Fields = dict(self._settings.sampling)
        if neutral and self._settings.profile != "model":
            fields |= dialect.neutral_sampling
        if fields.get("top_k") == 0:
            fields["top_k"] = dialect.top_k_off
        if self._server.api is not Api.CHAT:
            known = {*self._settings.sampling, *dialect.also_reads.get(self._server.api, ())} - self._lacking
            return {name: value for name, value in fields.items() if name in known}
        fields |= dialect.acceptance_fields
        if evidence:
            fields |= dialect.evidence_fields(chat=chat, stream=stream)
        if stream:
            fields |= {"stream_options": self._stream_options()} | dialect.chunk_counts
        return fields

    def _stream_options(self) -> Fields:
        running = self._dialect.continuous_usage and self._accepts("continuous_usage_stats")
        return {"include_usage": True} | ({"continuous_usage_stats": True} if running else {})

    def _reasoning_controls(self, given: Fields) -> Fields:
        effort = given.get("reasoning_effort", self._settings.reasoning_effort)
        variables = self._settings.chat_template_kwargs | (given.get("chat_template_kwargs") or {})
        if effort and self._dialect.effort_via_template and "chat_template_kwargs" not in self._lacking:
            variables = {"reasoning_effort": effort} | variables
        kept = {name: value for name, value in variables.items() if value is not None}
        return {"reasoning_effort": effort, "chat_template_kwargs": kept or None}
