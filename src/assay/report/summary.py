"""What the comment, the terminal and the page all say about a run, for a reader who does not know Assay."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from assay.client.masking import public_url
from assay.evidence.manifest import Manifest
from assay.evidence.run import Run, is_run
from assay.records import BASELINE, CANDIDATE, Finding, Result, Status, Verdict
from assay.report import commands, content, opening, table
from assay.report.differences import Difference, differences
from assay.report.examples import Examples, examples
from assay.settings import Settings

NO_DIFFERENCE = "The servers show no difference in their settings, though they do not show every setting."
_UNLABELLED = " Name the change with --label and --baseline-label."
_LISTED_DIFFERENCES = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """In the order that it is told. Any text in it may come from a server, so each format escapes it."""

    sentence: str
    names: dict[str, str]  # by arm, the baseline first
    rows: list[table.Row]
    notes: list[str]
    differences: list[Difference] = field(default_factory=list)
    differences_remark: str = ""
    problems: list[Finding]
    known: list[Finding]  # faults that do not gate
    remarks: list[Finding]  # results that the table does not hold
    examples: Examples | None = None
    not_covered: list[str]
    next_step: str = ""  # what would decide an inconclusive run
    commands: list[str] = field(default_factory=list)  # they repeat it, with what `next_step` changes
    configuration: dict[str, str] = field(default_factory=dict)

    @property
    def is_comparison(self) -> bool:
        return BASELINE in self.names


def summary_of(result: Result, settings: Settings | None = None) -> Summary:
    """Reads the result's folder, if it has one. `settings` stand in for those that are stored there."""
    if not (result.run and is_run(result.run)):
        return _of_findings(result, settings.labels if settings else {})
    with Run.open(result.run) as run:
        run.manifest.settings = settings or run.manifest.settings
        return of_run(run.manifest, result, run)


def of_run(manifest: Manifest, result: Result, run: Run | None = None) -> Summary:
    """Without the open `run`, it quotes no reply."""
    labels = {arm: manifest.arms[arm].label for arm in (BASELINE, CANDIDATE) if arm in manifest.arms}
    rows, found, problems = table.rows(manifest, result), differences(manifest), content.problems(result)
    undecided = result.verdict is Verdict.INCONCLUSIVE
    changes = commands.deciding_changes(manifest, problems) if undecided else {}
    if BASELINE in labels:
        change = opening.what_changed(labels[BASELINE], labels.get(CANDIDATE, ""), found)
        sentence = opening.of_comparison(change, result, rows)
    else:
        sentence = opening.of_check(_server(manifest), result)
    return Summary(
        sentence=sentence,
        names={arm: label or arm.capitalize() for arm, label in labels.items()} or {CANDIDATE: "Candidate"},
        rows=rows,
        notes=table.notes(rows, result),
        differences=found[:_LISTED_DIFFERENCES],
        differences_remark=_differences_remark(found, labels),
        problems=problems,
        known=_known(result),
        remarks=_remarks(result, rows),
        examples=examples(run, problems) if run else None,
        not_covered=content.not_shown(manifest, result),
        next_step=_next_step(manifest, result, changes) if undecided else "",
        commands=commands.repeat_commands(manifest, changes),
        configuration=content.configuration(manifest),
    )


def _of_findings(result: Result, labels: Mapping[str, str]) -> Summary:
    """For a verdict that has no run folder, such as that of two sample files."""
    rows = table.rows(None, result)
    change = opening.what_changed(labels.get(BASELINE, ""), labels.get(CANDIDATE, "the candidate"), ())
    skipped = [f"{f.check}: {f.summary}" for f in result.findings if f.status is Status.SKIPPED]
    return Summary(
        sentence=opening.of_comparison(change, result, rows),
        names={arm: labels.get(arm, arm.capitalize()) for arm in (BASELINE, CANDIDATE)},
        rows=rows,
        notes=table.notes(rows, result),
        problems=content.problems(result),
        known=_known(result),
        remarks=_remarks(result, rows),
        not_covered=["Anything but these scores: no server was asked", *skipped],
    )


def _server(manifest: Manifest) -> str:
    if CANDIDATE not in manifest.arms:
        return "The server"
    arm = manifest.arms[CANDIDATE]
    return f"The server {arm.label}" if arm.label else f"The server at {public_url(arm.server.url)}"


def _differences_remark(found: list[Difference], labels: dict[str, str]) -> str:
    if len(found) > _LISTED_DIFFERENCES:
        return f"{len(found) - _LISTED_DIFFERENCES} more settings differ."
    if found or BASELINE not in labels:
        return ""
    return NO_DIFFERENCE if labels.get(CANDIDATE) else NO_DIFFERENCE + _UNLABELLED


def _known(result: Result) -> list[Finding]:
    return sorted(filter(content.is_known, result.findings), key=lambda finding: not finding.waived)


def _remarks(result: Result, rows: list[table.Row]) -> list[Finding]:
    """A score's own words stay, since they say how small a drop could hide."""
    in_table = {check for row in rows for check in row.checks} - {"tasks.score"}
    headlines = filter(content.is_headline, result.findings)
    return [f for f in headlines if f.check not in in_table and not content.is_known(f)]


def _next_step(manifest: Manifest, result: Result, changes: commands.Values) -> str:
    if changes:
        return f"Run it again {commands.changes_in_words(changes)}, as the command below does."
    if content.problems(result):
        return ""  # Each open question gives its own advice.
    idle = [name for name in manifest.settings.probes if name in result.not_covered]
    if idle and len(idle) < len(manifest.probes):
        return f"This server gives {', '.join(idle)} nothing to test. Take that out of --probes."
    return "None of these probes had anything to test on this server. Run others, or leave --probes out."
