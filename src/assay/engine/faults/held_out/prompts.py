"""The held-out faults that lie between a request and what the engine is asked to generate."""

from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from msgspec import structs

from assay.chat.template import Prompt
from assay.engine.api.bodies import Chat, Generation, Object
from assay.engine.api.prompts import Prompter
from assay.engine.api.responses_api import ResponsesApi
from assay.engine.request import Request


class ForeignSystemMarkers(Prompter):
    """The other family has no system turn: it wraps the text, and puts it in the first user turn."""

    markers = ("<<SYS>>\n", "\n<</SYS>>\n\n")

    def history(self, body: Chat) -> list[Object]:
        history = super().history(body)
        if [message["role"] for message in history[:2]] != ["system", "user"]:
            return history
        system, user, *rest = history
        opening, closing = self.markers
        return [user | {"content": f"{opening}{system['content']}{closing}{user['content']}"}, *rest]


class OpensOnlyAfterAssistant(Prompter):
    def render(self, body: Chat) -> Prompt:
        prompt = super().render(body)
        roles = pairwise(message["role"] for message in body.messages)
        lost = {cut for cut, pair in zip(prompt.cuts or (), roles, strict=False) if pair == ("user", "user")}
        if not lost:
            return prompt
        ids = [token for place, token in enumerate(prompt.token_ids or ()) if place not in lost]
        return replace(prompt, text=self.vocabulary.decode(ids), token_ids=ids, cuts=())


class DropsTrailingSystem(Prompter):
    def history(self, body: Chat) -> list[Object]:
        history = super().history(body)
        users = [place for place, message in enumerate(history) if message["role"] == "user"]
        end = users[-1] if users else len(history)
        return history[:end] + [message for message in history[end:] if message["role"] != "system"]


class EndsAtNul(Prompter):
    def render(self, body: Chat) -> Prompt:
        prompt = super().render(body)
        text, nul, _ = prompt.text.partition("\0")
        return replace(prompt, text=text, token_ids=self.vocabulary.encode(text), cuts=()) if nul else prompt


class NoTopKIsOne(Prompter):
    def request(self, body: Generation, *given: Any, **named: Any) -> Request:
        return super().request(structs.replace(body, top_k=max(body.top_k, 1)), *given, **named)


class IgnoresSeed(Prompter):
    def request(self, body: Generation, *given: Any, **named: Any) -> Request:
        return super().request(structs.replace(body, seed=-1), *given, **named)


class GivesUpOnLargeLimit(Prompter):
    def _room(self, prompt: list[int], limit: int | None) -> int:
        room = super()._room(prompt, limit)
        return 0 if limit is not None and room < limit else room


class SchemaLostToReasoning(ResponsesApi):
    @staticmethod
    def as_chat(fields: Object) -> Object:
        chat = ResponsesApi.as_chat(fields)
        switched_off = chat.get("chat_template_kwargs", {}).get("enable_thinking") is False
        if switched_off or chat.get("reasoning_effort") == "none":
            return chat
        return {name: value for name, value in chat.items() if name != "response_format"}


@dataclass(frozen=True, slots=True)
class WithSystemSpan(Request):
    system: range = range(0)  # where the text of the opening system message lies in the prompt


class MarksSystemSpan(Prompter):
    def chat(self, body: Chat) -> tuple[Request, str]:
        request, text = super().chat(body)
        first = self.history(body)[0]
        if first["role"] != "system" or not request.cuts:
            return request, text
        end = request.cuts[0] - 1  # The turn's closing token is no part of the text.
        span = range(max(end - len(self.vocabulary.encode(first["content"])), 0), end)
        values = {field.name: getattr(request, field.name) for field in fields(request)}
        return WithSystemSpan(**values, system=span), text
