"""Finds where each token stands in a text, for a tokenizer that does not say."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Span = tuple[int, int]


def align(
    text: str, ids: Sequence[int], decode_next: Callable[[int], str | None], added: Mapping[int, Any]
) -> list[Span]:
    """Each token's span in characters, found by following the decoded tokens through the text.

    `decode_next` is a streaming decoder's step, and `added` holds the `AddedToken`s that are matched whole.
    Tokens that cannot be told apart share one span, so that a mark among them is dropped and never misplaced.
    That is so for the bytes of one character, and from a change by the normaliser to the next added token.
    """
    spans: list[Span] = []
    position, lost = 0, False
    for index, token_id in enumerate(ids):
        piece = decode_next(token_id)
        token = added.get(token_id)
        span = None if token is None else _span_of_added(token, text, position)
        if span is not None:
            start, end = span
            spans += [(position, start)] * (index - len(spans)) + [span]
            position, lost = end, False
        elif piece and not lost:
            if not text.startswith(piece, position):
                piece = piece.removeprefix(" ")  # SentencePiece puts a space before a text.
            lost = not text.startswith(piece, position)
            if piece and not lost:
                spans += [(position, position + len(piece))] * (index + 1 - len(spans))
                position += len(piece)
    return spans + [(position, len(text))] * (len(ids) - len(spans))


def _span_of_added(token: Any, text: str, position: int) -> Span | None:
    """Where the token next stands, with the white space that it swallows."""
    start = text.find(token.content, position)
    if start < 0:
        return None
    end = start + len(token.content)
    while token.lstrip and start > position and text[start - 1].isspace():
        start -= 1
    while token.rstrip and end < len(text) and text[end].isspace():
        end += 1
    return start, end
