"""Changes to a failing ask, after which its reply alone shows what a probe needed other replies for."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from assay.records import Ask, Content, Reply

RANKED_TOKENS = 10  # enough to tell a near tie from a token that the model would not write
_MOST_LOGPROBS = 20  # that the API allows
_SPARE_WORDS = 32


def with_logprobs(ask: Ask, listed: int) -> Ask:
    return ask.but(logprobs=max(ask.logprobs or 0, listed))


def scored(ask: Ask) -> Ask:
    """Above a temperature of 1, logprobs do not show how far top-p reaches."""
    return with_logprobs(ask, _MOST_LOGPROBS).but(temperature=ask.temperature and min(ask.temperature, 1.0))


def padded(reply: Reply) -> Iterator[Ask]:
    """Each makes one text longer than the whole prompt, so the count of tokens shows whether it arrives.

    That text is the one which holds the request's code, or where it has none, each turn in turn.
    """
    ask, code = reply.ask, reply.tags.get("code")
    padding = " a" * ((reply.usage.prompt_tokens or 0) + _SPARE_WORDS)
    if isinstance(code, str):
        yield msgspec.json.decode(msgspec.json.encode(ask).decode().replace(code, code + padding), type=Ask)
        return
    for place, turn in reversed(list(enumerate(ask.turns))) if not reply.prompt_text else ():
        contents: list[str | tuple[Content, ...]] = [turn.text + padding]
        if isinstance(turn.content, tuple):
            contents = list(_each_part_padded(turn.content, padding))
        for content in contents:
            yield ask.but(turns=(*ask.turns[:place], replace(turn, content=content), *ask.turns[place + 1 :]))


def _each_part_padded(parts: tuple[Content, ...], padding: str) -> Iterator[tuple[Content, ...]]:
    for place, part in enumerate(parts):
        if part.text is not None:
            yield (*parts[:place], replace(part, text=part.text + padding), *parts[place + 1 :])
