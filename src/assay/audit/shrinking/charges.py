"""Finds the oracles that can tell a probe's failure without the probe.

A probe judges by keys and by other replies of its run, which a smaller request does not have. So each reply
that its finding cites is put before the oracles that a scenario can name, and those that convict it are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from msgspec.structs import replace

from assay.audit.shrinking import amendments
from assay.audit.shrinking.history import api_of, generates, steps_of
from assay.audit.tries import leaked
from assay.client.reply import parse
from assay.evidence.run import Run
from assay.oracles.checks import Blame, Rule, Wrong
from assay.oracles.equivalence import shared_length
from assay.oracles.expectations import RESTATED, holds, unexpected
from assay.oracles.near_ties import difference
from assay.oracles.restatements import NEAR_TIE
from assay.oracles.rulebook import all_rules
from assay.probes.framework.sweep import ISOLATED
from assay.probes.load.answers import ANSWERS
from assay.probes.scenario import CONTROL, EXPECTS, HOLDS
from assay.records import Ask, Exchange, Finding, Kind, Reply, Server
from assay.scenarios import Expectation, Scenario, Step

_SAMPLED_REPLIES = 40  # of those that a finding does not cite
_LONG_ANSWER_CHARACTERS = 200  # A sound model may slip somewhere in more.
_AROUND_THE_BREAK = 12  # characters of a long answer, on each side of the first wrong one


class Freedom(IntEnum):
    """How much may change before a healthy server could fail too."""

    STEPS = 1  # only the circumstance
    FIELDS = 2  # also fields, tools and turns, but no text and no limit
    TEXT = 3


@dataclass(frozen=True)
class Charge:
    """One cited exchange, and how a scenario is to judge it."""

    check: str
    culprit: Exchange
    freedom: Freedom = Freedom.TEXT
    expectation: Expectation | None = None
    control: Exchange | None = None  # or, with an expectation, the exchange that it is compared with
    amended: Ask | None = None  # in place of the culprit's, so that its reply shows what is judged

    @property
    def stands_alone(self) -> bool:
        """Its own exchanges would show the fault, so their passing shows that it is gone.

        An amended ask is one guess of several, and an adapter's reply is spoilt by another's request.
        """
        is_mixed_up = self.check == CONTROL.id and self.culprit.request.adapter is not None
        return self.amended is None and not is_mixed_up

    def scenario(self, beside: Sequence[Exchange], server: Server) -> Scenario:
        exchanges = [self.culprit, *filter(None, [self.control]), *beside]
        steps = tuple(map(self.judged, steps_of(exchanges, server)))
        # A step that only warms the cache would seem needless, if an earlier playing had done the same.
        by_stream = self.control is not None and len({step.ask.stream for step in steps}) == len(steps) == 2
        fresh = self.check in (EXPECTS.id, CONTROL.id, ISOLATED.id) and not by_stream
        fresh |= self.expectation is Expectation.EXPECTED_TEXTS
        return Scenario(steps=steps, check=self.check, verbatim=True, fresh=fresh)

    def judged(self, step: Step) -> Step:
        """A fault of state strikes any step that has a known answer, and not always the same one."""
        if step.id == self.culprit.id:
            return self._as_culprit(step)
        if self.expectation is Expectation.SAME_REPLY and self.control and step.id == self.control.id:
            return replace(step, ask=amendments.with_logprobs(step.ask, amendments.RANKED_TOKENS))
        if self.check == EXPECTS.id and not step.is_cancelled:
            return replace(step, expects=_codes(step.tags))
        return step

    def _as_culprit(self, step: Step) -> Step:
        if self.check == EXPECTS.id or self.expectation is Expectation.EXPECTED_TEXTS:
            step = _with_known_answer(step, parse(self.culprit))
        if self.amended:
            step = replace(step, ask=self.amended.but(opens_reasoning=step.ask.opens_reasoning))
        other = self.control.id if self.control else None
        if self.expectation:
            return replace(step, holds=(*step.holds, self.expectation), compared_with=other)
        # No rule judges a reply of the kind `control`.
        kind = Kind.TRIAL if step.kind is Kind.CONTROL else step.kind
        return replace(step, kind=kind, control=other or step.control)


def _codes(tags: dict[str, object]) -> tuple[str, ...]:
    codes = tags.get("codes")
    return tuple(map(str, codes)) if isinstance(codes, list | tuple) else ()


def _with_known_answer(step: Step, reply: Reply) -> Step:
    """The least that the reply fell short of: its codes, the place where a long answer broke, or all."""
    by_codes, answer = replace(step, expects=_codes(reply.tags)), reply.tags.get("answer")
    if unexpected(reply, by_codes) or not isinstance(answer, str):
        return by_codes
    if len(answer) <= _LONG_ANSWER_CHARACTERS:
        return replace(step, answer=answer)
    right = shared_length(reply.answer.strip(), answer)
    return replace(step, expects=(answer[max(0, right - _AROUND_THE_BREAK) : right + _AROUND_THE_BREAK],))


def cited_by(run: Run, finding: Finding) -> list[Exchange]:
    exchanges = filter(None, map(run.exchanges.by_id, finding.exchanges))
    return [exchange for exchange in exchanges if exchange.arm == finding.arm and generates(exchange)]


_Cited = list[tuple[Exchange, Reply]]


def _replies(run: Run, finding: Finding) -> _Cited:
    return [(exchange, parse(exchange)) for exchange in cited_by(run, finding)]


def charges(run: Run, finding: Finding) -> list[Charge]:
    """The nearest to the finding's own check come first."""
    cited = _replies(run, finding)
    own_rules = [rule for rule in all_rules() if rule.check.id == finding.check]
    own = [*_by_rules(own_rules, cited), *_by_expectations(finding.check, cited)]
    if own:
        return own
    others = [rule for rule in all_rules() if rule.check.blame is not Blame.EXTENSION]
    return [
        *_by_leak(cited),
        *_by_known_answer(cited, is_right_alone=finding.check == ANSWERS.id),
        *_by_control(cited),
        *(charge for charge in _by_rules(others, cited) if not _is_everywhere(run, finding, charge)),
    ]


def guesses(run: Run, finding: Finding) -> list[Charge]:
    """With logprobs, one reply may show what took the probe many. If none does, that proves nothing."""
    return [
        Charge(HOLDS.id, exchange, expectation=expectation, amended=amendments.scored(reply.ask))
        for expectation, restated in RESTATED.items()
        if restated.needs_logprobs and finding.check in restated.checks
        for exchange, reply in _replies(run, finding)
    ]


def _by_rules(rules: list[Rule], cited: _Cited) -> Iterator[Charge]:
    for rule in rules:
        freedom = Freedom.FIELDS if rule.check.blame is Blame.SAMPLED else Freedom.TEXT
        for exchange, reply in cited:
            if isinstance(rule(reply), Wrong):
                yield Charge(rule.check.id, exchange, freedom)


def _by_expectations(check: str, cited: _Cited) -> Iterator[Charge]:
    for expectation, restated in RESTATED.items():
        freedom = Freedom.FIELDS if restated.depends_on_model else Freedom.TEXT
        for exchange, reply in cited if check in restated.checks else ():
            if isinstance(holds(expectation, reply), Wrong):
                yield Charge(HOLDS.id, exchange, freedom, expectation)
            elif expectation is Expectation.WHOLE_PROMPT and reply.ok:
                for ask in amendments.padded(reply):
                    yield Charge(HOLDS.id, exchange, freedom, expectation, amended=ask)
            elif restated.compares and exchange is cited[0][0]:
                others = _counterparts(expectation, cited)
                yield from (Charge(HOLDS.id, exchange, freedom, expectation, other) for other in others)


def _counterparts(expectation: Expectation, cited: _Cited) -> Iterator[Exchange]:
    """Those with the prompt of the first cited exchange, beside which that one is wrong."""
    (culprit, reply), *others = cited
    for exchange, other in others:
        if _shown_to_the_model(reply.ask) != _shown_to_the_model(other.ask):
            continue
        is_only_circumstance = api_of(culprit) is api_of(exchange) and _plain(reply.ask) == _plain(other.ask)
        if expectation is Expectation.SAME_REPLY and is_only_circumstance:
            continue  # A control tells which other requests it needs.
        outcome = holds(expectation, reply, other=other)
        if isinstance(outcome, Wrong) or outcome is NEAR_TIE:
            yield exchange


def _shown_to_the_model(ask: Ask) -> tuple[object, ...]:
    return (ask.text, ask.prompt, ask.tools, ask.format)


def _plain(ask: Ask) -> Ask:
    return ask.but(stream=False, cache_salt=None, extra=ask.extra if ask.has_unknown_fields else {})


def _by_leak(cited: _Cited) -> Iterator[Charge]:
    replies = [reply for _, reply in cited]
    return (Charge(ISOLATED.id, exchange) for exchange, reply in cited if leaked(reply, replies))


def _by_known_answer(cited: _Cited, *, is_right_alone: bool) -> Iterator[Charge]:
    """Where the ask is wrong alone too, only the audit has shown that the model can answer it as it is."""
    wrong = [
        exchange
        for exchange, reply in cited
        if reply.ok and unexpected(reply, _with_known_answer(Step(exchange.id, reply.ask), reply))
    ]
    yield from (Charge(EXPECTS.id, exchange) for exchange in wrong)
    for exchange in () if is_right_alone else wrong:  # Otherwise a miss alone would be the model's own.
        yield Charge(HOLDS.id, exchange, Freedom.STEPS, Expectation.EXPECTED_TEXTS)


def _by_control(cited: _Cited) -> Iterator[Charge]:
    """Two greedy replies to one prompt that differ. The plainer, or else the earlier, is the control."""
    greedy = [(exchange, reply) for exchange, reply in cited if reply.ok and reply.ask.is_greedy]
    greedy.sort(key=lambda pair: (pair[1].ask.stream, pair[1].started_at))
    for place, (exchange, reply) in enumerate(greedy):
        for control, plain in greedy[:place]:
            same_prompt = (reply.ask.turns, reply.ask.prompt) == (plain.ask.turns, plain.ask.prompt)
            if same_prompt and difference(reply, plain):
                yield Charge(CONTROL.id, exchange, control=control)
                break


def _is_everywhere(run: Run, finding: Finding, charge: Charge) -> bool:
    """A rule that most other replies of the probe break too shows another fault than this finding's."""
    [rule] = (rule for rule in all_rules() if rule.check.id == charge.check)
    ids = run.exchanges.ids_of(charge.culprit.probe, finding.arm)
    uncited = [one for one in ids if one not in finding.exchanges][:_SAMPLED_REPLIES]
    replies = [parse(one) for one in filter(None, map(run.exchanges.by_id, uncited)) if generates(one)]
    return 2 * sum(isinstance(rule(reply), Wrong) for reply in replies) > len(replies)
