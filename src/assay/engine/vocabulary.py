"""Text to tokens and back. Decoding goes through each token's bytes, so it is the same in any pieces."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from assay.chat.parsers.formats import GLM
from assay.chat.reasoning import KNOWN_TAGS
from assay.engine.checkpoint import Checkpoint
from assay.errors import InputError, require

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_MARKUP = " ".join([*(tag for tags in KNOWN_TAGS for tag in tags), GLM.write("f", {"key": "value"})])


class Vocabulary:
    """`size` is the width of the model's logits, which may exceed the tokenizer's own."""

    def __init__(self, tokenizer: Any, size: int, eos_ids: Iterable[int]) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer, self.size, self.eos_ids = tokenizer, size, tuple(dict.fromkeys(eos_ids))
        self.pieces = _pieces(tokenizer, size)
        added = tokenizer.get_added_tokens_decoder()
        special = (id_ for id_, token in added.items() if token.special and token.content not in _MARKUP)
        # Control tokens are not text. Reasoning and tool tags are, even where a tokenizer calls them special.
        self.control_ids = frozenset(id_ for id_ in (*special, *self.eos_ids) if id_ < size)
        self.visible = [b"" if id_ in self.control_ids else piece for id_, piece in enumerate(self.pieces)]

    @classmethod
    def load(cls, checkpoint: Checkpoint, size: int) -> "Vocabulary":
        tokenizer = _read_tokenizer(checkpoint)
        named = checkpoint.special_tokens.get("eos_token")
        eos = [tokenizer.token_to_id(named)] if named else []
        for config in (checkpoint.json("generation_config.json"), checkpoint.config):
            ids = config.get("eos_token_id")
            eos += ids if isinstance(ids, list) else [ids]
        eos = [id_ for id_ in eos if isinstance(id_, int) and 0 <= id_ < size]
        if not eos:
            raise InputError(f"{checkpoint.name} names no end token. Set eos_token_id in its config.json.")
        return cls(tokenizer, size, eos)

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        # Only the batch call lets other threads run meanwhile.
        return list(self.tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)[0].ids)

    def decode(self, ids: Iterable[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False))

    def spell(self, text: str) -> list[int]:
        """Tokens that show exactly `text`: no space is put first, and none is a control token."""
        ids, rest = self.encode(text), text.encode()
        if b"".join(self.visible[id_] for id_ in ids if id_ < self.size) == rest:
            return ids
        ids = []
        while size := next((n for n in range(min(len(rest), 64), 0, -1) if rest[:n] in self._ids), 0):
            ids.append(self._ids[rest[:size]])
            rest = rest[size:]
        return ids

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        return {piece: id_ for id_, piece in enumerate(self.visible)}

    @cached_property
    def texts(self) -> list[str]:
        """Each token alone, as logprobs show it."""
        return [piece.decode(errors="replace") for piece in self.pieces]


def _read_tokenizer(checkpoint: Checkpoint) -> Any:
    from tokenizers import Tokenizer

    path = checkpoint.folder / "tokenizer.json"
    if not path.is_file():
        require("transformers", "engine", f"{checkpoint.name}, which has no tokenizer.json,")
    try:
        if path.is_file():
            return Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False).backend_tokenizer
    except Exception as error:  # tokenizers raises plain Exception.
        raise InputError(
            f"The tokenizer of {checkpoint.name} cannot be loaded ({error}). Add a valid tokenizer.json."
        ) from error


def _pieces(tokenizer: Any, size: int) -> list[bytes]:
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {"type": "no"}
    kinds = {step["type"] for step in decoder.get("decoders", [decoder])}
    if "ByteLevel" in kinds:
        read = _byte_level
    elif kinds & {"Metaspace", "ByteFallback", "Replace", "Fuse"}:
        read = _sentence_piece
    else:
        raise InputError(
            f"Tokenizers with {'+'.join(sorted(kinds))} decoder are not supported. "
            "Use a model with a byte-level or SentencePiece tokenizer."
        )
    added = {id_: token.content.encode() for id_, token in tokenizer.get_added_tokens_decoder().items()}
    return [added.get(id_) or read(tokenizer.id_to_token(id_) or "") for id_ in range(size)]


# Byte-level BPE spells printable Latin-1 bytes as themselves, and the others from U+0100 on.
_UNPRINTABLE = dict(enumerate([*range(33), *range(127, 161), 173], start=256))


def _byte_level(token: str) -> bytes:
    return token.translate(_UNPRINTABLE).encode("latin-1", errors="replace")


def _sentence_piece(token: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace("\u2581", " ").encode()
