"""Holds every generation of a run to the rules, parsing each exchange only once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from assay.client.reply import parse
from assay.evidence.run import Run
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Undecided, Wrong, observation_of
from assay.oracles.rulebook import all_rules
from assay.oracles.rules.validity import VALIDITY
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.session import MARKER
from assay.probes.framework.tally import Check, Observation, tally
from assay.probes.framework.view import ArmView, View
from assay.records import CANDIDATE, Finding, Kind, Reply, Status

RETRY = "retry"  # the tag of a fresh try of a suspect
_GRAVEST_FIRST = (Status.FAIL, Status.INCONCLUSIVE, Status.INFO, Status.PASS, Status.SKIPPED)
ISOLATED = Check(
    "protocol.isolation",
    "no reply holds another request's marker",
    "State leaks between requests: a reused slot, a cache entry served to the wrong prompt, or mixed-up "
    "streams. Treat it as a privacy fault, and retry with the prefix cache off.",
)


class _Seen(NamedTuple):
    probe: str
    key: str
    outcomes: tuple[Outcome, ...]  # one for each rule
    foreign_markers: tuple[str, ...]
    natural: bool
    retry: bool

    @property
    def unusable(self) -> bool:
        return any(isinstance(outcome, Wrong | Undecided) for outcome in self.outcomes[: len(VALIDITY)])


class Sweep:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._seen: dict[str, dict[str, _Seen]] = defaultdict(dict)
        self._marker_sources: dict[str, dict[str, str]] = defaultdict(dict)
        self._controls: set[str] = set()
        self._shared: dict[tuple[Outcome, ...], tuple[Outcome, ...]] = {}

    def see(self, probe: str, reply: Reply) -> None:
        if reply.id in self._seen[reply.arm] or reply.id in self._controls:
            return
        own = set(MARKER.findall(msgspec.json.encode(reply.request).decode()))
        for marker in own:
            self._marker_sources[reply.arm].setdefault(marker, reply.id)
        if reply.request.kind is Kind.CONTROL:
            self._controls.add(reply.id)
            return
        outcomes = tuple(rule(reply) for rule in all_rules())
        if all(outcome is RIGHT or outcome is NOT_APPLICABLE for outcome in outcomes):
            outcomes = self._shared.setdefault(outcomes, outcomes)  # Most replies share one, to save memory.
        foreign = tuple(marker for marker in MARKER.findall(_all_written(reply)) if marker not in own)
        natural, retry = reply.request.kind is Kind.NATURAL, bool(reply.tags.get(RETRY))
        self._seen[reply.arm][reply.id] = _Seen(
            probe, f"{probe}/{reply.key}", outcomes, foreign, natural, retry
        )

    def add_to(self, findings: list[Finding], view: View[Any]) -> list[Finding]:
        """Where a probe has judged its own replies by a rule's check, the rule adds those of the others."""
        self._see_the_rest({arm.name for arm in view.arms})
        findings = list(findings)
        places = {finding.check: place for place, finding in enumerate(findings) if finding.arm == CANDIDATE}
        for number, rule in enumerate(all_rules()):
            place = places.get(rule.check.id)
            left_out = None if place is None else rule.check.id.partition(".")[0]
            finding = tally(view, rule.check, partial(self._observe, number, left_out))
            if place is not None:
                findings[place] = _joined(findings[place], finding)
            elif finding.status is not Status.SKIPPED:  # A rule that applied to nothing was not left out.
                findings.append(finding)
        if self._marker_sources[CANDIDATE]:
            findings.append(tally(view, ISOLATED, self._leaks))
        return [*findings, *self._mostly_broken(view)]

    def _see_the_rest(self, arms: set[str]) -> None:
        journal = self._run.exchanges
        for probe, arm in journal.groups():
            for exchange_id in journal.ids_of(probe, arm) if arm in arms else ():
                unseen = exchange_id not in self._seen[arm] and exchange_id not in self._controls
                if unseen and (exchange := journal.by_id(exchange_id)):
                    self.see(probe, parse(exchange))
        for arm in arms:  # The pilot comes last, so that a finding quotes a probe's exchange where it can.
            self._seen[arm] = dict(sorted(self._seen[arm].items(), key=lambda i: (i[1].probe == PILOT, i[0])))

    def _observe(self, rule_number: int, left_out: str | None, arm: ArmView) -> Iterator[Observation]:
        for exchange_id, seen in self._seen[arm.name].items():
            outcome = seen.outcomes[rule_number]
            if outcome is not NOT_APPLICABLE and seen.probe != left_out:
                observation = observation_of(seen.key, (exchange_id,), outcome)
                yield observation._replace(retry=True) if seen.retry else observation

    def _leaks(self, arm: ArmView) -> Iterator[Observation]:
        sources = self._marker_sources[arm.name]
        for exchange_id, seen in self._seen[arm.name].items():
            if marker := next((marker for marker in seen.foreign_markers if marker in sources), None):
                problem = (
                    f"the reply holds {marker}, which only another request ({sources[marker]}) was given"
                )
                yield Observation(seen.key, (exchange_id, sources[marker]), problem)
            else:
                yield Observation(seen.key, (exchange_id,))

    def _mostly_broken(self, view: View[Any]) -> Iterator[Finding]:
        """Being no worse than a broken baseline proves nothing."""
        if view.baseline is None:
            return
        (theirs, their_examples), (ours, our_examples) = map(self._unusable_share, view.arms)
        if theirs > 0.5 and ours > 0.5:
            yield Finding(
                "completion.usable",
                CANDIDATE,
                Status.INCONCLUSIVE,
                f"both arms fail most replies (baseline {theirs:.0%}, candidate {ours:.0%})",
                {"baseline_failed_share": theirs, "failed_share": ours},
                (*their_examples, *our_examples),
                "most replies of at least one arm are usable",
                "The arms share a fault, or the budget is too small. Run `assay check` on the baseline.",
            )

    def _unusable_share(self, arm: ArmView) -> tuple[float, list[str]]:
        """Of all replies or of the natural ones, whichever is worse, with some examples."""
        replies = [item for item in self._seen[arm.name].items() if item[1].probe != PILOT]
        groups = (replies, [item for item in replies if item[1].natural])
        return max((_share_and_examples(group) for group in groups if group), default=(0.0, []))


def _share_and_examples(replies: list[tuple[str, _Seen]]) -> tuple[float, list[str]]:
    unusable = [exchange_id for exchange_id, seen in replies if seen.unusable]
    return len(unusable) / len(replies), unusable[:3]


def _all_written(reply: Reply) -> str:
    def parts(choice: Reply) -> Iterable[str]:
        return (choice.reasoning_field, choice.content, *(call.arguments for call in choice.tool_calls))

    return " ".join(part for choice in reply.each_choice for part in parts(choice))


def _joined(own: Finding, of_others: Finding) -> Finding:
    """The graver of the two. Others' replies never turn a check that its probe left untested into a pass."""
    graver = _GRAVEST_FIRST.index(of_others.status) < _GRAVEST_FIRST.index(own.status)
    if graver and of_others.status is not Status.PASS:
        return of_others
    counts = {"other_cases": of_others.figures["cases"], "other_failed": of_others.figures["failed"]}
    return replace(own, figures=own.figures | counts)
