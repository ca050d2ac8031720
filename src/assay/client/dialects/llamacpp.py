"""llama.cpp's llama-server."""

from typing import Any, ClassVar

from assay.client.dialects.base import Dialect, Fields, dig, text
from assay.client.protocols.wire import count
from assay.records import Request, Speculation


class LlamaCpp(Dialect):
    name = "llama.cpp"
    owners = ("llamacpp",)
    signature = ("/props", "default_generation_settings")
    about_paths = ("/props", "/slots")
    answers_any_model = True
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
    thinking_budget_field = "thinking_budget_tokens"
    omits_counts_without_drafts = True
    repetition_penalty_field = "repeat_penalty"
    # Erasing the slots leaves the prompts that it has moved to its cache in host memory.
    cache_reset_advice = "Start llama-server with --slot-save-path DIR and --cache-ram 0."

    def version(self, says: Fields) -> str | None:
        return text(dig(says, "/props", "build_info"))

    def context_tokens(self, entry: Fields, says: Fields) -> int | None:
        per_slot = count(dig(says, "/props", "default_generation_settings"), "n_ctx")
        return per_slot or count(entry.get("meta"), "n_ctx")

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
