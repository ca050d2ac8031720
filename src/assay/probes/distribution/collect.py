"""Calibrates, then samples and scores in rounds until the evidence or the budget ends the test."""

import itertools
from collections import Counter
from dataclasses import replace

from assay.probes.distribution import schedule
from assay.probes.distribution.asking import Asker, Order
from assay.probes.distribution.options import Options
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.distribution.roles import Roles
from assay.probes.distribution.schedule import KINDS, LONG_MATCH, Kind
from assay.probes.distribution.stored import (
    CALIBRATION,
    DRILL,
    GREEDY,
    RESCORED_PASSAGES,
    SAMPLE,
    Stored,
    passage_key,
)
from assay.probes.distribution.trial import Scored, Trial, read_scored, shortfalls
from assay.probes.framework import Session
from assay.stats import drills
from assay.stats.sampler import Sampler

DEFAULT_TOKENS, THOROUGH_TOKENS = 1700, 20_000
SLOW_SCORER_TOKENS = 1400  # where scoring a token costs as much as sampling it
_SELDOM_DRAFTED = 0.1  # drafts for each sampled token
_LONG_MATCHES = 32
_GREEDY_REPLIES, _GREEDY_TOKENS = 10, 20  # short, because greedy text soon falls into a loop
# Its prompts are numbered beyond any that the test itself meets.
_CALIBRATION = [Order(f"{CALIBRATION}{n}", replace(KINDS[0], max_tokens=24), 1_000_000 + n) for n in range(3)]


async def collect(session: Session[Options]) -> None:
    if not any(arm.server.speculation.pinned for arm in session.view.arms):
        await _Collector(session).run()


def _greedy_orders(numbers: range) -> list[Order]:
    kinds = [replace(kind, sampler=Sampler(temperature=0.0), max_tokens=_GREEDY_TOKENS) for kind in KINDS]
    return [Order(f"{GREEDY}{n:03d}", kinds[n % len(kinds)], n) for n in numbers]


def _may_draft(subject: Stored) -> bool:
    return subject.view.server.speculation.enabled is not False


class _Numbering:
    """Gives each sample the next key, and the next prompt of its kind."""

    def __init__(self) -> None:
        self._asked = Counter[str]()

    def orders(self, kinds: list[Kind]) -> list[Order]:
        orders = []
        for kind in kinds:
            orders.append(Order(f"{SAMPLE}{self.total:06d}", kind, self._asked[kind.name]))
            self._asked[kind.name] += 1
        return orders

    @property
    def total(self) -> int:
        return self._asked.total()


class _Collector:
    def __init__(self, session: Session[Options]) -> None:
        self.session, self.roles, self.ask = session, Roles(session.view), Asker(session)

    async def run(self) -> None:
        for name in self.ask.live:
            await self._prepare(self.roles.arms[name])
        trial = await self._test(self.roles.candidate)
        wrong_greedy = trial is not None and await self._greedy(trial)
        # A fault that the baseline shares is not the candidate's doing.
        baseline = self.roles.baseline
        if trial and (trial.flagged or wrong_greedy) and baseline and baseline.name in self.ask.live:
            budget = min(2 * trial.ledger.tokens, self._budget(baseline)) if trial.flagged else 1
            if (control := await self._test(baseline, budget)) and wrong_greedy:
                await self._greedy(control)

    async def _prepare(self, stored: Stored) -> None:
        """Finds out whether the arm can score, has it score the fixed passages, and measures its noise."""
        arm, texts = self.ask.live[stored.name], []
        await arm.get("counters/before", "/metrics")
        for number, passage in enumerate(PASSAGES):
            await arm.send(passage_key(number), stored.scoring.tokenize(arm, passage))
            if (text := stored.passage(number)) is None:
                return
            texts.append(text)
        await self.ask.score([stored], texts[:1])
        if stored.cannot_score() or stored.name == "sibling":
            return
        await self.ask.score([stored], texts[1:])
        await self.ask.score([stored], texts[:RESCORED_PASSAGES], cold=True)
        await self.ask.score([stored], await self.ask.sample(stored, _CALIBRATION, scored=True))

    def _budget(self, scorer: Stored | None) -> int:
        usual = SLOW_SCORER_TOKENS if scorer and scorer.scoring.one_request_a_token else DEFAULT_TOKENS
        return self.session.options.distribution_tokens or (
            THOROUGH_TOKENS if self.session.settings.thorough else usual
        )

    async def _test(self, subject: Stored, budget: int | None = None) -> Trial | None:
        if subject.passage(0) is None:
            return None
        scorer, sibling = (
            next((arm for arm in arms if arm.name in self.ask.live), None)
            for arms in (self.roles.scorers(subject), self.roles.siblings(subject))
        )
        if scorer and scorer is not subject:  # If they add different start tokens, their own do not pair.
            await self.ask.score([scorer], filter(None, map(subject.passage, range(len(PASSAGES)))))
        if subject.name not in self.ask.live:
            texts = map(subject.sample, subject.keys(SAMPLE) + subject.keys(GREEDY))
            await self.ask.score([scorer, sibling], filter(None, texts))
            return self.roles.stored_trial(subject)
        if scorer is None:
            await self._keep_for_later(subject)
            return None
        trial, budget = self.roles.trial(subject, scorer, sibling), budget or self._budget(scorer)
        await self._fresh(trial, budget)
        if _may_draft(subject) and subject.drafted is not False:
            await self._drill(trial, budget)
        return trial

    async def _fresh(self, trial: Trial, budget: int) -> None:
        subject, numbering = trial.subject, _Numbering()

        async def play(kinds: list[Kind]) -> None:
            texts = await self.ask.sample(subject, numbering.orders(kinds))
            await self.ask.score([trial.scorer, trial.sibling], texts)
            trial.catch_up(numbering.total)

        for turns in schedule.rounds(trial.ledger, budget, trial.alpha, _may_draft(subject)):
            await play([KINDS[turn] for turn in turns])
            # A model that stops at once every time would need a request for each token of the budget.
            if trial.broken or numbering.total > 30 + trial.ledger.tokens / 3:
                break
        await self.ask.live[subject.name].get("counters/after", "/metrics")
        drafts = subject.drafts
        seldom = drafts is not None and drafts < _SELDOM_DRAFTED * trial.ledger.tokens
        if seldom and subject.speculates and not trial.flagged and not trial.broken:
            await play([LONG_MATCH] * _LONG_MATCHES)
            await self.ask.live[subject.name].get("counters/last", "/metrics")

    async def _drill(self, trial: Trial, budget: int) -> None:
        numbers, sent = itertools.count(), 0
        trial.choose_drills()
        for turns in schedule.drill_rounds(trial.ledger, budget, trial.alpha):
            if trial.broken:
                return
            choices = [trial.choices[index] for index, draws in turns for _ in range(draws)]
            draws = {f"{DRILL}{next(numbers):07d}": (scored.text, at) for scored, at in choices}
            await self.ask.repeat(trial.subject, draws, drills.SAMPLER, schedule.DRILL_TOKENS)
            trial.catch_up_drills(sent := sent + len(draws))

    async def _keep_for_later(self, subject: Stored) -> None:
        """No arm can score now, but a later run may."""
        orders = _Numbering().orders([KINDS[turn] for turn in schedule.unguided(self._budget(None))])
        if await self.ask.sample(subject, orders[:1]):
            await self.ask.sample(subject, orders[1:])
            await self.ask.live[subject.name].get("counters/after", "/metrics")
            await self.ask.sample(subject, _greedy_orders(range(_GREEDY_REPLIES)))

    async def _greedy(self, trial: Trial) -> bool:
        """Whether greedy decoding went wrong. One stray token earns a longer look."""
        subject, usual = trial.subject, _GREEDY_REPLIES * (4 if self.session.settings.thorough else 1)
        for numbers in (range(usual), range(usual, 3 * usual)):
            if subject.name in self.ask.live:
                await self.ask.score([trial.scorer], await self.ask.sample(subject, _greedy_orders(numbers)))
            read = (read_scored(subject, trial.scorer, key) for key in subject.keys(GREEDY))
            found = shortfalls([scored for scored in read if isinstance(scored, Scored)], trial.noise)
            if found.wrong or not found.beyond:
                break
        return found.wrong
