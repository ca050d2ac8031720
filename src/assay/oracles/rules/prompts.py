"""What holds of any prompt that a server shows."""

import re

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Wrong, rule
from assay.records import Reply

SINGLE_BOS = Check(
    "template.bos",
    "the prompt starts with at most one BOS token",
    "The template prints BOS and the tokenizer adds another. Tokenise chat prompts without special tokens, "
    "or take bos_token out of the template.",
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
