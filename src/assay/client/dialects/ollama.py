"""Ollama, through its OpenAI routes."""

from typing import Any

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.protocols.wire import count
from assay.records import Request

_LOADED_MODELS = "/api/ps"


def _loaded(entry: Fields, says: Fields) -> Fields | None:
    """A name without a tag means the tag `latest`."""
    names = (entry["id"], f"{entry['id']}:latest")
    models = dig(says, _LOADED_MODELS, "models")
    if not isinstance(models, list):
        return None
    return next((one for one in models if dig(one, "name") in names or dig(one, "model") in names), None)


class Ollama(Dialect):
    name = "ollama"
    signature = (_LOADED_MODELS, "models")
    about_paths = ("/api/version", _LOADED_MODELS)
    lacks_extensions = ("min_tokens", "ignore_eos")
    default_penalty_advice = (
        "Ollama applies one by default: put `PARAMETER repeat_penalty 1.0` in the Modelfile to end it."
    )

    def default_model(self, entries: list[Fields], says: Fields) -> Fields | None:
        return super().default_model([entry for entry in entries if _loaded(entry, says)] or entries, says)

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/api/version", "version"))

    def configuration(self, says: Fields) -> Fields:
        entry = says.get("/v1/models")
        return {"details": dig(_loaded(entry, says), "details")} if entry else {}

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        # The window in force, which is often far below the trained one.
        return count(_loaded(entry, says), "context_length")

    def ask_about_images(self, model: str, says: Fields) -> Request | None:
        return Request("/api/show", {"model": model})

    def takes_images(self, entry: Fields, says: Fields, answer: Any) -> bool:
        capabilities = dig(answer, "capabilities")
        return isinstance(capabilities, list) and "vision" in capabilities

    def load(self, entry: Fields, says: Fields) -> Request | None:
        if _loaded(entry, says):
            return None
        body = {"model": entry["id"], "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        return Request("/v1/chat/completions", body)

    def read_counters(self) -> Request | None:
        return None
