"""What holds of any prompt that a server shows."""

import re
from collections.abc import Sequence
from itertools import pairwise

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Wrong, rule
from assay.records import Reply, Turn, excerpt

SINGLE_BOS = Check(
    "template.bos",
    "the prompt starts with at most one BOS token",
    "The template prints BOS and the tokenizer adds another. Tokenise chat prompts without special tokens, "
    "or take bos_token out of the template.",
)
OPENED = Check(
    "template.turns",
    "a user's message that follows another is joined to it, or opens a turn as the others do",
    "The template, or the code that stands in for it, writes the user's marker only after an answer.",
)
_CONTROL_TOKEN = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")


def leading_control_token(prompt: str) -> str | None:
    found = _CONTROL_TOKEN.match(prompt)
    return found[1] if found else None


def doubled_start(prompt: str, ids: list[int] | None) -> Wrong | None:
    token = leading_control_token(prompt)
    if token and leading_control_token(prompt.partition(token)[2]) == token:
        return Wrong(f"the prompt starts with {token} twice")
    if ids and ids[1:2] == ids[:1]:
        return Wrong(f"the prompt's token ids start {ids[:4]}")
    return RIGHT


@rule(SINGLE_BOS)
def starts_once(reply: Reply) -> Outcome:
    """Plain text may repeat a token in all innocence, and so may the user."""
    prompt, ids = reply.prompt_text or "", reply.prompt_token_ids
    token = leading_control_token(prompt)
    if not (reply.ask.is_chat and token and ids) or token in reply.ask.text:
        return NOT_APPLICABLE
    return doubled_start(prompt, ids)


def _between(turns: Sequence[Turn], prompt: str) -> list[str] | None:
    """What the template wrote before each turn's text. None unless each is plain, and has one place."""
    gaps, rest = [], prompt
    for turn in turns:
        text = turn.content.strip() if isinstance(turn.content, str) and not turn.extra else ""
        if not text or prompt.count(text) != 1 or text not in rest:
            return None
        gap, _, rest = rest.partition(text)
        gaps.append(gap)
    return gaps


def _opening(at_the_start: str, after_an_answer: str) -> str | None:
    """What both hold, from a marker on. The first of several markers closes the answer."""
    starts = [found.start(1) for found in _CONTROL_TOKEN.finditer(after_an_answer)]
    endings = (after_an_answer[start:].strip() for start in starts[1:] or starts)
    return next((ending for ending in endings if ending in at_the_start), None)


def unopened_turn(turns: Sequence[Turn], prompt: str) -> Outcome:
    """The prompt itself shows how a user's turn opens: alike at its start and after an answer."""
    roles = list(pairwise(["", *(turn.role for turn in turns)]))
    if not {("", "user"), ("assistant", "user"), ("user", "user")} <= set(roles):
        return NOT_APPLICABLE
    gaps = _between(turns, prompt)
    if gaps is None:
        return NOT_APPLICABLE
    opening = _opening(gaps[0], gaps[roles.index(("assistant", "user"))])
    if opening is None:
        return NOT_APPLICABLE
    for pair, gap in zip(roles, gaps, strict=True):
        if pair == ("user", "user") and opening not in gap and _CONTROL_TOKEN.search(gap):
            between, lacking = excerpt(gap, 50), excerpt(opening, 50)
            return Wrong(f"two messages of the user have {between} between them, with no {lacking}")
    return RIGHT


@rule(OPENED)
def opens_each_turn(reply: Reply) -> Outcome:
    return unopened_turn(reply.ask.turns, reply.prompt_text or "")
