"""Finds the oracles that can tell a probe's failure without the probe.

A probe judges by keys and by other replies of its run, which a smaller request does not have. So each reply
that its finding cites is put before the oracles that a scenario can name, and those that convict it are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from msgspec.structs import replace

from assay.audit.shrinking.history import generates, steps_of
from assay.audit.tries import leaked
from assay.client.reply import parse
from assay.evidence.run import Run
from assay.oracles.checks import Blame, Rule, Wrong
from assay.oracles.expectations import RESTATED, holds
from assay.oracles.known_answers import missed
from assay.oracles.near_ties import difference
from assay.oracles.rulebook import all_rules
from assay.probes.framework.sweep import ISOLATED
from assay.probes.scenario import CONTROL, EXPECTS, HOLDS
from assay.records import Exchange, Finding, Kind, Reply, Server
from assay.scenarios import Expectation, Scenario, Step

_PADDING = " a" * 200  # more words than the rest of a short chat has tokens
_SAMPLED_REPLIES = 40  # of those that a finding does not cite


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
    control: Exchange | None = None
    padded_turn: int | None = None  # made so long that the count of tokens shows whether it arrives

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
        is_culprit = step.id == self.culprit.id
        by_answer = self.check == EXPECTS.id or (
            is_culprit and self.expectation is Expectation.EXPECTED_TEXTS
        )
        if by_answer and not step.is_cancelled:
            step = replace(step, expects=_codes(step.tags))
        if not is_culprit:
            return step
        if self.padded_turn is not None:
            turns = list(step.ask.turns)
            turns[self.padded_turn] = replace(
                turns[self.padded_turn], content=turns[self.padded_turn].text + _PADDING
            )
            step = replace(step, ask=step.ask.but(turns=tuple(turns)))
        if self.expectation:
            return replace(step, holds=(*step.holds, self.expectation))
        # No rule judges a reply of the kind `control`.
        kind = Kind.TRIAL if step.kind is Kind.CONTROL else step.kind
        return replace(step, kind=kind, control=self.control.id if self.control else step.control)


def _codes(tags: dict[str, object]) -> tuple[str, ...]:
    codes = tags.get("codes")
    return tuple(map(str, codes)) if isinstance(codes, list | tuple) else ()


def cited_by(run: Run, finding: Finding) -> list[Exchange]:
    exchanges = filter(None, map(run.exchanges.by_id, finding.exchanges))
    return [exchange for exchange in exchanges if exchange.arm == finding.arm and generates(exchange)]


def charges(run: Run, finding: Finding) -> list[Charge]:
    """The nearest to the finding's own check come first."""
    cited = [(exchange, parse(exchange)) for exchange in cited_by(run, finding)]
    own_rules = [rule for rule in all_rules() if rule.check.id == finding.check]
    own = [*_by_rules(own_rules, cited), *_by_expectations(finding.check, cited)]
    if own:
        return own
    others = [rule for rule in all_rules() if rule.check.blame is not Blame.EXTENSION]
    return [
        *_by_leak(cited),
        *_by_known_answer(cited),
        *_by_control(cited),
        *(charge for charge in _by_rules(others, cited) if not _is_everywhere(run, finding, charge)),
    ]


_Cited = list[tuple[Exchange, Reply]]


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
            elif expectation is Expectation.WHOLE_PROMPT and reply.ok and not reply.prompt_text:
                for place in reversed(range(len(reply.ask.turns))):
                    yield Charge(HOLDS.id, exchange, freedom, expectation, padded_turn=place)


def _by_leak(cited: _Cited) -> Iterator[Charge]:
    replies = [reply for _, reply in cited]
    return (Charge(ISOLATED.id, exchange) for exchange, reply in cited if leaked(reply, replies))


def _by_known_answer(cited: _Cited) -> Iterator[Charge]:
    """Where the ask is wrong alone too, only the audit has shown that the model can answer it as it is."""
    wrong = [one for one, reply in cited if reply.ok and _codes(reply.tags) and missed(reply)]
    yield from (Charge(EXPECTS.id, exchange) for exchange in wrong)
    yield from (Charge(HOLDS.id, exchange, Freedom.STEPS, Expectation.EXPECTED_TEXTS) for exchange in wrong)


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
