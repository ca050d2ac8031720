"""The scripted model behind the engine's `Model` interface.

Its logits are a function of what its cache holds and of nothing else, so a cache that is corrupt, or is
another request's, changes the reply as it would a real model's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from assay.engine.checkpoint import Checkpoint
from assay.engine.distribution import Floats
from assay.engine.models.base import Segment
from assay.engine.scripted import files
from assay.engine.scripted.logits import Scores
from assay.engine.scripted.script import Improvised, Script, write_script
from assay.engine.vocabulary import Vocabulary
from assay.errors import InputError

_LONGEST_PIECE = 16


class Cursor(NamedTuple):
    """Where the model stands after some token."""

    digest: int  # the sum of all tokens so far
    script: Script | None = None  # None outside an assistant's turn
    part: int = 0
    done: int = 0  # bytes of fixed text, or tokens of made-up text


@dataclass(slots=True)
class ScriptedCache:
    tokens: list[int] = field(default_factory=list)
    cursors: list[Cursor | None] = field(default_factory=list)  # worked out from `tokens` when first needed
    length: int = 0

    @property
    def features(self) -> Any:
        raise InputError(
            "A scripted model has no hidden states. Use --draft ngram or --draft scripted-draft."
        )

    def keep(self, length: int, path: Sequence[int] = ()) -> None:
        self.tokens[length:] = [self.tokens[index] for index in path]
        self.cursors[length:] = [self.cursors[index] for index in path]
        self.length = len(self.tokens)

    def copy(self, length: int) -> "ScriptedCache":
        return ScriptedCache(self.tokens[:length], self.cursors[:length], length)


class ScriptedModel:
    bytes_per_token = 16
    precision = "float32"

    def __init__(self, checkpoint: Checkpoint) -> None:
        from tokenizers import Tokenizer

        config = checkpoint.config
        tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self.vocab_size: int = tokenizer.get_vocab_size()
        self.max_len: int = config["max_position_embeddings"]
        ids: dict[str, int] = tokenizer.get_vocab()
        self._end, self._assistant, self._closing = ids[files.END], ids[files.ASSISTANT], ids["</think>"]
        self._opening = ids["<think>"]
        vocabulary = Vocabulary(tokenizer, self.vocab_size, [self._end])
        self._pieces = vocabulary.pieces
        self._turns = frozenset(ids[token] for token in files.TURN_TOKENS)
        self._thinks, self._weak = config["thinks"], config["weak"]
        self._scores = Scores(vocabulary, config["drafts"])

    def new_cache(self, taps: tuple[int, ...] = ()) -> ScriptedCache:
        return ScriptedCache()

    def forward(self, segments: Sequence[Segment]) -> list[Floats]:
        return [self._append(segment) for segment in segments]

    def _append(self, segment: Segment) -> Floats:
        cache: ScriptedCache = segment.cache
        start = cache.length
        cache.tokens += segment.tokens
        cache.cursors += [None] * len(segment.tokens)
        cache.length = len(cache.tokens)
        for index, parent in enumerate(segment.parents or (), start):
            before = self._cursor(cache, start + parent)
            cache.cursors[index] = self._advance(before, cache.tokens[index])
        logits = np.empty((segment.rows, self.vocab_size), np.float32)
        for row, index in enumerate(range(cache.length - segment.rows, cache.length)):
            logits[row] = self._row(self._cursor(cache, index), cache.tokens[index])
        return logits

    def _cursor(self, cache: ScriptedCache, index: int) -> Cursor:
        """Walks back to a known cursor or the start of the turn, and then forward."""
        tokens, cursors, start = cache.tokens, cache.cursors, index
        while start > 0 and cursors[start] is None and tokens[start] not in self._turns:
            start -= 1
        cursor = cursors[start] = cursors[start] or self._start(tokens[: start + 1])
        for place in range(start + 1, index + 1):
            cursor = cursors[place] = self._advance(cursor, tokens[place])
        return cursor

    def _start(self, tokens: list[int]) -> Cursor:
        if tokens[-1] != self._assistant:
            return Cursor(sum(tokens))
        prompt = b"".join(map(self._pieces.__getitem__, tokens)).decode(errors="replace")
        return Cursor(sum(tokens), write_script(prompt, self._thinks, self._weak))

    def _advance(self, cursor: Cursor, token: int) -> Cursor:
        digest, script, part, done = cursor
        digest += token
        if script is None or token in self._turns:
            return Cursor(digest)
        if part == len(script.parts):
            return Cursor(digest, script, part)
        if token == self._closing and part < script.answer_part:
            return Cursor(digest, script, script.answer_part)
        if (part, done) == (0, 0) and script.answer_part and token != self._opening:
            # A turn that was begun for it, with no thoughts, is an answer.
            return self._advance(Cursor(cursor.digest, script, script.answer_part), token)
        current, piece = script.parts[part], self._pieces[token]
        if isinstance(current, Improvised):
            if piece != b"." or done < current.tokens:
                return Cursor(digest, script, part, done + 1)
            return self._advance(Cursor(cursor.digest, script, part + 1), token)
        done += self._covered(current[done : done + _LONGEST_PIECE], piece)
        return Cursor(digest, script, part, done) if done < len(current) else Cursor(digest, script, part + 1)

    def _covered(self, ahead: bytes, piece: bytes) -> int:
        """How much of the script a token stands for. A wrong one takes the place of the right one."""
        if ahead.startswith(piece):
            return len(piece)
        if not piece.strip():
            return 0
        if ahead.lstrip().startswith(piece):
            return len(ahead) - len(ahead.lstrip()) + len(piece)
        return len(self._pieces[self._scores.leads(ahead)[0]])

    def _row(self, cursor: Cursor, token: int) -> Floats:
        digest, script, part, done = cursor
        row = self._scores.background(token, digest)
        if script is None:
            return row
        if part == len(script.parts):
            row[self._scores.closers] = (0.0, -1.0, -1.0, -2.0)
            row[self._end] = 16
        elif isinstance(current := script.parts[part], bytes):
            self._scores.follow(row, current[done : done + _LONGEST_PIECE], digest)
        elif done >= current.tokens:
            row[self._scores.ids[b"."]] = (done - current.tokens) / 2 - 1
        return row
