"""One finding for each oracle, one for each cause, and one that says what was covered."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, count
from typing import Any

from assay.client.request_schema import listed_fields
from assay.oracles.checks import NOT_APPLICABLE, Outcome, Skipped, Wrong, observation_of
from assay.probes.framework import ArmView, Observation, View, tally
from assay.probes.framework.control import decision, outcome_of
from assay.probes.framework.rerun import with_rerun
from assay.probes.fuzz.causes import (
    EXPLAINED,
    FINISHED,
    ORACLES,
    PLAN,
    REFUSED,
    Cause,
    causes_of,
    suspect_key,
    trials_of,
)
from assay.probes.fuzz.collecting import SCHEMA_KEY, Options
from assay.probes.fuzz.playing import Oracle, Playing, Unsent
from assay.probes.fuzz.survey import abilities_of
from assay.records import Finding, Status
from assay.traffic.generator.dimensions import FIELDS, Case, spelt

_MOST_NAMED = 6  # in a summary; the figures have all


def judge(view: View[Options]) -> Iterator[Finding]:
    seen: dict[tuple[str, str], list[Observation]] = defaultdict(list)
    coverage = _Coverage()
    for arm in view.arms:
        causes = causes_of(arm)
        for playing in _playings(view, arm):
            if arm is view.candidate:
                coverage.add(playing)
            for oracle in ORACLES if playing.reply.ok else ():
                if observation := _observe(playing, oracle, causes):
                    seen[arm.name, oracle.check.id].append(observation)
    for oracle in ORACLES:
        finding = tally(view, oracle.check, lambda arm: seen[arm.name, oracle.check.id])  # noqa: B023
        if finding.status is not Status.SKIPPED or seen[view.candidate.name, oracle.check.id]:
            yield finding if oracle.is_certain else with_rerun(finding, view)
    yield from _cause_findings(view)
    yield coverage.finding(view.candidate)


def _playings(view: View[Any], arm: ArmView) -> Iterator[Playing]:
    """A budget may have cut the last round, in which some cases were not sent."""
    last = len(arm.note_keys(FINISHED))
    for number in count():
        if playing := Playing.stored(view, arm, f"case{number}"):
            yield playing
        elif number >= last:
            return


def _observe(playing: Playing, oracle: Oracle, causes: list[Cause]) -> Observation | None:
    try:
        outcome = _outcome(playing, oracle)
    except Unsent:
        outcome = Skipped("its control was not sent")
    if outcome is NOT_APPLICABLE:
        return None
    if not isinstance(outcome, Wrong):
        return observation_of(playing.key, (playing.reply.id,), outcome)
    own = (cause for cause in causes if cause.explains(oracle.check.id, outcome.symptom, playing.case))
    cause = next(own, None)
    least = Playing.stored(playing.view, playing.arm, cause.key) if cause else None
    if cause is None or least is None:
        return observation_of(playing.key, playing.exchanges, outcome)
    needs = f"It needs {_needs(cause.needs)}. A guess: {oracle.check.cause}"
    cited = (*least.exchanges, *playing.exchanges)
    return observation_of(playing.key, cited, Wrong(outcome, outcome.symptom, needs))


def _outcome(playing: Playing, oracle: Oracle) -> Outcome:
    outcome, arm, suspect = oracle.judge(playing), playing.arm, suspect_key(playing.key, oracle)
    if not isinstance(outcome, Wrong) or oracle.is_certain:
        return outcome
    if oracle.control_fails and oracle.control_fails(playing):
        return Skipped("beyond the model: its control fails too")
    if arm.note(EXPLAINED + suspect):
        return Skipped("it has the cause of a failure that was confirmed")
    trials = trials_of(playing.view, arm, playing.key, oracle)
    return outcome_of(decision(arm, suspect, trials), outcome, trials)


def _needs(case: Case) -> str:
    return spelt(case) or "nothing but a plain request"


def _cause_findings(view: View[Any]) -> Iterator[Finding]:
    """These only inform: the finding of the check itself gates, and may be waived."""
    arm = view.candidate
    for number, cause in enumerate((one for one in causes_of(arm) if one.check != REFUSED), 1):
        least = Playing.stored(view, arm, cause.key)
        yield Finding(
            f"fuzz.cause_{number}",
            arm.name,
            Status.INFO,
            f"{cause.check} fails with {_needs(cause.needs)}: {cause.problem}",
            {"check": cause.check, "needs": cause.needs},
            least.exchanges if least else (),
        )


class _Coverage:
    def __init__(self) -> None:
        self.cases = self.longest_prompt = self.longest_reply = 0
        self.values: set[tuple[str, str]] = set()
        self.pairs: set[tuple[tuple[str, str], ...]] = set()

    def add(self, playing: Playing) -> None:
        reply = playing.reply
        if reply.ok:
            self.cases += 1
            self.values |= playing.case.items()
            self.pairs |= set(combinations(sorted(playing.case.items()), 2))
            self.longest_prompt = max(self.longest_prompt, reply.usage.prompt_tokens or 0)
            self.longest_reply = max(
                self.longest_reply, (reply.usage.completion_tokens or 0) // reply.choices
            )

    def finding(self, arm: ArmView) -> Finding:
        plan, abilities, schema = arm.note(PLAN), abilities_of(arm), arm.reply(SCHEMA_KEY)
        refused = {_needs(one.needs): one.problem for one in causes_of(arm) if one.check == REFUSED}
        if not (self.cases and plan and abilities):
            why = next(iter(refused.values()), "none got a reply")
            return Finding("fuzz.coverage", arm.name, Status.SKIPPED, f"no case was served: {why}")
        listed = listed_fields(schema) if schema else None
        unknown = None if listed is None else sorted(listed - FIELDS)
        summary = f"{self.cases:,} cases covered {len(self.values)} of {plan['values']} values"
        summary += f" and {len(self.pairs):,}" + (
            f" of {plan['pairs']:,} pairs" if plan["pairs"] else " pairs"
        )
        summary += (
            f", with prompts of up to {self.longest_prompt:,} tokens and replies of {self.longest_reply:,}"
        )
        summary += _listed("Refused", list(refused), "; ") + _listed("Not tried", list(abilities.lacks))
        summary += _listed("Fields of its OpenAPI document that are not covered", unknown or [])
        figures = {
            "cases": self.cases,
            "values": len(self.values),
            "possible_values": plan["values"],
            "pairs": len(self.pairs),
            "possible_pairs": plan["pairs"] or None,
            "longest_prompt_tokens": self.longest_prompt,
            "longest_reply_tokens": self.longest_reply,
            "refused": refused,
            "not_tried": abilities.lacks,
            "fields_not_covered": unknown,
        }
        return Finding("fuzz.coverage", arm.name, Status.INFO, summary, figures)


def _listed(title: str, names: list[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f". {title}: {separator.join(names[:_MOST_NAMED])}{more}" if names else ""
