"""The kinds of request, and the order in which they take turns."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from assay.probes.distribution import prompts
from assay.stats import allocation, repeats
from assay.stats.ledger import Ledger
from assay.stats.sampler import Sampler

REPLY_TOKENS = 48
DRILL_TOKENS, drill_rounds = repeats.DRAW_TOKENS, allocation.repeat_rounds  # their released names


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    prompt: Callable[[int], str]
    sampler: Sampler
    learns: bool = False  # its replies are alike enough for a lean seen in one to recur in the next
    max_tokens: int = REPLY_TOKENS


# Servers disagree on whether temperature precedes top-p, so top-p is only ever sent at temperature 1.
KINDS = (
    Kind("open", prompts.prose, Sampler()),
    Kind("nucleus", lambda index: prompts.prose(-1 - index), Sampler(top_p=0.6)),
    Kind("pets", prompts.sequence("Random pets", "cat dog fish bird"), Sampler(1.4, top_k=4), True),
    Kind("bases", prompts.sequence("Random bases", "A C G T"), Sampler(1.2, top_k=4), True),
    Kind("moves", prompts.sequence("Random moves", "left right up down"), Sampler(1, 16, 0.9), True),
)
# For a prompt lookup that waits for a long match. The heat leaves room for a lenient verifier to show.
LONG_MATCH = Kind("long-match", prompts.twice_told, Sampler(3.0, top_k=4), max_tokens=6)
ALL_KINDS = (*KINDS, LONG_MATCH)
_ROTA = (0, 2, 1, 0, 3, 0, 4)
# Wrong temperatures and filters show early. What may be left is a lean to a hidden drafter, and each
# alphabet's habits must be learnt anew, so later replies keep to two.
_LEARNING_ROTA = (2, 4, 2, 4, 2, 4, 0)


def rounds(ledger: Ledger, budget_tokens: int, alpha: float, may_draft: bool = True) -> Iterator[list[int]]:
    """Each round's indices into KINDS. Settle a round in `ledger` before asking for the next."""
    return allocation.reply_rounds(ledger, budget_tokens, alpha, _ROTA, _LEARNING_ROTA if may_draft else None)


def unguided(budget_tokens: int) -> list[Kind]:
    """For when nothing can be scored yet."""
    return [KINDS[_ROTA[turn % len(_ROTA)]] for turn in range(math.ceil(budget_tokens / REPLY_TOKENS))]
