"""Spends a budget of tokens by the evidence so far. Choosing from the past never makes a bet unfair."""

import itertools
import math
from collections.abc import Iterator, Sequence

from assay.stats.ledger import Ledger
from assay.stats.repeats import DRAW_TOKENS, RepeatedChoice

OVERTIME = 3  # suspicious evidence may spend this many times the budget
REPEAT_SHARE = 0.5  # repeated choices may spend this much again as fresh replies
_SUSPICIOUS = math.log(2)

_ROUND = 3  # replies between two looks at the evidence
_SURVEY_TOKENS = 700  # wrong temperatures and filters show by now
_EARLY_TOKENS = 1100  # most faults show by now, so later rounds are larger and batch better
_PROMISING_KIND = 2.0  # log evidence at which one kind of request gets two thirds of a round
_ONE_BET_AHEAD = 2.5  # log evidence; the mixture hides a lone bet for a long time

_CHOICES_AT_ONCE = 3
_NEAR_CAP = 3.2  # log evidence at which a choice has given nearly all that it may
_PROMISING_CHOICE = 0.5  # log evidence at which a choice gets twice the draws
_HEAD_START = 0.27  # log evidence that a new choice may lose; the bar then rises with its draws


def reply_rounds(
    ledger: Ledger, budget_tokens: int, alpha: float, survey: Sequence[int], learning: Sequence[int] | None
) -> Iterator[list[int]]:
    """Each round's kinds of request. Settle a round in `ledger` before asking for the next.

    Kinds are taken in turn from `survey`, and later from `learning`, which is None where nothing drafts.
    """
    early = itertools.cycle(survey)
    late = itertools.cycle(learning) if learning else early
    while ledger.log_evidence < -math.log(alpha):
        # Learning has a price, so a learner that is still ahead has probably found something.
        ahead = ledger.learnt > 0 or max(ledger.by_lean().values()) > _ONE_BET_AHEAD
        stays_ahead = ahead and learning is not None and ledger.tokens >= _EARLY_TOKENS
        suspicious = ledger.log_evidence > _SUSPICIOUS or stays_ahead
        if ledger.tokens >= budget_tokens * (OVERTIME if suspicious else 1):
            return
        rota = late if ledger.tokens >= _SURVEY_TOKENS else early
        kind, won = ledger.best_kind()
        size = _ROUND * (1 if ledger.tokens < _EARLY_TOKENS else 2)
        favoured = [kind] * (2 * size // 3) if won > _PROMISING_KIND else []
        yield favoured + list(itertools.islice(rota, size - len(favoured)))


def repeat_rounds(ledger: Ledger, budget_tokens: int, alpha: float) -> Iterator[list[tuple[int, int]]]:
    """Each round's indices into `ledger.choices`, best first, with how many draws to make of each."""
    budget = budget_tokens * REPEAT_SHARE / DRAW_TOKENS
    draws, patience = max(8, round(budget / 100)), max(30, budget / 8)

    def going(choice: RepeatedChoice) -> bool:
        """Most contexts show nothing, so each is dropped early unless it promises."""
        promising = (
            choice.draws < 2 * draws or choice.log_evidence > choice.draws / patience / 2 - _HEAD_START
        )
        return promising and choice.log_evidence < _NEAR_CAP

    def due(choice: RepeatedChoice) -> int:
        return draws * (2 if choice.log_evidence > _PROMISING_CHOICE else 1)

    while ledger.log_evidence < -math.log(alpha):
        running = [index for index, choice in enumerate(ledger.choices) if going(choice)][:_CHOICES_AT_ONCE]
        if not running or ledger.draws >= budget * (OVERTIME if ledger.repeated > _SUSPICIOUS else 1):
            return
        yield [(index, due(ledger.choices[index])) for index in running]
