"""Token ids in and out: sampling ids from a server, and asking one what it thinks of given ids.

Text is never tokenised again in place of ids: a sampler may spell a word as the tokenizer would not.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

from msgspec import Struct
from msgspec.structs import replace

from assay.client.protocols.wire import dig
from assay.records import Kind, Reply, Request, Server

Fields = dict[str, Any]
LISTED = 20  # the most logprobs that vLLM returns unless told otherwise
NO_PENALTIES: Fields = {"presence_penalty": 0.0, "frequency_penalty": 0.0, "min_p": 0.0}
# Any of these in --extra-body would change the distribution that the tokens are held to.
_REMOVED = ("logit_bias", "stop", "ignore_eos", "min_tokens", "n", "response_format", "logprobs")
# Outside these it is a placeholder, such as -9999, or a logit.
_LOWEST_LOGPROB, _HIGHEST_LOGPROB = -1e4, 1e-3


class Position(Struct, frozen=True):
    """A model's untempered opinion of what comes next."""

    listed: list[tuple[int, float]]  # (id, logprob), best first
    logprob: float | None  # of the token that really came
    spellings: dict[int, str]


class Rescored(Struct, frozen=True):
    """What a server thinks of given tokens."""

    positions: list[Position] | None = None  # one for each token, or else None
    failure: str | None = None  # of the request that it refused, if it refused one
    pending: bool = False  # a request is still to be sent, as when a budget ran out


class _Tokenizing(Protocol):
    def tokenize(self, model: str, prompt: str) -> Request | None: ...


class Sender(Protocol):
    """What scoring needs of `Requests`, which is built on the dialects and so cannot be imported here."""

    server: Server

    @property
    def dialect(self) -> _Tokenizing: ...
    def accepts(self, field: str) -> bool: ...
    def complete(self, prompt: str | list[int], *, kind: Kind = ..., **given: Any) -> Request: ...


def token_ids(value: Any) -> list[int] | None:
    valid = isinstance(value, list) and value and all(type(i) is int and 0 <= i < 2**31 for i in value)
    return value if valid else None


def position_of(entries: Iterable[tuple[Any, Any, Any]], token: int) -> Position | None:
    """From (id, logprob, spelling). Not even a tie's order in `listed` may give away which token came."""
    logprobs, spellings = {}, {}
    for key, logprob, spelling in entries:
        name = str(key).removeprefix("token_id:")
        if not name.isdecimal() or len(name) > 10:
            return None
        if isinstance(logprob, int | float) and math.isfinite(logprob):
            logprobs[int(name)] = float(logprob)
        if isinstance(spelling, str):
            spellings[int(name)] = spelling
    others = [item for item in logprobs.items() if len(logprobs) <= LISTED or item[0] != token]
    listed = sorted(others, key=lambda item: (-item[1], item[0]))[:LISTED]
    return Position(listed, logprobs.get(token), spellings) if listed else None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _items(value: Any) -> list[tuple[Any, Any]]:
    return list(value.items()) if isinstance(value, dict) else []


class Scoring:
    """vLLM's way, which is also tried on any server that Assay does not know."""

    one_request_a_token: ClassVar[bool] = False

    def tokenize(self, server: Sender, text: str) -> Request:
        """With whatever special tokens the model expects at the start."""
        if server.dialect.tokenize("", text) is None:
            return replace(self.sample(server, text, 1, 0), kind=Kind.CONTROL)
        return Request(
            "/tokenize", {"model": server.server.model, "prompt": text, "add_special_tokens": True}
        )

    def tokenized(self, reply: Reply) -> list[int] | None:
        return token_ids(reply.prompt_token_ids or dig(reply.body, "tokens"))

    def sample(
        self, server: Sender, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        """`given` may hold temperature, top_k, top_p, tags, and `scored` for the decoder's own logprobs."""
        neutral = NO_PENALTIES | {"repetition_penalty": 1.0}
        fields: Fields = dict.fromkeys(_REMOVED) | {"return_token_ids": True}
        fields |= {name: value for name, value in neutral.items() if server.accepts(name)}
        if given.pop("scored", False):
            fields |= {"logprobs": LISTED, "return_tokens_as_token_ids": True}
        fields |= {"temperature": 1.0, "top_p": 1.0} | given | {"top_k": given.get("top_k") or -1}
        fields["tags"] = {"may_repeat": True} | given.get("tags", {})
        return server.complete(
            prompt, kind=Kind.TRIAL, max_tokens=max_tokens, stream=False, seed=seed, **fields
        )

    def sampled(self, reply: Reply) -> list[int] | None:
        """None unless every token is there: leaving out even the last would bias the rest."""
        tokens = token_ids(reply.token_ids) if reply.ok else None
        return tokens if tokens and reply.usage.completion_tokens in (None, len(tokens)) else None

    def prompt_ids(self, reply: Reply) -> list[int] | None:
        """Those that `sample` was given. None if it was given text."""
        return token_ids(dig(reply.request.body, "prompt"))

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        """The logprobs that came with a `scored` sample."""
        rows = (((key, logprob, None) for key, logprob in entry.top) for entry in reply.logprobs or ())
        return [position_of(row, token) for row, token in zip(rows, tokens, strict=False)]

    def parts(self, tokens: int) -> int:
        """How many requests `score` gives for so many tokens."""
        return tokens if self.one_request_a_token else 1

    def score(
        self, model: str, text: list[int], start: int, *, cold: bool = False, listed: int = LISTED
    ) -> list[Request]:
        """Scores `text[start:]`. At temperature 1 with no filter, raw and processed logprobs are the same."""
        body = {"model": model, "prompt": text, "max_tokens": 1, "prompt_logprobs": listed}
        return [Request("/v1/completions", body | {"temperature": 1.0, "top_p": 1.0, "top_k": -1})]

    def is_unspellable(self, reply: Reply) -> bool:
        """Whether the server threw a sample away because its bytes were not UTF-8."""
        return False

    def scored(self, replies: list[Reply], text: list[int], start: int) -> list[Position | None]:
        rows = as_list(dig(replies[0].body, "choices", 0, "prompt_logprobs"))
        if len(rows) != len(text):
            return [None]
        return [
            position_of(((key, dig(v, "logprob"), dig(v, "decoded_token")) for key, v in _items(row)), token)
            for row, token in zip(rows[start:], text[start:], strict=True)
        ]

    def echo(self, model: str, prompt: str | list[int]) -> Request:
        """Asks only for each prompt token's own logprob, which is far less to send than `score` asks for."""
        body = {"model": model, "prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 1}
        return Request("/v1/completions", body | {"temperature": 1.0, "top_p": 1.0})

    def echoed(self, reply: Reply) -> list[float] | None:
        """Of every prompt token but the first. None if any is missing, as when `echo` is ignored."""
        prompt = reply.ask.prompt
        length = len(prompt) if isinstance(prompt, list) else reply.usage.prompt_tokens or 0
        given = [entry.logprob for entry in (reply.logprobs or ())[1:length] if entry.logprob is not None]
        valid = [value for value in given if _LOWEST_LOGPROB < value <= _HIGHEST_LOGPROB]
        return valid if valid and len(valid) == length - 1 else None
