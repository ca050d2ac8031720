"""Prompts on which only the candidate slipped, in a way that a healthy model also may now and then."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from assay.oracles.checks import RIGHT, Blame, Rule, Wrong
from assay.oracles.confirmation import Trial
from assay.oracles.rules.validity import VALIDITY
from assay.probes.completion.code import CODE_RULE
from assay.probes.framework import ArmView


class Suspect(NamedTuple):
    key: str
    rule: Rule
    problem: Wrong


def find(baseline: ArmView, candidate: ArmView, keys: Iterable[str]) -> Iterator[Suspect]:
    rules = [rule for rule in (*VALIDITY, CODE_RULE) if rule.check.blame is Blame.SAMPLED]
    for key in keys:
        control, reply = baseline.reply(key), candidate.reply(key)
        if control is None or reply is None:
            continue
        for rule in rules:
            problem = rule(reply)
            if isinstance(problem, Wrong) and rule(control) is RIGHT:
                yield Suspect(key, rule, problem)
                break


def trials(baseline: ArmView, candidate: ArmView, suspect: Suspect) -> list[Trial]:
    found = [Trial(wrong=True)]
    for number in count(1):
        control, retry = (arm.reply(f"{suspect.key}~{number}") for arm in (baseline, candidate))
        if control is None or retry is None:
            break
        found.append(Trial(isinstance(suspect.rule(retry), Wrong), suspect.rule(control) is not RIGHT))
    return found
