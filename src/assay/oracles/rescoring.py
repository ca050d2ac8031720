"""Whether a reply's tokens are those that a model likes best, from its scores of them (`Arm.rescore`)."""

from collections.abc import Iterable

from assay.client.dialects.scoring import Position


def gap_to_best(position: Position) -> float:
    """In nats. A token that has no logprob lies at least as low as the last that is listed."""
    best, last = position.listed[0][1], position.listed[-1][1]
    return best - (last if position.logprob is None else position.logprob)


def first_clear_miss(positions: Iterable[Position], near_tie_nats: float) -> int | None:
    """The place of the first token that is neither the best nor at a near tie with it."""
    return next((at for at, position in enumerate(positions) if gap_to_best(position) > near_tie_nats), None)
