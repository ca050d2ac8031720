"""The LiteLLM proxy. It lists every model as OpenAI's, and says little of the server behind it."""

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.records import Request

_READINESS = "/health/readiness"


class LiteLlm(Dialect):
    name = "litellm"
    signature = (_READINESS, "db")
    about_paths = (_READINESS, f"{_READINESS}/details")  # Newer releases keep their version in the second.

    def version(self, says: Fields) -> str | None:
        versions = (text(dig(says, path, "litellm_version")) for path in self.about_paths)
        return next(filter(None, versions), None)

    def read_counters(self) -> Request | None:
        return None  # Its own page counts no drafts and no cache hits.
