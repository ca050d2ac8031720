"""mlx-lm's server. It has no mark of its own until it generates, so only --dialect selects it."""

from typing import ClassVar

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.records import Request

_CHAT = "/v1/chat/completions"


class MlxLm(Dialect):
    name = "mlx-lm"
    top_k_off = 0
    neutral_sampling: ClassVar[Fields] = {"min_p": 0.0}
    lacks_extensions = ("min_tokens", "ignore_eos")

    def default_model(self, entries: list[Fields], says: Fields) -> Fields | None:
        # It lists its whole model cache, and loads whichever is named. This name means the one it has.
        return {"id": "default_model"}

    def load(self, entry: Fields, says: Fields) -> Request | None:
        body = {"model": entry["id"], "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        return Request(_CHAT, body)

    def version(self, says: Fields) -> str | None:
        """A fingerprint goes on with the version of MLX, the platform and the device."""
        fingerprint = text(dig(says, _CHAT, "system_fingerprint"))
        return fingerprint.partition("-")[0] if fingerprint else None

    def read_counters(self) -> Request | None:
        return None
