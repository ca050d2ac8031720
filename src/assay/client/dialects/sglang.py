"""SGLang. Its speculation is read as its source describes it; the rest has been run."""

from collections.abc import Iterator
from typing import Any, ClassVar

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.dialects.scoring import (
    LISTED,
    NO_PENALTIES,
    Position,
    Scoring,
    Sender,
    as_list,
    position_of,
    token_ids,
)
from assay.client.metrics import samples, total
from assay.client.protocols.wire import count
from assay.records import Reply, Request, Server, Speculation

_THRESHOLDS = ("speculative_accept_threshold_single", "speculative_accept_threshold_acc")
# The launch command repeats the flags beside it, and the others are reported as figures.
_NOT_SETTINGS = ("launch_command", "internal_states", "status", "version", "max_total_num_tokens")
_SIMULATED = "SGLANG_SIMULATE_ACC_LEN"


def _lenient(scheduler: Any, flags: Fields) -> Iterator[str]:
    for name in _THRESHOLDS:
        live = dig(scheduler, name)
        value = flags.get(name) if live is None else live
        if isinstance(value, int | float) and value < 1:
            yield f"{name}={value}"


def _simulated(scheduler: Any) -> str | None:
    """The environment shows only under SGLANG_EXPOSE_OWN_ENV_VARS."""
    try:
        length = float(dig(scheduler, "env_vars", _SIMULATED))
    except (TypeError, ValueError, OverflowError):
        return None
    return f"{_SIMULATED}={length:g}" if length > 0 else None


class SglangScoring(Scoring):
    """Only the native route names logprobs by id."""

    def sample(
        self, server: Sender, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        scored = given.pop("scored", False)
        plain = super().sample(server, prompt, max_tokens, seed, **given)
        if not scored or isinstance(prompt, str):
            return plain
        names = ("temperature", "top_p", "top_k", "repetition_penalty", "ignore_eos", *NO_PENALTIES)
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
        tokens = token_ids([dig(entry, 1) for entry in as_list(dig(about, "output_token_logprobs"))])
        return tokens if finished and tokens and count(about, "completion_tokens") == len(tokens) else None

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        """They are tempered, so only a sample at temperature 1 shows the model's own opinion."""
        rows = as_list(dig(reply.body, "meta_info", "output_top_logprobs"))
        if len(rows) != len(tokens) or dig(reply.request.body, "sampling_params", "temperature") != 1:
            return []
        return [self._read(as_list(row), token) for row, token in zip(rows, tokens, strict=True)]

    def score(
        self, model: str, text: list[int], start: int, *, cold: bool = False, listed: int = LISTED
    ) -> list[Request]:
        wanted = {"logprob_start_len": 0, "top_logprobs_num": listed, "return_text_in_logprobs": True}
        sampling = {"max_new_tokens": 1, "temperature": 1.0}
        body = {"input_ids": text, "sampling_params": sampling, "return_logprob": True}
        return [Request("/generate", body | wanted)]

    def scored(self, replies: list[Reply], text: list[int], start: int) -> list[Position | None]:
        names = ("input_top_logprobs", "input_token_logprobs")
        rows, own = (as_list(dig(replies[0].body, "meta_info", name)) for name in names)
        if not len(rows) == len(own) == len(text):
            return [None]
        return [self._read([*as_list(rows[at]), own[at]], text[at]) for at in range(start, len(text))]

    @staticmethod
    def _read(entries: list[Any], token: int) -> Position | None:
        return position_of(((dig(e, 1), dig(e, 0), dig(e, 2)) for e in entries), token)


class Sglang(Dialect):
    name = "sglang"
    owners = ("sglang",)
    signature = ("/server_info", "speculative_algorithm")
    about_paths = ("/server_info", "/model_info")
    answers_any_model = True
    scoring = SglangScoring()
    neutral_sampling: ClassVar[Fields] = {"min_p": 0.0, "repetition_penalty": 1.0}
    top_k_off = -1
    acceptance_fields: ClassVar[Fields] = {"return_spec_tokens_details": True}
    cache_reset_advice = "SGLang resets its cache only while it serves no request."

    def evidence_fields(self, *, chat: bool, stream: bool) -> Fields:
        if chat and stream:  # It refuses the usual field here, and sends the ids in a closing chunk.
            return {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
        return {"return_token_ids": True}

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/server_info", "version"))

    def configuration(self, says: Fields) -> Fields:
        flags = says.get("/server_info")
        if not isinstance(flags, dict):
            return {}
        own = {name: value for name, value in flags.items() if name not in _NOT_SETTINGS}
        return own | {"environment": dig(flags, "internal_states", 0, "env_vars")}

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        # It refuses less than the model's window: the KV pool may be smaller, and EAGLE reserves its drafts.
        limits = super().context_tokens(entry, says), count(says.get("/server_info"), "max_req_input_len")
        return min(filter(None, limits), default=None)

    def adapter_fields(self, server: Server, adapter: str) -> Fields:
        # The bare name that it lists would be answered by the base model.
        return {"model": f"{server.model}:{adapter}" if adapter else server.model}

    def takes_images(self, entry: Fields, says: Fields, answer: Any) -> bool:
        return dig(says, "/model_info", "has_image_understanding") is True

    def slots(self, says: Fields) -> int | None:
        flags = says.get("/server_info")
        if (count(flags, "dp_size") or 1) > 1:
            return None  # The limit may be each replica's, or shared among them.
        return count(flags, "max_running_requests")

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        name = "max_total_num_tokens"
        return count(says.get("/server_info"), name) or int(total(samples(metrics, name), name) or 0) or None

    def reset_cache(self, model: str, says: Fields) -> list[Request]:
        return [Request("/flush_cache", {})]

    def cached_tokens(self, reply: Reply) -> int | None:
        native = count(dig(reply.body, "meta_info"), "cached_tokens")
        return super().cached_tokens(reply) if native is None else native

    def uncached_fields(self, salt: str) -> Fields:
        return {"cache_salt": salt}

    def speculation(self, says: Fields) -> Speculation:
        flags = says.get("/server_info")
        if not isinstance(flags, dict) or "speculative_algorithm" not in flags:
            return Speculation()
        method = text(flags["speculative_algorithm"])
        if method is None:
            return Speculation(enabled=False)
        verified = count(flags, "speculative_num_draft_tokens")  # Counts the bonus token too.
        # The top level holds the launch flags. Each scheduler reports what has been set since.
        states = flags.get("internal_states")
        schedulers = states if isinstance(states, list) else []
        return Speculation(
            enabled=True,
            method=method,
            draft_tokens=verified - 1 if verified else None,
            pinned=next(filter(None, map(_simulated, schedulers)), None),
            lossy=tuple(sorted({found for state in schedulers or [{}] for found in _lenient(state, flags)})),
        )

    def has_reasoning_parser(self, says: Fields) -> bool:
        return bool(dig(says, "/server_info", "reasoning_parser"))

    def draft_model(self, says: Fields) -> str | None:
        return text(dig(says, "/server_info", "speculative_draft_model_path"))

    def tokenize(self, model: str, prompt: str) -> Request | None:
        return Request("/tokenize", {"model": model, "prompt": prompt, "add_special_tokens": False})
