"""Which failure of a run is meant: a check's, one cause that fuzzing found, or one exchange's."""

from msgspec.structs import replace

from assay.audit.judging import judge_run
from assay.client.reply import parse
from assay.errors import InputError, RunError
from assay.evidence.run import Run
from assay.oracles.checks import Blame, Wrong
from assay.oracles.rulebook import all_rules
from assay.records import CANDIDATE, Exchange, Finding, Status


def is_failure(finding: Finding) -> bool:
    """Also one that did not gate: an extension, a waived one, or one that the baseline shares."""
    return finding.status is Status.FAIL or (
        finding.status is Status.INFO and bool(finding.figures.get("failed"))
    )


def failure_of(run: Run, name: str) -> Finding:
    findings = [finding for finding in judge_run(run).findings if finding.arm == CANDIDATE]
    failed = {finding.check: finding for finding in findings if is_failure(finding)}
    for cause in findings:
        if of_check := failed.get(cause.figures.get("check", "")):
            failed[cause.check] = replace(of_check, summary=cause.summary, exchanges=cause.exchanges)
    wanted = name.strip().lower()
    if wanted in failed:
        return failed[wanted]
    if exchange := run.exchanges.by_id(wanted):
        return _failure_in(exchange, list(failed.values()))
    if not failed:
        raise RunError(f"No check failed in {run.folder}, so there is nothing to shrink.")
    raise InputError(f"{name!r} is no check that failed in {run.folder}. Use one of: {', '.join(failed)}.")


def _failure_in(exchange: Exchange, failed: list[Finding]) -> Finding:
    """A finding cites only its first few exchanges, so the rules are asked too."""
    reply = parse(exchange)
    for rule in sorted(all_rules(), key=lambda rule: rule.check.blame is Blame.EXTENSION):
        if isinstance(wrong := rule(reply), Wrong):
            check = rule.check
            return Finding(check.id, exchange.arm, Status.FAIL, wrong, {}, (exchange.id,), check.expected)
    for finding in failed:
        if exchange.id in finding.exchanges:
            return replace(finding, exchanges=tuple(dict.fromkeys((exchange.id, *finding.exchanges))))
    raise InputError(f"No rule and no finding blames {exchange.id}. Give a check, or an id that one lists.")
