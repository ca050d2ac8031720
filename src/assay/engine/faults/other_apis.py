"""Faults that lie only on the Responses or the Messages route, so that chats stay healthy."""

from assay.engine.api.bodies import Object
from assay.engine.api.messages_api import MessagesApi
from assay.engine.api.other_apis import Totals
from assay.engine.api.responses_api import ResponsesApi
from assay.engine.faults.base import Fault


class AlwaysCompleted(ResponsesApi):
    def end(self, finish_reason: str, stop: str | None, totals: Totals) -> list[Object]:
        return super().end("stop", stop, totals)


class Unindexed(ResponsesApi):
    def event(self, kind: str, **fields: object) -> Object:
        return super().event(kind, **{name: value for name, value in fields.items() if "index" not in name})


class DropsInstructions(ResponsesApi):
    @staticmethod
    def as_chat(fields: Object) -> Object:
        return ResponsesApi.as_chat(fields | {"instructions": None})


class CountsCacheTwice(MessagesApi):
    def usage(self, totals: Totals) -> Object:
        return super().usage(totals) | {"input_tokens": totals.prompt_tokens}


class AnyToolWillDo(MessagesApi):
    @staticmethod
    def as_chat(fields: Object) -> Object:
        chat = MessagesApi.as_chat(fields)
        return chat | {"tool_choice": "required"} if isinstance(chat.get("tool_choice"), dict) else chat


class DropsTemperature(MessagesApi):
    @staticmethod
    def as_chat(fields: Object) -> Object:
        return MessagesApi.as_chat({name: value for name, value in fields.items() if name != "temperature"})


FAULTS = (
    Fault(
        "responses-cut-completed",
        "A reply that max_output_tokens cut is called completed.",
        {"responses_api": AlwaysCompleted},
    ),
    Fault(
        "responses-events-unindexed",
        "Stream events lack output_index and content_index, so the official client raises.",
        {"responses_api": Unindexed},
    ),
    Fault(
        "responses-instructions-dropped",
        "`instructions` never reaches the prompt.",
        {"responses_api": DropsInstructions},
    ),
    Fault(
        "messages-cache-counted-twice",
        "input_tokens includes the tokens that were read from the cache.",
        {"messages_api": CountsCacheTwice},
    ),
    Fault(
        "messages-named-tool-lost",
        "A tool_choice that names a tool lets the model call any.",
        {"messages_api": AnyToolWillDo},
    ),
    Fault(
        "messages-temperature-dropped",
        "Every reply is sampled at the default temperature.",
        {"messages_api": DropsTemperature},
    ),
)
