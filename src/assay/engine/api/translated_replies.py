"""A chat's updates as a reply of another API. The whole reply is its stream joined, as a chat's is."""

from assay.chat.from_responses import BAD_SHAPE
from assay.engine.api import bodies
from assay.engine.api.bodies import ApiError, Object
from assay.engine.api.other_apis import Totals, Translator
from assay.engine.api.replies import ChatReply, encode_event
from assay.engine.assembly import Engine
from assay.engine.sequence import Update


class TranslatedReply(ChatReply):
    last_event = b""

    def __init__(self, engine: Engine, fields: Object, api: type[Translator]) -> None:
        try:
            chat = api.as_chat(fields)
        except BAD_SHAPE as error:
            problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            raise ApiError(f"The request is malformed: {problem}.") from error
        body = bodies.convert(chat, bodies.Chat)
        if body.n != 1:
            raise ApiError("This API gives one reply. Remove n.", "n")
        super().__init__(engine, body)
        self.translator = api(engine.config.name)

    def whole(self) -> Object:
        for place, update in enumerate(self.updates[self.sequences[0]]):
            self._events(update, first=place == 0)
        return self.translator.whole()

    def chunks(self, update: Update) -> list[Object]:
        return self._events(update, first=len(self.updates[update.sequence]) == 1)

    def _events(self, update: Update, first: bool) -> list[Object]:
        sequence, translator = update.sequence, self.translator
        totals = Totals(
            sequence.prompt_len, sequence.cached_tokens, update.completion_tokens, update.reasoning_tokens
        )
        events = translator.begin(totals) if first else []
        logprobs = self.spelling.chat(update.scores)["content"] if self.body.logprobs else []
        events += translator.feed(update.events, logprobs)
        if update.finish_reason:
            stop = sequence.stop_reason if isinstance(sequence.stop_reason, str) else None
            events += translator.end(update.finish_reason, stop, totals)
        return events

    def encode(self, event: Object) -> bytes:
        return f"event: {event['type']}\n".encode() + encode_event(event)

    def failure(self, chat_error: Object) -> Object:
        return self.translator.fail(chat_error)
