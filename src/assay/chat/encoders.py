"""One interface to both generations of the `tokenizers` library.

A plain install takes 1.x, which encodes with a compiled copy and reports no offsets. transformers needs 0.x.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from assay.chat.spans import Span, align


class OffsetEncoder:
    """For tokenizers 0.x. Truncation, padding and trimmed offsets are off, and the original is unchanged."""

    def __init__(self, tokenizer: Any) -> None:
        self._original = self._exact = tokenizer
        processor = tokenizer.post_processor
        trims_offsets = processor is not None and b'"trim_offsets":true' in processor.__getstate__()
        if trims_offsets or tokenizer.truncation or tokenizer.padding:
            self._exact = self._bare_copy()

    def _bare_copy(self) -> Any:
        copy = type(self._original).from_str(self._original.to_str())
        copy.no_truncation()
        copy.no_padding()
        copy.post_processor = None
        return copy

    @cached_property
    def _literal(self) -> Any:
        copy = self._bare_copy()
        copy.encode_special_tokens = True
        return copy

    def added_prefix(self) -> str:
        encoding = self._original.encode("a")
        return str(encoding.tokens[0]) if encoding.special_tokens_mask[:1] == [1] else ""

    def encode(self, text: str, allow_special: bool) -> tuple[list[int], list[Span]]:
        tokenizer = self._exact if allow_special else self._literal
        encoding = tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._exact.decode(list(ids), skip_special_tokens=False))


class CompiledEncoder:
    """For a compiled tokenizer of tokenizers 1.x."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        self._added = compiled.added_tokens
        self._not_special = {token_id: token for token_id, token in self._added.items() if not token.special}

    def _ids(self, text: str, **options: bool) -> list[int]:
        return list(self._compiled.encode(text, padding=None, truncation=None, **options).ids)

    def added_prefix(self) -> str:
        first = self._ids("a", add_special_tokens=True)[:1]
        if first == self._ids("a", add_special_tokens=False)[:1]:
            return ""
        return str(self._compiled.id_to_token(first[0]))

    def encode(self, text: str, allow_special: bool) -> tuple[list[int], list[Span]]:
        ids = self._ids(text, add_special_tokens=False, encode_special_tokens=not allow_special)
        stream = self._compiled.decode_stream(skip_special_tokens=False)
        return ids, align(text, ids, stream.step, self._added if allow_special else self._not_special)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._compiled.decode(list(ids), skip_special_tokens=False))


def encoder_for(tokenizer: Any) -> OffsetEncoder | CompiledEncoder:
    if hasattr(tokenizer, "compile"):
        return CompiledEncoder(tokenizer.compile())
    return OffsetEncoder(tokenizer)
