"""llama.cpp's llama-server."""

from pathlib import PureWindowsPath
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
from assay.client.protocols.wire import count
from assay.records import Api, Reply, Request, Server, Speculation

_ADAPTERS = "/lora-adapters"


class LlamaCppScoring(Scoring):
    """Only the native route returns ids, and it scores no prompt. So each position takes a request."""

    one_request_a_token = True

    def tokenize(self, server: Sender, text: str) -> Request:
        return Request("/tokenize", {"model": server.server.model, "content": text, "add_special": True})

    def sample(
        self, server: Sender, prompt: str | list[int], max_tokens: int, seed: int, **given: Any
    ) -> Request:
        tags = given.pop("tags", {})
        body: Fields = {"model": server.server.model, "prompt": prompt, "n_predict": max_tokens, "seed": seed}
        body |= {"return_tokens": True, "n_probs": LISTED * given.pop("scored", False)}
        body |= {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "dynatemp_range": 0.0, "mirostat": 0}
        body |= {"ignore_eos": False, "logit_bias": []} | NO_PENALTIES | LlamaCpp.neutral_sampling
        return Request("/completion", body | given, tags=tags)

    def sampled(self, reply: Reply) -> list[int] | None:
        tokens = token_ids(dig(reply.body, "tokens")) if reply.ok else None
        return tokens if tokens and count(reply.body, "tokens_predicted") == len(tokens) else None

    def decoded(self, reply: Reply, tokens: list[int]) -> list[Position | None]:
        rows = as_list(dig(reply.body, "completion_probabilities"))
        # A token that ends inside a character gets no entry, and the rest no longer line up.
        return list(map(self._read, rows, tokens)) if len(rows) == len(tokens) else []

    def score(
        self, model: str, text: list[int], start: int, *, cold: bool = False, listed: int = LISTED
    ) -> list[Request]:
        body = {"model": model, "n_predict": 1, "n_probs": listed, "post_sampling_probs": False}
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
        entries = as_list(dig(row, "top_logprobs"))
        forced = [row] if entries and dig(row, "id") == token else []
        return position_of(
            ((dig(e, "id"), dig(e, "logprob"), dig(e, "token")) for e in entries + forced), token
        )


def _adapters_by_name(says: Fields) -> dict[str, Fields]:
    """It gives them no names, so each is called after its file, or by its path where two files are alike."""
    listed = [one for one in as_list(says.get(_ADAPTERS)) if text(dig(one, "path")) and "id" in one]
    stems = [PureWindowsPath(one["path"]).stem for one in listed]  # It takes both kinds of slash.
    names = stems if len(set(stems)) == len(stems) else [one["path"] for one in listed]
    return dict(zip(names, listed, strict=True))


class LlamaCpp(Dialect):
    name = "llama.cpp"
    owners = ("llamacpp",)
    signature = ("/props", "default_generation_settings")
    about_paths = ("/props", "/slots", _ADAPTERS)
    answers_any_model = True
    scoring = LlamaCppScoring()
    # The default chain tempers last, so top-p would see another distribution than on other servers.
    neutral_sampling: ClassVar[Fields] = {
        "min_p": 0.0,
        "repeat_penalty": 1.0,
        "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
    }
    top_k_off = 0
    chunk_counts: ClassVar[Fields] = {"timings_per_token": True}
    continuous_usage = False
    effort_via_template = True
    also_reads: ClassVar[dict[Api, tuple[str, ...]]] = {
        Api.RESPONSES: (
            *neutral_sampling,
            "seed",
            "top_k",
            "ignore_eos",
            "cache_prompt",
            "lora",
            "chat_template_kwargs",
        ),
        Api.MESSAGES: ("chat_template_kwargs",),
    }
    thinking_budget_field = "thinking_budget_tokens"
    omits_counts_without_drafts = True
    lacks_extensions = ("min_tokens",)
    repetition_penalty_field = "repeat_penalty"
    # Erasing the slots leaves the prompts that it has moved to its cache in host memory.
    cache_reset_advice = "Start llama-server with --slot-save-path DIR and --cache-ram 0."

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/props", "build_info"))

    def configuration(self, says: Fields) -> Fields:
        """It shows neither the type of its KV cache nor its kernels."""
        named = ("model_path", "chat_template", "bos_token", "eos_token")
        return {name: dig(says, "/props", name) for name in named} | {
            "weights_bytes": dig(says, "/v1/models", "meta", "size"),
            "defaults": dig(says, "/props", "default_generation_settings", "params"),
        }

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        per_slot = count(dig(says, "/props", "default_generation_settings"), "n_ctx")
        return per_slot or count(entry.get("meta"), "n_ctx")

    def adapters(self, model: str, entries: list[Fields], says: Fields) -> tuple[str, ...]:
        # An activated LoRA does nothing until a prompt holds its own phrase.
        listed = _adapters_by_name(says).items()
        return tuple(name for name, one in listed if not one.get("alora_invocation_tokens"))

    def adapter_fields(self, server: Server, adapter: str) -> Fields:
        # It applies every adapter to a request that lists none, so the base model needs their scales at 0.
        listed = _adapters_by_name(server.says).items()
        return {"lora": [{"id": one["id"], "scale": float(name == adapter)} for name, one in listed]}

    def takes_images(self, entry: Fields, says: Fields, answer: Any) -> bool:
        return dig(says, "/props", "modalities", "vision") is True

    def slots(self, says: Fields) -> int | None:
        return count(says.get("/props"), "total_slots")

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        # Several slots may share one buffer or own one each, and the server does not say which.
        return self.context_tokens({}, says) if self.slots(says) == 1 else None

    def reset_cache(self, model: str, says: Fields) -> list[Request]:
        slots = range(self.slots(says) or 0)
        return [Request(f"/slots/{slot}?action=erase", {"model": model}) for slot in slots]

    def uncached_fields(self, salt: str) -> Fields:
        return {"cache_prompt": False}

    def speculation(self, says: Fields) -> Speculation:
        enabled = dig(says, "/slots", 0, "speculative")
        if not isinstance(enabled, bool):
            return Speculation()
        # Only a slot that has served a request lists its methods.
        slots = range(len(says["/slots"]))
        listed = ",".join(text(dig(says, "/slots", i, "params", "speculative.types")) or "" for i in slots)
        methods = sorted(set(listed.split(",")) - {"", "none"})
        return Speculation(enabled=enabled, method=",".join(methods) or None)

    def always_drafts(self, speculation: Speculation) -> bool:
        # Its draft models draft only when they are sure.
        return super().always_drafts(speculation) and "draft-simple" not in (speculation.method or "")

    def tokenize(self, model: str, prompt: str) -> Request | None:
        # In router mode the model's name picks the server.
        return Request("/tokenize", {"model": model, "content": prompt, "add_special": False})

    def chat_template(self, says: Fields) -> str | None:
        return text(dig(says, "/props", "chat_template"))

    def bos_token(self, says: Fields) -> str | None:
        return text(dig(says, "/props", "bos_token"))

    def render(self, chat_body: Fields) -> Request | None:
        return Request("/apply-template", chat_body)
