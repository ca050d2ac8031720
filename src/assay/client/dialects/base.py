"""Plain OpenAI. Each other dialect overrides what its server does differently."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from assay.client.dialects.counters import Counters
from assay.client.dialects.drafting import Drafting, of_reply, pooled
from assay.client.dialects.scoring import Scoring
from assay.client.protocols.wire import count
from assay.client.protocols.wire import dig as dig
from assay.client.protocols.wire import text as text
from assay.records import Api, Reply, Request, Server, Speculation

Fields = dict[str, Any]
# In /v1/models: vLLM and SGLang, OpenRouter, Dynamo, LiteLLM.
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_input_tokens")
_LOSSY_FLAG = re.compile(r"rejection[-_]sample[-_]method\W+fly\b|accept-threshold-\w+[ =]0?\.\d+")
_LOOKS_UP = re.compile(r"ngram|suffix|lookup", re.IGNORECASE)


class Dialect:
    name: ClassVar[str] = "openai"
    owners: ClassVar[tuple[str, ...]] = ()  # values of `owned_by` in /v1/models
    signature: ClassVar[tuple[str, str] | None] = None  # a route, and a key that only this server has there
    about_paths: ClassVar[tuple[str, ...]] = ()  # where it describes itself
    answers_any_model: ClassVar[bool] = False
    neutral_sampling: ClassVar[Fields] = {}  # switches off what the server would apply unasked
    top_k_off: ClassVar[int | None] = None  # None leaves the field out
    chunk_counts: ClassVar[Fields] = {}  # asks for a running token count on each chunk
    continuous_usage: ClassVar[bool] = True
    acceptance_fields: ClassVar[Fields] = {}
    effort_via_template: ClassVar[bool] = False  # the top-level field alone may not reach the template
    also_reads: ClassVar[dict[Api, tuple[str, ...]]] = {}  # fields of its chats, on APIs that lack them
    thinking_budget_field: ClassVar[str | None] = None
    repetition_penalty_field: ClassVar[str] = "repetition_penalty"
    default_penalty_advice: ClassVar[str] = ""  # where a penalty applies unasked and no request can stop it
    lacks_extensions: ClassVar[tuple[str, ...]] = ()  # other servers' fields, which it is known not to read
    omits_counts_without_drafts: ClassVar[bool] = False  # so a reply with no draft counts drafted nothing
    scoring: ClassVar[Scoring] = Scoring()  # how it samples token ids, and scores given ones
    cache_reset_advice: ClassVar[str] = "No route that resets its cache is known, so restart the server."

    def recognises(self, entry: Fields) -> bool:
        """By the first entry of /v1/models."""
        return entry.get("owned_by") in self.owners

    def default_model(self, entries: list[Fields], says: Fields) -> Fields | None:
        """The entry to audit when the user names none. None if nothing marks one out."""
        bases = [entry for entry in entries if not entry.get("parent")] or entries
        loaded = [entry for entry in bases if dig(entry, "status", "value") == "loaded"] or bases
        return loaded[0] if len({text(entry.get("root")) or entry["id"] for entry in loaded}) == 1 else None

    def most_output_tokens(self, entry: Fields) -> int | None:
        """As LiteLLM and OpenRouter state it."""
        stated = count(entry, "max_output_tokens") or count(
            entry.get("top_provider"), "max_completion_tokens"
        )
        return stated if stated and stated > 0 else None

    def adapters(self, model: str, entries: list[Fields], says: Fields) -> tuple[str, ...]:
        """The names of the LoRA adapters that a request can add to `model`. `entries` are of /v1/models."""
        return tuple(entry["id"] for entry in entries if entry.get("parent") == model != entry["id"])

    def adapter_fields(self, server: Server, adapter: str) -> Fields:
        """Selects one of `adapters`, or with BASE_MODEL none of them."""
        return {"model": adapter or server.model}

    def ask_about_images(self, model: str, says: Fields) -> Request | None:
        """For `takes_images`, where `says` does not tell. It must generate nothing."""
        return None

    def takes_images(self, entry: Fields, says: Fields, answer: Any) -> bool:
        """False where it does not say. `answer` is what `ask_about_images` got, if that was served."""
        kinds = dig(entry, "architecture", "input_modalities")  # as OpenRouter states it
        return isinstance(kinds, list) and "image" in kinds

    def evidence_fields(self, *, chat: bool, stream: bool) -> Fields:
        """Asks for the token ids and the rendered prompt."""
        return {}

    def documents(self, extension: str) -> bool:
        """Whether it is known to have `top_k`, `min_p` or its `repetition_penalty_field`."""
        return self.top_k_off is not None if extension == "top_k" else extension in self.neutral_sampling

    def version(self, says: Fields) -> str | None:
        return None

    def configuration(self, says: Fields) -> Fields:
        """The settings that it shows, nested in any way, without what changes as it serves."""
        return {}

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        stated = (count(entry, name) for name in _WINDOW_FIELDS)
        return next((tokens for tokens in stated if tokens and tokens > 0), None)

    def load(self, entry: Fields, says: Fields) -> Request | None:
        """Makes the server load the model, where it describes only a loaded one and this one is not."""
        return None

    def slots(self, says: Fields) -> int | None:
        """The most requests that it runs at once."""
        return None

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        return None

    def reset_cache(self, model: str, says: Fields) -> list[Request]:
        """The requests that empty its prefix cache, for every client. None are given where it cannot."""
        return []

    def cache_was_reset(self, reply: Reply) -> bool:
        return reply.ok

    def uncached_fields(self, salt: str) -> Fields:
        """Keeps one request from reading the prefix cache. No other request may have had `salt`."""
        return {}

    def speculation(self, says: Fields) -> Speculation:
        return Speculation()

    def lossy_flags(self, command: Sequence[str]) -> list[str]:
        """Those of a launch command that make it accept drafts lossily: vLLM's and SGLang's are known."""
        return _LOSSY_FLAG.findall(" ".join(command))

    def looks_up_drafts(self, speculation: Speculation) -> bool:
        """Whether its drafts are copies of text that it has seen."""
        return bool(_LOOKS_UP.search(speculation.method or ""))

    def always_drafts(self, speculation: Speculation) -> bool:
        return speculation.method is not None and not self.looks_up_drafts(speculation)

    def drafting(self, reply: Reply) -> Drafting | None:
        """None if the reply says nothing of it. Every known shape is read, since gateways pass them on."""
        return of_reply(reply)

    def drafted_tokens(self, replies: Iterable[Reply], before: Counters, after: Counters) -> int | None:
        """For these replies, by their own counts or else by the counters. None if neither says."""
        counts = pooled(list(filter(None, map(self.drafting, replies)))) or after.drafting_since(before)
        if counts is None:
            return 0 if self.omits_counts_without_drafts else None
        return counts.steps if counts.drafted is None else counts.drafted

    def cached_tokens(self, reply: Reply) -> int | None:
        counted = reply.usage.cached_tokens
        return count(dig(reply.body, "timings"), "cache_n") if counted is None else counted

    def read_counters(self) -> Request | None:
        return Request("/metrics")

    def counters(self, reply: Reply) -> Counters:
        return Counters(reply.body if reply.ok and isinstance(reply.body, str) else None)

    def draft_model(self, says: Fields) -> str | None:
        """The name or path of the model that drafts."""
        return None

    def tokenize(self, model: str, prompt: str) -> Request | None:
        """Without special tokens added. The reply has the ids under `tokens`."""
        return None

    def tokenized(self, reply: Reply) -> list[int] | None:
        tokens = dig(reply.body, "tokens")
        return tokens if isinstance(tokens, list) and all(type(token) is int for token in tokens) else None

    def detokenize(self, model: str, tokens: list[int]) -> Request | None:
        """With special tokens spelt out. It is asked only of a server that has returned token ids."""
        return Request("/detokenize", {"model": model, "tokens": tokens, "skip_special_tokens": False})

    def detokenized(self, reply: Reply) -> str | None:
        return text(dig(reply.body, "prompt")) or text(dig(reply.body, "text"))

    def chat_template(self, says: Fields) -> str | None:
        return None

    def has_reasoning_parser(self, says: Fields) -> bool:
        """Whether its configuration names one."""
        return False

    def bos_token(self, says: Fields) -> str | None:
        return None

    def render(self, chat_body: Fields) -> Request | None:
        """Asks for a chat's rendered prompt, where generation replies do not carry it."""
        return None

    def render_or_tokenize(self, chat_body: Fields) -> Request | None:
        """Asks for a chat's prompt, as text or as ids, by a route that generates nothing."""
        if self.render(chat_body) is None and self.tokenize("", ""):
            return Request("/tokenize", chat_body)
        return self.render(chat_body)

    def rendered(self, reply: Reply) -> str | None:
        return text(dig(reply.body, "prompt"))
