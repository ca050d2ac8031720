"""Finds the fewest differences between two commands that change the outcome."""

import re
from collections.abc import Sequence

from assay.audit.bisecting.result import Boundary, both_ends, no_boundary
from assay.audit.bisecting.trials import Outcome, Trial, Trials, Variant, leading_variables
from assay.audit.minimising import Minimiser
from assay.client.masking import public_command
from assay.quoting import shell_command

Parts = dict[str, list[str]]  # the words of each variable and flag, by its name
_PROGRAM = ""  # the words before the first flag
_FLAG = re.compile(r"--?[A-Za-z]")  # A negative number is a value.


def parts_of(command: Sequence[str]) -> Parts:
    variables = leading_variables(command)
    parts: Parts = {word.partition("=")[0]: [word] for word in variables}
    current = parts.setdefault(_PROGRAM, [])
    for word in command[len(variables) :]:
        if _FLAG.match(word):
            current = parts.setdefault(word.partition("=")[0], [])
        current.append(word)
    return parts


def _mixed(good: Parts, bad: Parts, changed: Sequence[str]) -> list[str]:
    """The good command, with these parts as the bad one has them."""
    names = sorted(good | bad, key=lambda name: (name.startswith("-"), name == _PROGRAM))
    return [word for name in names for word in (bad if name in changed else good).get(name, ())]


def search_flags(trials: Trials, good_command: Sequence[str], bad_command: Sequence[str]) -> Boundary:
    good, bad = parts_of(good_command), parts_of(bad_command)

    def told(name: str) -> str:
        return shell_command(public_command(bad[name])) if name in bad else f"no {name}"

    def trial(changed: Sequence[str]) -> Trial:
        name = f"the good command with {', '.join(map(told, changed))}" if changed else "the good command"
        return trials.of(Variant(name, _mixed(good, bad, changed)))

    minimiser = Minimiser([name for name in good | bad if good.get(name) != bad.get(name)], least=1)
    first, last = both_ends(lambda: trial([]), lambda: trial(minimiser.kept))
    if nothing := no_boundary(first, last):
        return nothing
    before = None
    while minimiser.kept != before:  # Dropping one difference may make another needless.
        before = minimiser.kept
        for fewer in minimiser.candidates():
            if trial(fewer).outcome is last.outcome:
                minimiser.kept = fewer
    culprits, mends = tuple(map(told, minimiser.kept)), last.outcome is Outcome.PASSES
    summary = f"The failure {'is mended by' if mends else 'needs only'} {' and '.join(culprits)}."
    return Boundary(summary, culprits, mends, is_exact=True)
