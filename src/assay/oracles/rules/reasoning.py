"""What a reply's own token counts show about its reasoning."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Wrong, rule
from assay.records import Reply

SEPARATED = Check(
    "reasoning.separated",
    "thoughts stay in the reasoning field",
    "The reasoning parser is off, or it waits for an opening tag that the chat template has already written. "
    "Check that the parser matches the template.",
)
TAG_TOKENS = 8  # Servers differ on whether the tags, and the blank lines around them, count as reasoning.


@rule(SEPARATED)
def counted_thoughts_stay_apart(reply: Reply) -> Outcome:
    """A server that counts reasoning has a parser for it, and each word takes at least a token."""
    usage, words = reply.usage, len(reply.answer.split())
    if not (reply.ask.is_chat and usage.reasoning_tokens and usage.completion_tokens) or reply.ask.echo:
        return NOT_APPLICABLE
    outside = usage.completion_tokens - usage.reasoning_tokens
    if reply.reasoning_field.strip():
        return RIGHT if words <= outside + TAG_TOKENS else NOT_APPLICABLE
    # Some APIs hide their reasoning and count it beside the completion, which their total gives away.
    counted_beside = (usage.total_tokens or 0) > (usage.prompt_tokens or 0) + usage.completion_tokens
    if words <= outside + TAG_TOKENS or counted_beside:
        return NOT_APPLICABLE
    problem = f"content has {words} words for {outside} tokens outside reasoning, so it holds thoughts"
    return Wrong(problem, "in-content")
