"""Recognises output that has collapsed into repetition. Tables, rules and round numbers are not that."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

from assay.records import excerpt

_MAX_EQUAL_TOKENS = 48
_MAX_EQUAL_LINES = 12
_MAX_RULE_CHARACTERS = 400
_LAYOUT = frozenset("-=_*#~.+|:─━═┄·— \t\n")
_TABLE_ROW = re.compile(r"^[ \t]*[|+│├┌└].*[|+│┤┐┘][ \t]*$", re.MULTILINE)
_CHARACTER_RUN = re.compile(r"(.)\1{120,}", re.DOTALL)
_DIGIT_RUN = re.compile(r"\d{81,}")
_ROUND_NUMBER = re.compile(r"[1-9]\d{0,5}0{1,120}")
_SHORT_LOOP = re.compile(rf"(.{{2,12}}?)\1{{{_MAX_EQUAL_TOKENS},}}", re.DOTALL)
_LOOP_AT_START = re.compile(rf"\s*(.{{1,12}}?)\1{{{_MAX_EQUAL_TOKENS},}}", re.DOTALL)


def collapse(text: str, token_ids: Sequence[int] | None = None) -> str | None:
    """One character, token or short string over and over, which no healthy model writes by itself."""
    return (None if _is_varied(text) else _text_run(text)) or _token_run(text, token_ids)


def _token_run(text: str, token_ids: Sequence[int] | None) -> str | None:
    for token, same in groupby(token_ids or ()):
        if (length := sum(1 for _ in same)) > _MAX_EQUAL_TOKENS and not _drawn_or_round(text, length):
            return f"token {token} {length} times in a row"
    return None


def _text_run(text: str) -> str | None:
    for run in _CHARACTER_RUN.finditer(text):
        if run[1] not in _LAYOUT or len(run[0]) > _MAX_RULE_CHARACTERS:
            return f"{run[1]!r} {len(run[0])} times in a row"
    for run in _SHORT_LOOP.finditer(text):
        if len(set(run[1])) > 1 and (not set(run[1]) <= _LAYOUT or len(run[0]) > _MAX_RULE_CHARACTERS):
            return f"{run[1]!r} {len(run[0]) // len(run[1])} times in a row"
    return None


def _is_varied(text: str) -> bool:
    """A quick way out: any loop of 49 short strings makes one of these blocks repeat its own start."""
    blocks = (text[start : start + 24] for start in range(0, len(text) - 23, 24))
    return len(text) >= 48 and all(block.find(block[:6], 1, 18) < 0 for block in blocks)


def _drawn_or_round(text: str, length: int) -> bool:
    drawn = re.search(rf"([{re.escape(''.join(_LAYOUT))}])\1{{{length - 1}}}|[1-9]0{{{length}}}", text)
    return drawn is not None and length <= _MAX_RULE_CHARACTERS


def collapse_at_start(text: str) -> str | None:
    """For a reply that ignored EOS, where only the opening is sure to come before it."""
    run = _LOOP_AT_START.match(text)
    return collapse(run[0].lstrip() or run[0]) or _single_character(run) if run else None


def _single_character(run: re.Match[str]) -> str | None:
    return (
        None if set(run[1]) <= _LAYOUT else f"{run[1]!r} {len(run[0].lstrip()) // len(run[1])} times in a row"
    )


def degeneration(text: str, token_ids: Sequence[int] | None = None) -> str | None:
    """A collapse, or a longer loop. `assay explain completion.degenerate` lists the thresholds."""
    if found := collapse(text, token_ids):
        return found
    for run in _DIGIT_RUN.finditer(text):
        if not _ROUND_NUMBER.fullmatch(run[0]):
            return f"{len(run[0])} digits in a row"
    lines = filter(None, map(str.strip, text.splitlines()))
    for line, same in groupby(lines):
        limit = 4 * _MAX_EQUAL_LINES if set(line) <= _LAYOUT else _MAX_EQUAL_LINES
        if (length := sum(1 for _ in same)) > limit:
            return f"the line {excerpt(line, 40)} {length} times in a row"
    return _repeated_window(text)


def _repeated_window(text: str) -> str | None:
    if len(text) < 120:
        return None
    # Rows of a table share most of their text, so they count only when whole rows recur.
    rows = Counter(row.strip() for row in _TABLE_ROW.findall(text) if not set(row) <= _LAYOUT)
    for row, times in rows.most_common(1):
        if times > 40:
            return f"the row {excerpt(row, 40)} {times} times"
    words = (_TABLE_ROW.sub("", text) if rows or "|" in text else text).split()
    flat = " ".join(words)
    if len(words) * 20 > len(flat) and max(Counter(pairwise(words)).values(), default=0) <= 20:
        return None  # Spaced text cannot repeat a window without repeating a pair of words.
    for width, limit in ((20, max(80, len(flat) // 200)), (50, 40), (100, 20)):
        windows = Counter(flat[start : start + width] for start in range(len(flat) - width + 1))
        for window, times in windows.most_common(20):
            if times > limit and len(set(window)) > 1 and not set(window) <= _LAYOUT:
                return f"{excerpt(window, 40)} {times} times"
    return None
