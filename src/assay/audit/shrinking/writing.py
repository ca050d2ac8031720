"""Fills the folder: the scenario, the script and the issue, or the audit that alone can tell the failure."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from assay.audit.replay import curl_command
from assay.audit.shrinking import ingredients
from assay.audit.shrinking.charges import Freedom
from assay.audit.shrinking.issue import issue_markdown
from assay.audit.shrinking.result import ISSUE, SCENARIO, SCRIPT, Reached, Shrunk
from assay.audit.shrinking.script import script_for
from assay.audit.shrinking.search import Search
from assay.audit.tries import HitRate
from assay.client.masking import public_url
from assay.client.transport import encode_body
from assay.evidence.run import Run
from assay.oracles.rulebook import all_rules
from assay.probes.framework import Arm
from assay.probes.framework.registry import all_probes
from assay.probes.framework.rerun import replay_command
from assay.quoting import shell_command
from assay.records import CANDIDATE, Finding
from assay.report.commands import repeat_commands
from assay.scenariofile import write_scenario
from assay.settings import Settings

_ONLY_THE_PROBE = "No single scenario shows this failure: it takes the probe's own test, over many replies."
_NOT_REPEATED = (
    "The failure did not come again. It may be mended, be rare, or need state that the server has lost."
)
_KEPT = {
    Freedom.STEPS: "The requests are as the audit sent them, since the model itself might fail others.",
    Freedom.FIELDS: "The texts are as the audit sent them, since the model itself might fail others.",
}


class Findings(NamedTuple):
    search: Search
    rate: HitRate
    freedom: Freedom
    further_needs: list[str]
    is_smallest: bool
    stopped: str


def write_scenario_files(run: Run, finding: Finding, folder: Path, found: Findings, arm: Arm) -> Shrunk:
    search, rate = found.search, found.rate
    scenario, failed = search.accepted[-1]
    failed = next(filter(search.is_hit, rate.shown), failed)
    scenario = replace(scenario, playings=(rate if rate.tries else search.rate).playings)
    rules = {rule.check.id: rule.check.expected for rule in all_rules()}
    expected = rules.get(failed.check) or finding.expected or finding.check
    script = script_for(scenario, failed, rate, expected, arm)
    requests = [reply.request for reply in failed.replies.values()]
    by_assay = replay_command(SCENARIO, arm.server, arm.settings)
    shrunk = Shrunk(
        check=finding.check,
        reached=Reached.SMALLEST if found.is_smallest else Reached.CUT_SHORT,
        folder=str(folder),
        problem=str(failed.wrong),
        command=shell_command(["python", SCRIPT, arm.url]) if script else by_assay,
        note=found.stopped or _KEPT.get(found.freedom, ""),
        scenario=scenario,
        hits=rate.hits,
        tries=rate.tries,
        request_bytes=sum(len(encode_body(request)) for request in requests),
        curl=curl_command(arm.url, requests[0]) if len(requests) == 1 else None,
        files=(SCENARIO, *([SCRIPT] if script else []), ISSUE),
    )
    if found.is_smallest and found.freedom > Freedom.STEPS:
        kept = ingredients.ingredients(scenario)
        needs = ingredients.measured([*kept, *found.further_needs], scenario, failed)
        spare = [one for one in ingredients.ingredients(search.accepted[0][0]) if one not in kept]
        cause = ingredients.sentence(needs, spare)
        shrunk = replace(shrunk, needs=tuple(needs), not_needed=tuple(spare), cause=cause)
    folder.mkdir(parents=True, exist_ok=True)
    write_scenario(scenario, folder / SCENARIO)
    if script:
        (folder / SCRIPT).write_text(script, "utf-8")
    issue = issue_markdown(shrunk, expected, arm.server, run.manifest.arms[CANDIDATE], failed.culprit)
    (folder / ISSUE).write_text(issue, "utf-8")
    return shrunk


def write_command(run: Run, finding: Finding, folder: Path, url: str, stopped: str | None) -> Shrunk:
    """`stopped` is None where no scenario could tell, and else says why the tries ended, if early."""
    shrunk = Shrunk(
        check=finding.check,
        reached=Reached.COMMAND if stopped is None else Reached.NOT_REPEATED,
        folder=str(folder),
        problem=finding.summary,
        command=shortest_audit(run, finding, url),
        note=_ONLY_THE_PROBE if stopped is None else f"{_NOT_REPEATED} {stopped}".strip(),
        files=(ISSUE,),
    )
    audited = run.manifest.arms[CANDIDATE]
    folder.mkdir(parents=True, exist_ok=True)
    issue = issue_markdown(shrunk, finding.expected or finding.check, audited.server, audited, None)
    (folder / ISSUE).write_text(issue, "utf-8")
    return shrunk


def shortest_audit(run: Run, finding: Finding, url: str) -> str:
    """The run's own command, with only the probe that failed and only that probe's options."""
    manifest = run.manifest
    cited = [exchange.probe for exchange in filter(None, map(run.exchanges.by_id, finding.exchanges))]
    names = [name for name in (finding.check.partition(".")[0], *cited) if name in manifest.probes]
    probes = tuple(names[:1]) or manifest.probes
    own = {
        option
        for name in probes
        if name in all_probes()
        for option in all_probes()[name].options.__struct_fields__
    }

    def narrowed(settings: Settings) -> Settings:
        options = {name: value for name, value in settings.options.items() if name in own}
        required = tuple(check for check in settings.require if check == finding.check)
        return replace(settings, probes=probes, skip=(), options=options, require=required, waive=())

    arms = {
        name: replace(arm, settings=narrowed(arm.settings), command=()) for name, arm in manifest.arms.items()
    }
    arms[CANDIDATE].server = replace(arms[CANDIDATE].server, url=public_url(url))
    alone = replace(manifest, settings=narrowed(manifest.settings), probes=probes, arms=arms)
    return "\n".join(repeat_commands(alone, {}))
