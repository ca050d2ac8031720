"""Calibrates, then samples and scores in rounds until the evidence or the budget ends the test."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec.structs import asdict

from assay.probes.distribution import schedule, stored
from assay.probes.distribution.options import DEFAULT_TOKENS as DEFAULT_TOKENS
from assay.probes.distribution.options import THOROUGH_TOKENS as THOROUGH_TOKENS
from assay.probes.distribution.options import Options, fresh_tokens
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.distribution.roles import Roles
from assay.probes.distribution.schedule import KINDS, LONG_MATCH, Kind
from assay.probes.distribution.stored import (
    CALIBRATION,
    DRAW,
    GREEDY,
    RESCORED_PASSAGES,
    SAMPLE,
    Stored,
    Text,
)
from assay.probes.distribution.trial import Trial
from assay.probes.framework import Arm, Session
from assay.probes.framework.session import each
from assay.records import Request
from assay.stats import allocation, repeats
from assay.stats.sampler import Sampler

_SELDOM_DRAFTED = 0.1  # drafts for each sampled token
_LONG_MATCHES = 32
_GREEDY_REPLIES, _GREEDY_TOKENS = 10, 20  # short, because greedy text soon falls into a loop
_FIRST_GREEDY_REPLIES = 3  # sent before all else, so that a short budget decides something
# A model that stops at once every time would need a request for each token of the budget.
_SPARE_REPLIES, _LEAST_TOKENS_A_REPLY = 30, 3


class Order(NamedTuple):
    key: str
    kind: Kind
    number: int  # of the prompt


# Its prompts are numbered beyond any that the test itself meets.
_CALIBRATION = [
    Order(f"{CALIBRATION}{n}", replace(KINDS[0], max_tokens=24), 1_000_000 + n)
    for n in range(stored.CALIBRATION_REPLIES)
]


async def collect(session: Session[Options]) -> None:
    if not any(arm.server.speculation.pinned for arm in session.view.arms):
        await _Collector(session).run()


def _greedy_orders(count: int) -> list[Order]:
    kinds = [replace(kind, sampler=Sampler(temperature=0.0), max_tokens=_GREEDY_TOKENS) for kind in KINDS]
    return [Order(f"{GREEDY}{n:03d}", kinds[n % len(kinds)], n) for n in range(count)]


def _next_orders(kinds: Iterable[Kind], asked: Counter[str]) -> list[Order]:
    """Gives each sample the next key, and the next prompt of its kind. `asked` is counted up."""
    orders = []
    for kind in kinds:
        orders.append(Order(f"{SAMPLE}{asked.total():06d}", kind, asked[kind.name]))
        asked[kind.name] += 1
    return orders


class _Collector:
    def __init__(self, session: Session[Options]) -> None:
        self.session, self.roles = session, Roles(session.view)
        arms = (session.reference, session.baseline, session.candidate, session.sibling)
        self.live = {arm.name: arm for arm in arms if arm}

    async def run(self) -> None:
        candidate, baseline = self.roles.candidate, self.roles.baseline
        arms = [self.roles.arms[name] for name in self.live]
        for arm in arms:
            await self._try_scoring(arm)
        scorer = self._first_live(self.roles.scorers(candidate))
        if scorer and candidate.name in self.live and candidate.passages:
            await self._score([scorer], await self._sample(candidate, _greedy_orders(_FIRST_GREEDY_REPLIES)))
        for arm in arms:
            await self._calibrate(arm)
        trial = await self._test(candidate)
        wrong_greedy = trial is not None and await self._greedy(trial)
        # A fault that the baseline shares is not the candidate's doing.
        if trial and (trial.flagged or wrong_greedy) and baseline and baseline.name in self.live:
            budget = min(2 * trial.ledger.tokens, self._budget(baseline)) if trial.flagged else 1
            control = await self._test(baseline, budget)
            if control and wrong_greedy:
                await self._greedy(control)
        if not candidate.cannot_score():  # for a later comparison with this run
            await self._score([candidate], candidate.passages)

    def _first_live(self, arms: list[Stored]) -> Stored | None:
        return next((arm for arm in arms if arm.name in self.live), None)

    def _budget(self, scorer: Stored | None) -> int:
        slow = scorer is not None and scorer.scoring.one_request_a_token
        return fresh_tokens(self.session.settings, self.session.options, slow)

    async def _sample(self, subject: Stored, orders: list[Order], **given: Any) -> list[Text]:
        """Every request has a seed of its own: a shared one makes honest replies look alike."""
        arm, scoring = self.live[subject.name], subject.scoring

        async def send(order: Order) -> None:
            key, kind, text = order.key, order.kind, order.kind.prompt(order.number)
            prompt = scoring.tokenized(await arm.send(f"prompt/{key}", scoring.tokenize(arm, text))) or text
            fields = asdict(kind.sampler) | given | {"tags": {"kind": kind.name}}
            seed = self.session.seed(key)
            await arm.send(key, scoring.sample(arm, prompt, kind.max_tokens, seed, **fields))

        await each(orders, send, self.session.settings.parallel)
        return list(filter(None, (subject.sample(order.key) for order in orders)))

    async def _score(self, scorers: list[Stored | None], texts: list[Text], cold: bool = False) -> None:
        """`cold` scores a second time, alone and with no cache."""
        distinct = {text.score_key(cold): text for text in texts}
        arms = [self.live[arm.name] for arm in scorers if arm and arm.name in self.live]
        jobs = [(arm, key, text.prompt, text.tokens, cold) for key, text in distinct.items() for arm in arms]
        await each(jobs, lambda job: Arm.rescore(*job), 1 if cold else self.session.settings.parallel)

    async def _try_scoring(self, subject: Stored) -> None:
        arm = self.live[subject.name]
        for number, passage in enumerate(PASSAGES):
            await arm.send(f"{stored.PASSAGE}{number}", subject.scoring.tokenize(arm, passage))
            if len(subject.passages) <= number:
                return
        await self._score([subject], subject.passages[:1])

    async def _calibrate(self, subject: Stored) -> None:
        """Measures the arm's noise. Only a second arm needs its scores of all the passages."""
        if subject.name != "sibling" and not subject.cannot_score():
            twice = subject.passages[:RESCORED_PASSAGES]
            await self._score([subject], subject.passages if len(self.roles.arms) > 1 else twice)
            await self._score([subject], twice, cold=True)
            await self._score([subject], await self._sample(subject, _CALIBRATION, scored=True))
        await self.live[subject.name].read_counters(stored.COUNTERS_BEFORE)

    async def _test(self, subject: Stored, budget: int | None = None) -> Trial | None:
        if not subject.passages:
            return None
        scorer, sibling = map(self._first_live, (self.roles.scorers(subject), self.roles.siblings(subject)))
        if scorer is not subject:  # If they add different start tokens, their own do not pair.
            await self._score([scorer], subject.passages)
        if subject.name not in self.live:
            await self._score([scorer, sibling], subject.texts(SAMPLE, GREEDY))
            return self.roles.stored_trial(subject)
        if scorer is None:
            await self._keep_for_later(subject)
            return None
        trial, budget = self.roles.trial(subject, scorer, sibling), budget or self._budget(scorer)
        may_draft = subject.view.server.speculation.enabled is not False
        await self._fresh(trial, budget, may_draft)
        if may_draft and subject.drafted is not False:
            await self._repeat_choices(trial, budget)
        return trial

    async def _fresh(self, trial: Trial, budget: int, may_draft: bool) -> None:
        subject, arm, asked = trial.subject, self.live[trial.subject.name], Counter[str]()

        async def play(kinds: list[Kind]) -> None:
            texts = await self._sample(subject, _next_orders(kinds, asked))
            await self._score([trial.scorer, trial.sibling], texts)
            trial.catch_up(asked.total())

        for turns in schedule.rounds(trial.ledger, budget, trial.alpha, may_draft):
            await play([KINDS[turn] for turn in turns])
            if trial.broken or asked.total() > _SPARE_REPLIES + trial.ledger.tokens / _LEAST_TOKENS_A_REPLY:
                break
        await arm.read_counters(stored.COUNTERS_AFTER)
        drafts = subject.drafts
        seldom = drafts is not None and drafts < _SELDOM_DRAFTED * trial.ledger.tokens
        if seldom and subject.speculates and not trial.flagged and not trial.broken:
            await play([LONG_MATCH] * _LONG_MATCHES)
            await arm.read_counters(stored.COUNTERS_LAST)

    async def _repeat_choices(self, trial: Trial, budget: int) -> None:
        """Asks again for positions of earlier replies, starting one token before each."""
        arm, scoring = self.live[trial.subject.name], trial.subject.scoring
        places, sent = trial.choose_repeats(), 0
        for turns in allocation.repeat_rounds(trial.ledger, budget, trial.alpha):
            if trial.broken:
                return
            requests: list[tuple[str, Request]] = []
            for place in (places[index] for index, draws in turns for _ in range(draws)):
                key, text = f"{DRAW}{sent + len(requests):07d}", trial.settled[place.reply].text
                prompt = text.prompt + text.tokens[: place.at - 1]
                fields = asdict(repeats.SAMPLER) | {"tags": {"source": text.reply.key, "position": place.at}}
                request = scoring.sample(arm, prompt, repeats.DRAW_TOKENS, self.session.seed(key), **fields)
                requests.append((key, request))
            sent += len(await arm.send_all(requests))
            trial.catch_up_draws(sent)

    async def _keep_for_later(self, subject: Stored) -> None:
        """No arm can score now, but a later run may."""
        orders = _next_orders(schedule.unguided(self._budget(None)), Counter())
        if await self._sample(subject, orders[:1]):
            await self._sample(subject, orders[1:])
            await self.live[subject.name].read_counters(stored.COUNTERS_AFTER)
            await self._sample(subject, _greedy_orders(_GREEDY_REPLIES))

    async def _greedy(self, trial: Trial) -> bool:
        """Whether greedy decoding went wrong. One stray token earns a longer look."""
        usual = _GREEDY_REPLIES * (4 if self.session.settings.thorough else 1)
        for count in (usual, 3 * usual):
            if trial.subject.name in self.live:
                await self._score([trial.scorer], await self._sample(trial.subject, _greedy_orders(count)))
            found = trial.shortfalls(trial.greedy_replies()[0])
            if found.wrong or not found.beyond:
                break
        return found.wrong
