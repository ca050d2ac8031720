"""Token ids in and out: sampling ids from a server, and asking one what it thinks of given ids.

Text is never tokenised again in place of ids: a sampler may spell a word as the tokenizer would not.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from assay.client.dialects.base import Fields, dig
from assay.client.protocols.wire import count
from assay.client.requests import Requests
from assay.records import Kind, Reply, Request

LISTED = 20  # the most logprobs that vLLM returns unless told otherwise
_NO_PENALTIES: Fields = {"presence_penalty": 0.0, "frequency_penalty": 0.0, "min_p": 0.0}
# Any of these in --extra-body would change the distribution that the tokens are held to.
_REMOVED = ("logit_bias", "stop", "ignore_eos", "min_tokens", "n", "response_format", "logprobs")


class Position(Struct, frozen=True):
    """A model's untempered opinion of what comes next."""

    listed: list[tuple[int, float]]  # (id, logprob), best first
    logprob: float | None  # of the token that really came
    spellings: dict[int, str]


def token_ids(value: Any) -> list[int] | None:
    valid = isinstance(value, list) and value and all(type(i) is int and 0 <= i < 2**31 for i in value)
    return value if valid else None


def _position(entries: Iterable[tuple[Any, Any, Any]], token: int) -> Position | None:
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
    rivals = [item for item in logprobs.items() if len(logprobs) <= LISTED or item[0] != token]
    listed = sorted(rivals, key=lambda item: (-item[1], item[0]))[:LISTED]
    return Position(listed, logprobs.get(token), spellings) if listed else None


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _items(value: Any) -> list[tuple[Any, Any]]:
    return list(value.items()) if isinstance(value, dict) else []


class Scoring:
    """vLLM's way, which is also tried on any server that Assay does not know."""

    one_request_a_token: ClassVar[bool] = False

    def tokenize(self, server: Requests, text: str) -> Request:
        """With whatever special tokens the model expects at the start."""
        if server.dialect.tokenize("", text) is None:
            return replace(self.sample(server, text, 1, 0), kind=Kind.CONTROL)
        return Request(
            "/tokenize", {"model": server.server.model, "prompt": text, "add_special_tokens": True}
        )

    def tokenized(self, reply: Reply) -> list[int] | None:
        return token_ids(reply.prompt_token_ids or dig(reply.body, "tokens"))

    def sample(
        self, server: Requests, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        """`given` may hold temperature, top_k, top_p, tags, and `scored` for the decoder's own logprobs."""
        neutral = _NO_PENALTIES | {"repetition_penalty": 1.0}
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

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        """The logprobs that came with a `scored` sample."""
        rows = (((key, logprob, None) for key, logprob in entry.top) for entry in reply.logprobs or ())
        return [_position(row, token) for row, token in zip(rows, tokens, strict=False)]

    def score(self, model: str, text: list[int], start: int, *, cold: bool = False) -> list[Request]:
        """Scores `text[start:]`. At temperature 1 with no filter, raw and processed logprobs are the same."""
        body = {"model": model, "prompt": text, "max_tokens": 1, "prompt_logprobs": LISTED}
        return [Request("/v1/completions", body | {"temperature": 1.0, "top_p": 1.0, "top_k": -1})]

    def is_unspellable(self, reply: Reply) -> bool:
        """Whether the server threw a sample away because its bytes were not UTF-8."""
        return False

    def scored(self, replies: list[Reply], text: list[int], start: int) -> list[Position | None]:
        rows = _each(dig(replies[0].body, "choices", 0, "prompt_logprobs"))
        if len(rows) != len(text):
            return [None]
        return [
            _position(((key, dig(v, "logprob"), dig(v, "decoded_token")) for key, v in _items(row)), token)
            for row, token in zip(rows[start:], text[start:], strict=True)
        ]


class SglangScoring(Scoring):
    """Only the native route names logprobs by id. Written from SGLang's source; never run against it."""

    def sample(
        self, server: Requests, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        scored = given.pop("scored", False)
        plain = super().sample(server, prompt, max_tokens, seed, **given)
        if not scored or isinstance(prompt, str):
            return plain
        names = ("temperature", "top_p", "top_k", "repetition_penalty", *_NO_PENALTIES)
        sampling = {name: value for name, value in (plain.body or {}).items() if name in names}
        sampling |= {"max_new_tokens": max_tokens, "sampling_seed": seed}
        # The server ignores `prompt`. It is where a stored sample's prompt is looked for.
        body: Fields = {"prompt": prompt, "input_ids": prompt, "sampling_params": sampling}
        body |= {"return_logprob": True, "top_logprobs_num": LISTED}
        return Request("/generate", body, tags=plain.tags)

    def sampled(self, reply: Reply) -> list[int] | None:
        if reply.request.path != "/generate":
            return super().sampled(reply)
        about = dig(reply.body, "meta_info")
        finished = reply.ok and dig(about, "finish_reason", "type") in ("stop", "length")
        tokens = token_ids([dig(entry, 1) for entry in _each(dig(about, "output_token_logprobs"))])
        return tokens if finished and tokens and count(about, "completion_tokens") == len(tokens) else None

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        """They are tempered, so only a sample at temperature 1 shows the model's own opinion."""
        rows = _each(dig(reply.body, "meta_info", "output_top_logprobs"))
        if len(rows) != len(tokens) or dig(reply.request.body, "sampling_params", "temperature") != 1:
            return []
        return [self._read(_each(row), token) for row, token in zip(rows, tokens, strict=True)]

    def score(self, model: str, text: list[int], start: int, *, cold: bool = False) -> list[Request]:
        wanted = {"logprob_start_len": 0, "top_logprobs_num": LISTED, "return_text_in_logprobs": True}
        sampling = {"max_new_tokens": 1, "temperature": 1.0}
        body = {"input_ids": text, "sampling_params": sampling, "return_logprob": True}
        return [Request("/generate", body | wanted)]

    def scored(self, replies: list[Reply], text: list[int], start: int) -> list[Position | None]:
        names = ("input_top_logprobs", "input_token_logprobs")
        rows, own = (_each(dig(replies[0].body, "meta_info", name)) for name in names)
        if not len(rows) == len(own) == len(text):
            return [None]
        return [self._read([*_each(rows[at]), own[at]], text[at]) for at in range(start, len(text))]

    @staticmethod
    def _read(entries: list[Any], token: int) -> Position | None:
        return _position(((dig(e, 1), dig(e, 0), dig(e, 2)) for e in entries), token)


class LlamaCppScoring(Scoring):
    """Only the native route returns ids, and it scores no prompt. So each position takes a request."""

    one_request_a_token = True

    def tokenize(self, server: Requests, text: str) -> Request:
        return Request("/tokenize", {"model": server.server.model, "content": text, "add_special": True})

    def sample(
        self, server: Requests, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        tags = given.pop("tags", {})
        body: Fields = {"model": server.server.model, "prompt": prompt, "n_predict": max_tokens, "seed": seed}
        body |= {"return_tokens": True, "n_probs": LISTED * given.pop("scored", False)}
        body |= {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "dynatemp_range": 0.0, "mirostat": 0}
        body |= {"ignore_eos": False, "logit_bias": []} | _NO_PENALTIES | server.dialect.neutral_sampling
        return Request("/completion", body | given, tags=tags)

    def sampled(self, reply: Reply) -> list[int] | None:
        tokens = token_ids(dig(reply.body, "tokens")) if reply.ok else None
        return tokens if tokens and count(reply.body, "tokens_predicted") == len(tokens) else None

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        rows = _each(dig(reply.body, "completion_probabilities"))
        # A token that ends inside a character gets no entry, and the rest no longer line up.
        return list(map(self._read, rows, tokens)) if len(rows) == len(tokens) else []

    def score(self, model: str, text: list[int], start: int, *, cold: bool = False) -> list[Request]:
        body = {"model": model, "n_predict": 1, "n_probs": LISTED, "post_sampling_probs": False}
        body |= {"temperature": 0, "cache_prompt": not cold, "response_fields": ["completion_probabilities"]}
        # A token that is part of a character gets no logprobs, or an error, so force one that is whole.
        body |= {"logit_bias": [[text[0], 1000]]}
        return [Request("/completion", body | {"prompt": text[:at]}) for at in range(start, len(text))]

    def is_unspellable(self, reply: Reply) -> bool:
        return reply.http_status == 500 and "Failed to parse input" in (reply.failure or "")

    def scored(self, replies: list[Reply], text: list[int], start: int) -> list[Position | None]:
        rows = (dig(reply.body, "completion_probabilities", 0) for reply in replies)
        return list(map(self._read, rows, text[start:]))

    @staticmethod
    def _read(row: Any, token: int) -> Position | None:
        entries = _each(dig(row, "top_logprobs"))
        forced = [row] if entries and dig(row, "id") == token else []
        return _position(
            ((dig(e, "id"), dig(e, "logprob"), dig(e, "token")) for e in entries + forced), token
        )


def scoring_for(dialect: str) -> Scoring:
    return {"llama.cpp": LlamaCppScoring, "sglang": SglangScoring}.get(dialect, Scoring)()
