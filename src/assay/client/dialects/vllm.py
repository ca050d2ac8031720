"""vLLM, and Assay's own engine, which speaks its dialect."""

import re
from typing import Any, ClassVar

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.metrics import samples
from assay.client.protocols.wire import count
from assay.records import Api, Reply, Request, Speculation

_SERVER_INFO = "/server_info?config_format=json"
_BLANK_PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAADgAAAA4AQAAAACA/QazAAAADklEQVR42mNgGAVDGQAAAcAAAb8Xq8EAAAAASUVORK5CYII="
)
# Outside development mode, this release refuses a picture quietly. An older one may log a traceback,
# which an audit of its log would report.
_REFUSES_QUIETLY_SINCE = (0, 36)


class Vllm(Dialect):
    name = "vllm"
    owners: ClassVar[tuple[str, ...]] = ("vllm",)
    about_paths = ("/version", _SERVER_INFO)
    # A model's generation_config.json would otherwise supply these.
    neutral_sampling: ClassVar[Fields] = {"min_p": 0.0, "repetition_penalty": 1.0}
    top_k_off = -1
    thinking_budget_field = "thinking_token_budget"
    cache_reset_advice = "vLLM resets its cache only when started with VLLM_SERVER_DEV_MODE=1, and idle."

    def evidence_fields(self, *, chat: bool, stream: bool) -> Fields:
        return {"return_token_ids": True} | ({"return_prompt_text": True} if chat else {})

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/version", "version"))

    def configuration(self, says: Fields) -> Fields:
        return {name: dig(says, _SERVER_INFO, name) for name in ("vllm_config", "vllm_env")}

    def ask_about_images(self, model: str, says: Fields) -> Request | None:
        release = tuple(map(int, re.findall(r"\d{1,9}", self.version(says) or "")[:2]))
        is_multimodal = dig(says, _SERVER_INFO, "vllm_config", "model_config", "multimodal_config")
        refuses_quietly = release >= _REFUSES_QUIETLY_SINCE and _SERVER_INFO not in says
        if not (is_multimodal or refuses_quietly):
            return None
        picture = {"type": "image_url", "image_url": {"url": _BLANK_PICTURE}}
        return Request("/tokenize", {"model": model, "messages": [{"role": "user", "content": [picture]}]})

    def takes_images(self, entry: Fields, says: Fields, answer: Any) -> bool:
        return bool(dig(answer, "tokens"))

    def slots(self, says: Fields) -> int | None:
        config = dig(says, _SERVER_INFO, "vllm_config")
        each_replica = count(dig(config, "scheduler_config"), "max_num_seqs")
        replicas = count(dig(config, "parallel_config"), "data_parallel_size") or 1
        return each_replica * replicas if each_replica else None

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        capacity = 0
        for sample in samples(metrics, "cache_config_info"):
            size = {name: int(value) for name, value in sample.labels.items() if value.isdecimal()}
            blocks = size.get("num_gpu_blocks", 0) * size.get("block_size", 0)
            capacity += size.get("kv_cache_size_tokens") or blocks
        return capacity or None

    def reset_cache(self, model: str, says: Fields) -> list[Request]:
        return [Request("/reset_prefix_cache", {})]

    def cache_was_reset(self, reply: Reply) -> bool:
        # It answers 200 either way, and older versions send no body.
        return reply.ok and dig(reply.body, "success") is not False

    def uncached_fields(self, salt: str) -> Fields:
        return {"cache_salt": salt}

    def speculation(self, says: Fields) -> Speculation:
        config = dig(says, _SERVER_INFO, "vllm_config")
        if not isinstance(config, dict) or "speculative_config" not in config:
            return Speculation()  # The route exists only in development mode.
        drafting = config["speculative_config"]
        rule = dig(drafting, "rejection_sample_method")
        return Speculation(
            enabled=bool(drafting),
            method=text(dig(drafting, "method")),
            draft_tokens=count(drafting, "num_speculative_tokens"),
            pinned="rejection_sample_method=synthetic" if rule == "synthetic" else None,
            lossy=("rejection_sample_method=fly",) if rule == "fly" else (),
        )

    def has_reasoning_parser(self, says: Fields) -> bool:
        return bool(dig(says, _SERVER_INFO, "vllm_config", "structured_outputs_config", "reasoning_parser"))

    def draft_model(self, says: Fields) -> str | None:
        return text(dig(says, _SERVER_INFO, "vllm_config", "speculative_config", "model"))

    def tokenize(self, model: str, prompt: str) -> Request | None:
        return Request("/tokenize", {"model": model, "prompt": prompt, "add_special_tokens": False})


class Engine(Vllm):
    name = "assay"
    owners = ("assay",)
    also_reads: ClassVar[dict[Api, tuple[str, ...]]] = dict.fromkeys(
        (Api.RESPONSES, Api.MESSAGES),
        (*Vllm.neutral_sampling, "seed", "top_k", "ignore_eos", "cache_salt", "chat_template_kwargs"),
    )

    def ask_about_images(self, model: str, says: Fields) -> Request | None:
        return None
