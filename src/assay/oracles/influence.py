"""Whether an input that is not text, such as a picture or an adapter, made a difference to a greedy reply."""

from assay.oracles.near_ties import divergence, probability_gap
from assay.records import Reply

CLEAR_GAP = 0.15  # in one token's probability; rounding to bfloat16 moves it by a few hundredths
_LEAST_LOGPROB = -100.0  # Servers write something lower for a token that sampling has ruled out.


def has_logprobs(reply: Reply) -> bool:
    """The model's own, which rank several tokens. After greedy sampling, only one is left."""
    ranked = (sum(value > _LEAST_LOGPROB for _, value in entry.top) for entry in reply.logprobs or ())
    return any(tokens > 1 for tokens in ranked)


def are_identical(one: Reply, other: Reply) -> bool:
    """To the last digit of every logprob, which no model gives for two different inputs."""
    return has_logprobs(one) and one.logprobs == other.logprobs


def gap(reference: Reply, other: Reply) -> float | None:
    """The most that a token's probability differs, up to where the replies part.

    None if they part, and the reference has no logprobs to say whether that was at a near tie.
    """
    parted = divergence(reference, other)
    if not has_logprobs(reference):
        return None if parted else 0.0
    gaps = [probability_gap(reference, other) if has_logprobs(other) else None]
    gaps.append(parted.lead if parted else 0.0)
    return max((one for one in gaps if one is not None), default=None)
