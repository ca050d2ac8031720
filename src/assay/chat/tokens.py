"""Tokenises a prompt once, and turns its marks into cuts: counts of leading tokens."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from assay import userfiles
from assay.chat import hub
from assay.chat.encoders import encoder_for
from assay.chat.limits import TemplateError
from assay.chat.spans import Span


class Segment(NamedTuple):
    text: str
    allow_special: bool = True  # if not, the spelling of a control token stays plain text


def cuts_at(spans: Sequence[Span], marks: Iterable[int]) -> tuple[int, ...]:
    """Strictly increasing, interior cuts. A mark inside a token is dropped, never rounded."""
    ends = _ascending([end for _, end in spans])
    starts = [start for start, _ in spans]
    if starts != sorted(starts):
        starts = list(accumulate(reversed(starts), min))[::-1]
    counts = ((bisect_right(ends, mark), mark) for mark in marks)
    return tuple(
        sorted({count for count, mark in counts if 0 < count < len(spans) and starts[count] >= mark})
    )


def _ascending(ends: list[int]) -> list[int]:
    return ends if ends == sorted(ends) else list(accumulate(ends, max))


class PromptTokenizer:
    """Wraps a `tokenizers.Tokenizer`, or a transformers tokenizer that has one, without changing it."""

    def __init__(self, tokenizer: Any) -> None:
        self._encoder = encoder_for(getattr(tokenizer, "backend_tokenizer", tokenizer))

    @classmethod
    def load(cls, source: str | Path) -> "PromptTokenizer":
        """From a tokenizer.json, a folder that holds one, or a hub name."""
        from tokenizers import Tokenizer

        path = hub.locate(source, ["tokenizer.json"])
        if path.is_dir() or path.name == "tokenizer_config.json":
            path = (path if path.is_dir() else path.parent) / "tokenizer.json"
        if not path.exists() or path.suffix.lower() == ".gguf":
            raise TemplateError(f"{source} has no tokenizer.json. Give the model's folder or its hub name.")
        text = userfiles.read_text(path, "tokenizer", 256 * 2**20)
        try:
            return cls(Tokenizer.from_str(text))
        except Exception as error:  # tokenizers raises the bare class
            raise TemplateError(f"{path} is not a tokenizer.json ({error}). Check the file.") from error

    @cached_property
    def added_prefix(self) -> str:
        """What the tokenizer puts before a text when asked for special tokens: its BOS, or nothing."""
        return self._encoder.added_prefix()

    def ids(self, text: str) -> list[int]:
        return self._encoder.encode(text, allow_special=True)[0]

    def decode(self, ids: Sequence[int]) -> str:
        return self._encoder.decode(ids)

    def encode(self, segments: Iterable[Segment]) -> tuple[list[int], list[Span]]:
        """Token ids, with their spans in characters of the joined text."""
        ids: list[int] = []
        spans: list[Span] = []
        base = 0
        for text, allow_special in segments:
            segment_ids, offsets = self._encoder.encode(text, allow_special)
            if offsets and offsets[-1][1] > len(text):
                raise TemplateError("The tokenizer reports a span outside the prompt. Use the model's own.")
            ids += segment_ids
            spans += [(base + start, base + end) for start, end in offsets] if base else offsets
            base += len(text)
        return ids, spans
