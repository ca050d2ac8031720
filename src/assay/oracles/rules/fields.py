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
