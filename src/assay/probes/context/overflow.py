"""What a server's own token counts show: that it cut a prompt, or that a reply ran out of window."""

from assay.probes.framework import ArmView
from assay.records import Ending, Reply

_KEPT_SHARE = 0.9  # of the expected tokens; the estimate is good to a few per cent
_CLEARLY_LONGER = 1.02  # Two prompts this far apart cannot count the same.


def expected_tokens(reply: Reply) -> int:
    """Assay's estimate of the prompt's length, or 0 where it had none."""
    return int(reply.tags.get("tokens") or 0)


def counted_prompts(arm: ArmView) -> list[Reply]:
    """The served prompts that have both an estimate and the server's count."""
    served = (reply for reply in arm.replies() if reply.ok)
    return [reply for reply in served if expected_tokens(reply) and reply.usage.prompt_tokens]


def _far_too_short(reply: Reply) -> bool:
    counted = reply.usage.prompt_tokens
    return bool(counted and counted < _KEPT_SHARE * expected_tokens(reply))


def cutting_length(arm: ArmView) -> int | None:
    """The most prompt tokens that the server ever counted, if it is seen to cut longer prompts."""
    replies = counted_prompts(arm)
    if not replies:
        return None
    most = max(reply.usage.prompt_tokens or 0 for reply in replies)
    at_most = [expected_tokens(reply) for reply in replies if reply.usage.prompt_tokens == most]
    levels_off = max(at_most) > _CLEARLY_LONGER * min(at_most)
    return most if levels_off or any(map(_far_too_short, replies)) else None


def was_cut(reply: Reply, cut_at: int | None) -> bool:
    """`cut_at` is the arm's `cutting_length`."""
    counted = reply.usage.prompt_tokens or 0
    return _far_too_short(reply) or (counted == cut_at and expected_tokens(reply) > _CLEARLY_LONGER * counted)


def _spent(reply: Reply) -> int:
    return (reply.usage.prompt_tokens or 0) + (reply.usage.completion_tokens or 0)


def ran_out_of_room(arm: ArmView, reply: Reply) -> bool:
    """Assay's prompt left the reply too little of the window, so a miss is nobody's fault."""
    window = arm.server.context_tokens
    if window:
        return _spent(reply) >= window
    written, limit = reply.usage.completion_tokens, reply.ask.token_limit
    return reply.ending is Ending.LIMIT and bool(written and limit and written < limit)


def cause_of_miss(reply: Reply, cut_at: int | None) -> str | None:
    """Where the counts show that the window lost the code."""
    if cut_at is None or not (was_cut(reply, cut_at) or _spent(reply) >= cut_at):
        return None
    return (
        f"The prompt and its reply overran the window: the server keeps at most {cut_at:,} prompt tokens, "
        "and drops the rest without an error. Raise its context length."
    )
