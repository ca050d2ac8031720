"""Whether two messages of the user in a row both reach the prompt, as the user's."""

from collections.abc import Iterator

from assay.oracles.checks import NOT_APPLICABLE, Outcome, Skipped, Wrong, observation_of
from assay.oracles.rules.prompts import unopened_turn
from assay.probes.framework import ArmView, Observation
from assay.probes.template.conversations import asked_twice
from assay.probes.template.shown import expected, shown_prompt

ASKED_TWICE = "asked-twice"


def observe(arm: ArmView) -> Iterator[Observation]:
    shown, wanted = shown_prompt(arm, ASKED_TWICE), expected(arm, ASKED_TWICE)
    # Many templates take only turns that alternate.
    outcome = _judged(shown.text) if shown.text else Skipped(shown.failure or "its prompt is not shown")
    if isinstance(outcome, Wrong) and wanted and isinstance(_judged(wanted.renderings[0].text), Wrong):
        outcome = Skipped("the model's own template does no better")
    yield observation_of(ASKED_TWICE, shown.exchanges, outcome)


def _judged(prompt: str) -> Outcome:
    turns = asked_twice().turns
    if any(turn.text not in prompt for turn in turns[-2:]):
        return Wrong("one of two messages of the user in a row does not reach the prompt", "lost")
    outcome = unopened_turn(turns, prompt)
    return Skipped("no marker opens every turn of the user") if outcome is NOT_APPLICABLE else outcome
