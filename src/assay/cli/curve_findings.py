"""Prints the findings of a curve command, file by file, and exits with their verdict."""

import itertools
from collections import Counter
from typing import NoReturn

import click
from msgspec.structs import replace

from assay.cli.tables import STYLES, banner, console, say
from assay.cli.values import assignments
from assay.errors import InputError
from assay.evidence.run import pretty_json
from assay.records import Finding, Result, Status, Verdict

_WAIVABLE = ("curve.logs", "curve.thinking", "curve.provenance")


def waived(findings: list[Finding], entries: tuple[str, ...]) -> list[Finding]:
    """Only checks that call for a reviewer's judgement can be waived, never those of the numbers."""
    reasons = {
        f"curve.{name.removeprefix('curve.')}": why for name, why in assignments("--waive", entries).items()
    }
    if not all(why.strip() for why in reasons.values()) or not reasons.keys() <= set(_WAIVABLE):
        raise InputError(f"--waive takes CHECK=REASON, for one of: {', '.join(_WAIVABLE)}.")
    return [
        replace(
            f,
            status=Status.INFO,
            waived=reasons[f.check],
            summary=f"waived ({reasons[f.check]}): {f.summary}",
        )
        if f.check in reasons and f.status in (Status.FAIL, Status.INCONCLUSIVE)
        else f
        for f in findings
    ]


def result_of(findings: list[Finding]) -> Result:
    counts = Counter(finding.status for finding in findings)
    verdict = (
        Verdict.PASS if counts[Status.PASS] and not counts[Status.INCONCLUSIVE] else Verdict.INCONCLUSIVE
    )
    return Result(
        verdict=Verdict.FAIL if counts[Status.FAIL] else verdict,
        findings=tuple(findings),
        reason=", ".join(f"{counts[s]} {s}" for s in Status if counts[s] and s is not Status.INFO),
        skipped=counts[Status.SKIPPED],
    )


def print_findings(result: Result) -> None:
    out = console()
    for where, findings in itertools.groupby(result.findings, lambda finding: finding.arm):
        say(out, where, "bold")
        for finding in findings:
            line = f"  {finding.status:<12} {finding.check.removeprefix('curve.'):<10} {finding.summary}"
            say(out, line, "" if finding.status is Status.PASS else STYLES.get(finding.status, "dim"))
    say(out, "")
    banner(out, result.verdict, result.reason)


def finish(findings: list[Finding], as_json: bool) -> NoReturn:
    result = result_of(findings)
    if as_json:
        click.echo(pretty_json(result), nl=False)
    else:
        print_findings(result)
    raise click.exceptions.Exit(result.verdict.exit_code)
