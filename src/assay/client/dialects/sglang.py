"""SGLang. Written from its source; it has not been run against this adapter."""

from typing import Any, ClassVar

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.metrics import samples, total
from assay.client.wire import count
from assay.records import Request, Speculation

_THRESHOLDS = ("speculative_accept_threshold_single", "speculative_accept_threshold_acc")


class Sglang(Dialect):
    name = "sglang"
    owners = ("sglang",)
    signature = ("/server_info", "speculative_algorithm")
    about_paths = ("/server_info", "/model_info")
    answers_any_model = True
    neutral_sampling: ClassVar[Fields] = {"min_p": 0.0, "repetition_penalty": 1.0}
    top_k_off = -1
    acceptance_fields: ClassVar[Fields] = {"return_spec_tokens_details": True}

    def evidence_fields(self, *, chat: bool, stream: bool) -> Fields:
        return {} if chat and stream else {"return_token_ids": True}  # Refused on a streamed chat.

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/server_info", "version"))

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        # It refuses less than the model's window: the KV pool may be smaller, and EAGLE reserves its drafts.
        limits = super().context_tokens(entry, says), count(says.get("/server_info"), "max_req_input_len")
        return min(filter(None, limits), default=None)

    def kv_capacity_tokens(self, says: Fields, metrics: Any) -> int | None:
        name = "max_total_num_tokens"
        return count(says.get("/server_info"), name) or int(total(samples(metrics, name), name) or 0) or None

    def speculation(self, says: Fields) -> Speculation:
        flags = says.get("/server_info")
        if not isinstance(flags, dict) or "speculative_algorithm" not in flags:
            return Speculation()
        method = text(flags["speculative_algorithm"])
        if method is None:
            return Speculation(enabled=False)
        verified = count(flags, "speculative_num_draft_tokens")  # Counts the bonus token too.
        lenient = [
            name for name in _THRESHOLDS if isinstance(flags.get(name), int | float) and flags[name] < 1
        ]
        return Speculation(
            enabled=True,
            method=method,
            draft_tokens=verified - 1 if verified else None,
            lossy=tuple(f"{name}={flags[name]}" for name in lenient),
        )

    def tokenize(self, model: str, prompt: str) -> Request | None:
        return Request("/tokenize", {"model": model, "prompt": prompt, "add_special_tokens": False})
