"""Fields whose effect shows in the reply itself, so that accepting and ignoring one cannot go unseen."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Wrong, rule
from assay.records import Ending, Reply, excerpt

FLOOR = Check(
    "protocol.min_tokens",
    "no reply ends before min_tokens",
    "The server accepts min_tokens and does not pass it on to its engine.",
)
ECHO = Check(
    "protocol.echo", "an echoed reply begins with its prompt", "The server accepts echo and ignores it."
)
ECHOED_TOKENS = Check(
    "protocol.echoed_tokens",
    "the logprobs of an echoed prompt name its own tokens",
    "The prompt's tokens are decoded with the wrong context. Evaluations that score a prompt are misled.",
)
EACH_PROMPT = Check(
    "protocol.each_prompt",
    "each prompt of a list gets as many choices as the others",
    "The server joins the prompts, or returns the choices of only some.",
)
LEADING_SPACE = Check(
    "protocol.leading_space",
    "a completion keeps the space that its first token begins with",
    "The reply is decoded apart from its prompt, or trimmed. Words join, and code loses its indentation.",
)
_SPELT_SPACES = str.maketrans("ĠĊ▁", " \n ")  # as tokenizers write them
_MOST_LEADING_CHARACTERS = 40  # A server may spell out the BOS token that it added.


@rule(FLOOR)
def reaches_its_floor(reply: Reply) -> Outcome:
    """A finished grammar outranks the floor, and servers differ on whether a stop string does."""
    ask, tokens = reply.ask, reply.usage.completion_tokens
    if not ask.min_tokens or tokens is None or ask.is_constrained or ask.tools or ask.stop:
        return NOT_APPLICABLE
    if reply.ending is Ending.STOP and tokens < ask.min_tokens * reply.choices:
        each = f" in each of {reply.choices} choices" if reply.choices > 1 else ""
        return Wrong(f"{tokens} tokens for a floor of {ask.min_tokens}{each}")
    return RIGHT


@rule(ECHO)
def echoes_its_prompt(reply: Reply) -> Outcome:
    prompt = reply.ask.prompt
    if not reply.ask.echo or not isinstance(prompt, str) or not prompt.strip() or not prompt.isascii():
        return NOT_APPLICABLE  # A tokenizer may normalise other text.
    if 0 <= reply.content.find(prompt.strip()) <= _MOST_LEADING_CHARACTERS:
        return RIGHT
    return Wrong(f"the reply to {excerpt(prompt, 30)} begins {excerpt(reply.content, 30)}")


@rule(ECHOED_TOKENS)
def names_its_echoed_tokens(reply: Reply) -> Outcome:
    """Servers differ on a token's leading space, and on whether the text shows a special token."""
    ask, text, entries = reply.ask, reply.content, reply.logprobs
    prompt = ask.prompt.strip() if isinstance(ask.prompt, str) else ""
    if (
        not (ask.echo and entries and prompt.isascii() and prompt and prompt in text)
        or ask.has_unknown_fields
    ):
        return NOT_APPLICABLE
    if len(entries) <= (reply.usage.completion_tokens or len(entries)) // reply.choices:
        return NOT_APPLICABLE  # Only the reply has entries.
    read, end = 0, text.index(prompt) + len(prompt)
    for place, entry in enumerate(entries, 1):
        if read >= end:
            break
        piece = entry.token.translate(_SPELT_SPACES).removeprefix(" ")
        if (found := text.find(piece, read)) >= 0:
            read = found + len(piece)
        elif not piece.startswith(("<", "[")):
            return Wrong(
                f"token {place} is named {entry.token!r}, and the text has {excerpt(text[read:], 30)}"
            )
    return RIGHT


@rule(EACH_PROMPT)
def serves_each_prompt(reply: Reply) -> Outcome:
    """It may ignore `n`, which `stream.choices` reports."""
    prompts = reply.ask.extra.get("prompt")
    if not isinstance(prompts, list) or not prompts:
        return NOT_APPLICABLE
    if reply.choices in (len(prompts), len(prompts) * reply.ask.choices):
        return RIGHT
    return Wrong(f"{reply.choices} choices came for {len(prompts)} prompts, with n = {reply.ask.choices}")


@rule(LEADING_SPACE)
def keeps_leading_space(reply: Reply) -> Outcome:
    if reply.ask.is_chat or reply.ask.echo or not reply.logprobs or not reply.content:
        return NOT_APPLICABLE
    first = reply.logprobs[0].token.translate(_SPELT_SPACES)
    if not (first.startswith(" ") and first.strip()):
        return NOT_APPLICABLE
    is_lost = reply.content.startswith(first.strip())
    return (
        Wrong(f"the first token is {first!r}, and the text is {excerpt(reply.content, 30)}")
        if is_lost
        else RIGHT
    )
