"""Any other decoder with attention, through transformers' own forward pass, one sequence at a time."""

import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
import transformers

from assay.engine.checkpoint import Checkpoint
from assay.engine.distribution import Floats
from assay.engine.models.base import Segment
from assay.engine.models.caches import AttentionCache, RecurrentCache
from assay.engine.models.placement import Placement
from assay.errors import InputError

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}


class GenericModel:
    def __init__(self, checkpoint: Checkpoint, placement: Placement) -> None:
        config = checkpoint.config
        self.label = f"{checkpoint.name} ({(config.get('architectures') or [config.get('model_type')])[0]})"
        self.precision = str(placement.dtype).removeprefix("torch.")
        if placement.fp8_cache:
            self._refuse("the FP8 KV cache needs a Llama-like model on the lean path")
        self.module = self._load(checkpoint, placement)
        text = self.module.config.get_text_config()
        self.max_len: int = getattr(text, "max_position_embeddings", None) or 2048
        accepted = inspect.signature(self.module.forward).parameters
        self._trims_logits = "logits_to_keep" in accepted
        kinds = set(getattr(text, "layer_types", None) or ())
        self._cache_name = "cache" if "cache" in accepted else "past_key_values"  # renamed during version 5
        self._recurrent = bool(kinds - _ATTENTION)
        if self._cache_name not in accepted or (self._recurrent and not kinds & _ATTENTION):
            self._refuse("it has no KV cache")
        try:
            self._rehearse()
        except (AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError) as error:
            self._refuse(f"it does not run on an ordinary KV cache: {error}")

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"Cannot serve {self.label}: {reason}. Use an ordinary attention decoder.")

    def _load(self, checkpoint: Checkpoint, placement: Placement) -> Any:
        transformers.logging.disable_progress_bar()
        if checkpoint.config.get("is_encoder_decoder"):
            self._refuse("it is an encoder-decoder")
        try:
            module, report = transformers.AutoModelForCausalLM.from_pretrained(
                checkpoint.folder, dtype=placement.dtype, trust_remote_code=False, output_loading_info=True
            )
        except Exception as error:  # Each architecture and file format fails in its own way.
            self._refuse(f"transformers cannot load it ({str(error).strip().partition(chr(10))[0]})")
        if report["missing_keys"]:
            self._refuse(f"its weights lack {min(report['missing_keys'])}")
        return module.to(placement.device).eval()

    def _rehearse(self) -> None:
        """Measure the cache, and make sure that a rewound one gives the logits of a fresh one."""
        fresh, rewound = self.new_cache(), self.new_cache()
        expected = self._run(Segment(fresh, [3, 4, 5, 6], 1))
        self._run(Segment(rewound, [3, 4, 7, 8, 9], 1))
        rewound.keep(1)
        self._run(Segment(rewound, [4], 1))  # so that a recurrent state is carried on, and not only rebuilt
        tolerance = (1e-3 if self.precision == "float32" else 0.1) * np.abs(expected).max()
        if not np.abs(self._run(Segment(rewound, [5, 6], 1)) - expected).max() <= tolerance:
            self._refuse("its logits change when its cache is rewound and carried on")
        self.vocab_size: int = expected.shape[1]
        self.bytes_per_token = sum(keys.nbytes + values.nbytes for keys, values in fresh.layers) // 4

    def new_cache(self, taps: tuple[int, ...] = ()) -> AttentionCache | RecurrentCache:
        if taps:
            self._refuse("drafters that read hidden states need a Llama-like model on the lean path")
        return RecurrentCache(self.module.config) if self._recurrent else AttentionCache()

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        return [self._run(segment) for segment in segments]

    @torch.inference_mode()
    def _run(self, segment: Segment) -> Floats:
        if segment.parents is not None:
            self._refuse("tree verification needs a Llama-like model on the lean path")
        positions = segment.positions()
        unread = segment.cache.append(segment.tokens)
        tokens = torch.tensor([unread], device=self.module.device)
        inputs = {self._cache_name: segment.cache.past}
        if self._trims_logits:
            inputs["logits_to_keep"] = max(segment.rows, 1)
        if segment.position is not None:
            read_again = range(segment.cache.length - len(unread), segment.cache.length - len(positions))
            inputs["position_ids"] = tokens.new_tensor([[*read_again, *positions]])
        logits = self.module(tokens, use_cache=True, **inputs).logits[0]
        rows: Floats = logits[len(logits) - segment.rows :].float().cpu().numpy()
        return rows
