"""Chooses the next requests from the evidence so far. Choosing from the past never makes a bet unfair."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from assay.probes.distribution import prompts
from assay.stats.drills import Drill
from assay.stats.ledger import Ledger
from assay.stats.sampler import Sampler

REPLY_TOKENS = 48
# Prefill gives a drill's first token and the verifier its second; servers draft nothing for the last.
DRILL_TOKENS = 3
DRILL_SHARE = 0.5  # drills may spend this much again as fresh replies
_DRILLS_AT_ONCE = 3
_NEAR_CAP = 3.2  # log evidence at which a drill has given nearly all that it may
_ROUND = 3  # replies between two looks at the evidence
_EARLY_TOKENS = 1100  # most faults show by now, so later rounds are larger and batch better
OVERTIME = 3  # suspicious evidence may spend this many times the budget
_SUSPICIOUS = math.log(2)
_PROMISING = 2.0
_ONE_BET_AHEAD = 2.5  # log evidence; the mixture hides a lone bet for a long time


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
_SURVEY_TOKENS = 700


def rounds(ledger: Ledger, budget_tokens: int, alpha: float, may_draft: bool = True) -> Iterator[list[int]]:
    """Each round's indices into KINDS. Settle a round in `ledger` before asking for the next."""
    survey, learning = itertools.cycle(_ROTA), itertools.cycle(_LEARNING_ROTA)
    while (evidence := ledger.log_evidence) < -math.log(alpha):
        # Learning has a price, so a learner that is still ahead has probably found something.
        ahead = ledger.learnt > 0 or max(ledger.by_lean().values()) > _ONE_BET_AHEAD
        suspicious = evidence > _SUSPICIOUS or (ahead and may_draft and ledger.tokens >= _EARLY_TOKENS)
        if ledger.tokens >= budget_tokens * (OVERTIME if suspicious else 1):
            return
        rota = learning if may_draft and ledger.tokens >= _SURVEY_TOKENS else survey
        kind, won = ledger.best_kind()
        size = _ROUND * (1 if ledger.tokens < _EARLY_TOKENS else 2)
        favoured = [kind] * (2 * size // 3) if won > _PROMISING else []
        yield favoured + list(itertools.islice(rota, size - len(favoured)))


def drill_rounds(ledger: Ledger, budget_tokens: int, alpha: float) -> Iterator[list[tuple[int, int]]]:
    """Each round's indices into `ledger.drills`, best first, with how many draws to make of each."""
    budget = budget_tokens * DRILL_SHARE / DRILL_TOKENS
    draws, patience = max(8, round(budget / 100)), max(30, budget / 8)

    def going(drill: Drill) -> bool:
        """Most contexts show nothing, so each is dropped early unless it promises."""
        promising = drill.draws < 2 * draws or drill.log_evidence > drill.draws / patience / 2 - 0.27
        return promising and drill.log_evidence < _NEAR_CAP

    while ledger.log_evidence < -math.log(alpha):
        running = [index for index, drill in enumerate(ledger.drills) if going(drill)][:_DRILLS_AT_ONCE]
        spent = sum(drill.draws for drill in ledger.drills)
        if not running or spent >= budget * (OVERTIME if ledger.drilled > _SUSPICIOUS else 1):
            return
        yield [(index, draws * (2 if ledger.drills[index].log_evidence > 0.5 else 1)) for index in running]


def unguided(budget_tokens: int) -> list[int]:
    """Indices into KINDS, for when nothing can be scored yet."""
    return list(itertools.islice(itertools.cycle(_ROTA), math.ceil(budget_tokens / REPLY_TOKENS)))
