"""Tells the user about how many tokens an audit will use, before it uses them."""

from collections.abc import Sequence

from assay.client.spending import Tokens
from assay.evidence.manifest import ArmRecord

_TOKENS_A_REPLY = 40  # the mean of a default audit, without reasoning
_SHARE_THAT_REASONS = 0.3  # The other replies have reasoning off, or are cut short.


def tokens_ahead(typical: Sequence[Tokens], arms: Sequence[ArmRecord]) -> str | None:
    """`typical` is what each probe that is still to run usually costs, on all the live arms together."""
    prompt, output = sum(tokens.prompt for tokens in typical), sum(tokens.output for tokens in typical)
    if not (arms and output):
        return None
    thinking = max(arm.server.thinking_tokens for arm in arms)
    output += round(output / _TOKENS_A_REPLY * _SHARE_THAT_REASONS * thinking)
    message = (
        f"This audit will use about {_rounded(prompt)} prompt tokens and {_rounded(output)} output tokens"
    )
    budget = arms[0].settings.token_budget
    if budget is None:
        return f"{message}; --token-budget caps them."
    return f"{message}, so --token-budget will end it early." if budget < prompt + output else f"{message}."


def _rounded(tokens: int) -> str:
    return f"{round(tokens, 2 - len(str(tokens))):,}"
