"""Finds the fewest differences between two commands that change the outcome."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from assay.audit.bisecting.result import Boundary, both_ends, no_boundary
from assay.audit.bisecting.trials import Outcome, Trial, Trials, Variant
from assay.audit.launch import leading_variables
from assay.audit.minimising import Minimiser
from assay.client.masking import public_command
from assay.quoting import shell_command

Words = tuple[str, ...]
_FLAG = re.compile(r"--?[A-Za-z]")  # A negative number is a value.


class Part(NamedTuple):
    """A variable, the program, or a flag with its values, as each command has it. One may lack it."""

    good: Words
    bad: Words

    def __str__(self) -> str:
        return shell_command(public_command(self.bad)) if self.bad else f"no {_name(self.good)}"


def _groups(command: Sequence[str]) -> list[Words]:
    variables = leading_variables(command)
    groups: list[Words] = [*((word,) for word in variables), ()]
    for word in command[len(variables) :]:
        if _FLAG.match(word):
            groups.append(())
        groups[-1] += (word,)
    return [group for group in groups if group]


def _name(group: Words) -> str:
    return group[0].partition("=")[0]


def aligned(good_command: Sequence[str], bad_command: Sequence[str]) -> list[Part]:
    """In the order of both, so that a flag may come twice, or have to come before a positional word."""
    good, bad = _groups(good_command), _groups(bad_command)
    programs = [len(leading_variables(command)) for command in (good_command, bad_command)]
    names = [
        ["" if place == program else _name(group) for place, group in enumerate(groups)]
        for groups, program in zip((good, bad), programs, strict=True)
    ]
    parts: list[Part] = []
    for kind, good_start, good_end, bad_start, bad_end in SequenceMatcher(
        None, names[0], names[1]
    ).get_opcodes():
        ours, theirs = good[good_start:good_end], bad[bad_start:bad_end]
        if kind == "equal":
            parts += map(Part, ours, theirs)
        else:  # A group that has only moved stays where the good command has it.
            parts += [Part(group, group if group in bad else ()) for group in ours]
            parts += [Part((), group) for group in theirs if group not in good]
    return parts


def search_flags(trials: Trials, parts: list[Part]) -> Boundary:
    def trial(changed: Sequence[int]) -> Trial:
        words = [word for at, part in enumerate(parts) for word in (part.bad if at in changed else part.good)]
        told = ", ".join(str(parts[at]) for at in changed)
        return trials.of(Variant(f"the good command with {told}" if told else "the good command", words))

    minimiser = Minimiser([at for at, part in enumerate(parts) if part.good != part.bad], least=1)
    first, last = both_ends(lambda: trial([]), lambda: trial(minimiser.kept))
    if nothing := no_boundary(first, last):
        return nothing
    before = None
    while minimiser.kept != before:  # Dropping one difference may make another needless.
        before = minimiser.kept
        for fewer in minimiser.candidates():
            if trial(fewer).outcome is last.outcome:
                minimiser.kept = fewer
    culprits, mends = tuple(str(parts[at]) for at in minimiser.kept), last.outcome is Outcome.PASSES
    summary = f"The failure {'is mended by' if mends else 'needs only'} {' and '.join(culprits)}."
    return Boundary(summary, culprits, mends, is_exact=True)
