"""`replay --judge`: plays a scenario, or some exchanges of a run as one, and gives a verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from assay.audit.folders import output_folder
from assay.audit.judging import judge_run
from assay.audit.replay import load
from assay.audit.runner import check
from assay.audit.shrinking.charges import Charge, charges
from assay.audit.shrinking.failures import is_failure
from assay.audit.shrinking.history import api_of, generates, steps_of
from assay.audit.shrinking.writing import shortest_audit
from assay.audit.tries import refuse_unknown_check
from assay.errors import InputError
from assay.evidence.run import Run, refuse_occupied
from assay.records import Exchange, Result
from assay.scenariofile import read_scenario, write_scenario
from assay.scenarios import Scenario

_PLAYINGS = 5  # A sampled failure need not come in the first.


def judge_scenario(file: str | Path, url: str, require: Sequence[str] = (), **how: Any) -> Result:
    """The check that the scenario is meant to show must be judged, and gates even if it is an extension."""
    scenario = read_scenario(file)
    refuse_unknown_check(scenario)
    required = (*require, *filter(None, [scenario.check]))
    return check(url, probes="scenario", scenario=str(file), require=required, **how)


def judge_exchanges(
    folder: str | Path, ids: Sequence[str], url: str | None, out: str | Path | None = None, **how: Any
) -> Result:
    """The scenario that it plays is saved beside the new run."""
    stored = load(folder, ids, url)
    if not stored[0].trusted:
        raise InputError(f"--judge sends your key, so name the server yourself: add --url {stored[0].url}")
    exchanges = [one.exchange for one in stored]
    if other := next((exchange for exchange in exchanges if not generates(exchange)), None):
        raise InputError(f"{other.id} asks for no reply, so it cannot be judged. Leave it out, or --judge.")
    with Run.open(Path(folder).expanduser()) as run:
        found = _charges_against(run, exchanges, stored[0].url)
        controls = [charge.control for charge in found if charge.control]
        steps = steps_of([*exchanges, *controls], run.manifest.arms[exchanges[0].arm].server)
    for charge in found:
        steps = list(map(charge.judged, steps))
    steps = [replace(step, holds=tuple(dict.fromkeys(step.holds))) for step in steps]
    new_run = output_folder(out, resume=False)
    refuse_occupied(new_run)
    file = new_run.absolute().with_name(f"{new_run.absolute().name}.scenario.jsonl")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_scenario(Scenario(steps=tuple(steps), verbatim=True, playings=_PLAYINGS), file)
    how.setdefault("api", api_of(found[0].culprit if found else exchanges[0]))
    required = list(dict.fromkeys(charge.check for charge in found))
    return judge_scenario(file, stored[0].url, required, out=new_run, **how)


def _charges_against(run: Run, exchanges: list[Exchange], url: str) -> list[Charge]:
    """The oracle for each failure that cites them. With none, a replay would pass falsely."""
    ids, found = {exchange.id for exchange in exchanges}, []
    for finding in filter(is_failure, judge_run(run).findings):
        if ids.isdisjoint(finding.exchanges):
            continue
        own = [charge for charge in charges(run, finding) if charge.culprit.id in ids and charge.stands_alone]
        if not own:
            raise InputError(
                f"{finding.check} failed by its probe's own test, which a replay of these exchanges cannot "
                f"repeat. Run: {shortest_audit(run, finding, url)}"
            )
        found += [charge for charge in own if charge.check == own[0].check]
    return found
