"""How far a reply departs from a cold reference's scores of its tokens, and whether rounding explains it."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from assay.client.dialects.scoring import LISTED, Position
from assay.oracles.checks import Skipped
from assay.oracles.confirmation import MOST_TRIES, USUAL_PATIENCE, Trial
from assay.oracles.rescoring import gap_to_best
from assay.records import Reply, excerpt

# A greedy reply is judged by so many of its last tokens: corrupt state spoils all that follows it.
JUDGED_TOKENS = 12
# Mean nats under the reference's best token, for a reply that has no control. Rounding flips only near ties.
MOST_MEAN_GAP = 0.15
# How often a healthy reply may pass that, as when rounding sends a token to another expert.
SLIP_CHANCE = 0.1
NOISE_FACTOR = 4  # A batch or a cache hit picks other kernels, which round differently but no worse.
LEAST_DEPARTURE = 0.15  # nats; about twice the error of bf16, for a server whose cold replies show no noise
_GROSS_FACTOR, _GROSS_SLIP_CHANCE = 5, 0.01  # times what is allowed, and how often rounding may get so far
COMPARED = 4  # of each position's likeliest tokens
_LOWEST_COMPARED_LOGPROB = -15  # Servers clip what lies lower in different ways.
_MOST_STANDARD_ERRORS = 4  # by which chance may make a sampled reply less likely than expected


class Generation(NamedTuple):
    prompt: list[int]
    tokens: list[int]
    own: dict[int, Position]  # by place in `tokens`: the logprobs that came with them
    exchange: str


class Scored(NamedTuple):
    generation: Generation
    positions: dict[int, Position]  # the reference's, by place in the reply
    exchanges: tuple[str, ...]  # the reply's, and then those of its scores

    @property
    def _judged(self) -> list[int]:
        return [at for at in self.positions if at >= len(self.generation.tokens) - JUDGED_TOKENS]

    @property
    def mean_gap(self) -> float:
        return sum(gap_to_best(self.positions[at]) for at in self._judged) / JUDGED_TOKENS

    @property
    def departure(self) -> float:
        """As `mean_gap`, but it also sees logprobs that are wrong while the best token stays the same."""
        return sum(map(self._departure_at, self._judged)) / JUDGED_TOKENS

    def without(self, token: int) -> "Scored":
        """Leaves out where `token` was the best, for a reply in which the server may have banned it."""
        return self._replace(positions={at: p for at, p in self.positions.items() if p.listed[0][0] != token})

    def _departure_at(self, at: int) -> float:
        own, position = self.generation.own.get(at), self.positions[at]
        return max(gap_to_best(position), _lead_error(own, position) if own else 0.0)

    def first_wrong(self, allowed_nats: float, by_logprobs: bool = False) -> str:
        """Names the first token that is over `allowed_nats` from the reference, or else the furthest."""
        errors = {
            at: self._departure_at(at) if by_logprobs else gap_to_best(position)
            for at, position in sorted(self.positions.items())
        }
        at = next((at for at in errors if errors[at] > allowed_nats), max(errors, key=errors.__getitem__))
        position, token = self.positions[at], self.generation.tokens[at]
        best = position.listed[0][0]
        place = f"token {at + 1} of the reply, at position {len(self.generation.prompt) + at} of the context"
        if token == best:
            return f"{place}, has logprobs {errors[at]:.2f} nats from the reference's"
        under = f"{gap_to_best(position):.2f} nats under the reference's {_name(best, position)}"
        return f"{place}, is {_name(token, position)}, {under}"


def _name(token: int, position: Position) -> str:
    return excerpt(position.spellings[token]) if token in position.spellings else f"id {token}"


def _lead_error(own: Position, reference: Position) -> float:
    """The mean error in the best token's lead over the next few. A shift of all logprobs adds none."""
    listed, lowest = dict(own.listed), own.listed[-1][1]
    shifts = [
        listed.get(token, min(lowest, logprob)) - logprob
        for token, logprob in reference.listed[:COMPARED]
        if logprob > _LOWEST_COMPARED_LOGPROB
    ]
    return fmean(abs(shift - shifts[0]) for shift in shifts[1:]) if len(shifts) > 1 else 0.0


def allowed_departure(noise: float) -> float:
    """`noise` is the departure of cold replies at the same depth."""
    return max(LEAST_DEPARTURE, NOISE_FACTOR * noise)


def paired_trials(departures: Sequence[tuple[float, float]]) -> list[Trial]:
    """Of a reply and its control in each try. Each is held to the other's noise, so neither is favoured.

    Such pairs cannot prove a fault that shows in few tries. So after a first departure that is gross, only
    gross ones count, and each weighs far more.
    """
    is_gross = any(own > _GROSS_FACTOR * allowed_departure(cold) for own, cold in departures[:1])
    factor, slip_chance = (_GROSS_FACTOR, _GROSS_SLIP_CHANCE) if is_gross else (1, None)
    return [
        Trial(own > factor * allowed_departure(cold), cold > factor * allowed_departure(own), slip_chance)
        for own, cold in departures
    ]


def patience_for(trials: Sequence[Trial]) -> int:
    """A gross departure is not let go as a slip until all the tries have been sent."""
    is_gross = any(trial.slip_chance == _GROSS_SLIP_CHANCE for trial in trials[:1])
    return MOST_TRIES if is_gross else USUAL_PATIENCE


def unknown_distribution(reply: Reply) -> Skipped | None:
    """Why the distribution that its tokens should follow cannot be worked out, if it cannot."""
    ask = reply.ask
    if ask.is_constrained or ask.tools or reply.tags.get("constrained"):
        return Skipped("a grammar may have chosen its tokens")
    if ask.frequency_penalty or ask.presence_penalty or ask.repetition_penalty not in (None, 1):
        return Skipped("servers differ in which tokens a penalty counts")
    if ask.temperature is None:
        return Skipped("the server chose how to sample")
    if ask.logit_bias or ask.thinking_budget is not None or ask.has_unknown_fields:
        return Skipped("a field of the request may have forced or banned tokens")
    if ask.adapter is not None:
        return Skipped("scores are the default model's, and it chose its own adapter")
    if ask.echo or not all(isinstance(turn.content, str) for turn in ask.turns):
        return Skipped("its tokens are not all that the model read or wrote")
    if ask.temperature > 1:
        return Skipped("above temperature 1, too many tokens lie outside the listed logprobs")
    return None


def is_implausible(positions: list[Position], temperature: float) -> bool:
    """Whether the tokens lie further under the best than sampling explains. Filters only lessen that."""
    # A long, sound start must not dilute a bad end.
    return any(_too_far_under(some, temperature) for some in (positions, positions[-JUDGED_TOKENS:]))


def _too_far_under(positions: list[Position], temperature: float) -> bool:
    from assay.stats.sampler import Scores, tempered  # NumPy, which start-up does without

    gaps = [min(gap_to_best(one), one.listed[0][1] - one.listed[-1][1]) for one in positions]
    allowed = MOST_MEAN_GAP * max(len(gaps), JUDGED_TOKENS)
    if temperature > 0:
        scores = Scores.of([one.listed for one in positions], LISTED)
        chances = tempered(scores, temperature)
        # An unlisted token counts as the last that is listed, here as in `gaps`.
        possible = scores.logprobs[:, :1] - scores.logprobs[:, [*range(LISTED), -1]]
        expected = (chances * possible).sum(1)
        variance = (chances * (possible - expected[:, None]) ** 2).sum()
        allowed += expected.sum() + _MOST_STANDARD_ERRORS * math.sqrt(variance)
    return sum(gaps) > allowed
