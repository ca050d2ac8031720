"""`assay score`: grades a file of samples."""

import sys
from datetime import datetime
from typing import get_args

import click
import msgspec

from assay.records import printable
from assay.suites.livecodebench import DIFFICULTIES, Selection
from assay.suites.samples import Scores, score
from assay.suites.sandbox import Choice
from assay.suites.scoring import load_attempts

_SHOWN_FAILURES = 10
_DATE = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("suite")
@click.option(
    "--samples",
    required=True,
    metavar="FILE",
    help="JSONL: task_id, and solution, completion, reply or tool_calls.",
)
@click.option(
    "--data", multiple=True, metavar="FILE", help="A local copy of the suite. Default: download it."
)
@click.option("--extract", is_flag=True, help="Solutions are chat replies: take the code out of them first.")
@click.option("--release", metavar="NAME", help="LiveCodeBench files: v6 (default), release_v6, v4_v6...")
@click.option("--since", type=_DATE, metavar="YYYY-MM-DD", help="LiveCodeBench: the first contest day.")
@click.option("--until", type=_DATE, metavar="YYYY-MM-DD", help="LiveCodeBench: the last contest day.")
@click.option(
    "--difficulty",
    type=click.Choice(DIFFICULTIES, case_sensitive=False),
    multiple=True,
    help="LiveCodeBench: only these. Repeatable.",
)
@click.option(
    "--sandbox",
    type=click.Choice(get_args(Choice), case_sensitive=False),
    default="auto",
    help="How code is confined. 'none' runs it with all your rights.",
)
@click.option(
    "--jobs", type=click.IntRange(1, 256), metavar="N", help="Samples run at once. Default: one a core."
)
@click.option("--json", "as_json", is_flag=True, help="Print every sample's result as JSON.")
def command(
    suite: str,
    samples: str,
    data: tuple[str, ...],
    extract: bool,
    release: str | None,
    since: datetime | None,
    until: datetime | None,
    difficulty: tuple[str, ...],
    sandbox: Choice,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Score a file of samples on a task suite.

    SUITE is humaneval, mbpp, livecodebench, gsm8k, gsm8k-lm-eval, math500, bfcl, starter, or a file of
    your own tasks.
    The exit code is 0 whatever the score, and 2 if the samples could not be scored.

    \b
    Example:
      assay score humaneval --data HumanEvalPlus.jsonl.gz --samples samples.jsonl --json
    """
    selection = Selection(
        release, since.date() if since else None, until.date() if until else None, difficulty
    )
    loaded, attempts, note = load_attempts(suite, samples, data, selection, extract=extract)
    if note:
        click.echo(note, err=True)
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=len(attempts), label="Scoring", file=sys.stderr, hidden=hidden) as bar:
        scores = score(loaded, attempts, sandbox, jobs, lambda: bar.update(1))
    fenced = sum(f.outcome == "error" and "```" in attempts[f.sample][1] for f in scores.failures)
    if fenced and not extract:
        click.echo(
            f"{fenced} failed samples hold Markdown fences. If they are replies, add --extract.", err=True
        )
    click.echo(msgspec.json.encode(scores) if as_json else printable(_summary(scores)))


def _summary(scores: Scores) -> str:
    covered = f"{scores.tasks_sampled} of its {scores.tasks} tasks"
    confined = f", sandbox: {scores.sandbox}" if scores.sandbox else ""
    lines = [f"{scores.suite}: {len(scores.results)} samples for {covered}{confined}"]
    if scores.plus_pass_at_1 is None:
        lines.append(f"pass@1  {scores.base_pass_at_1:.1%}")
    else:
        lines.append(f"pass@1  {scores.base_pass_at_1:.1%} base, {scores.plus_pass_at_1:.1%} base and plus")
    lines += [f"        {share:.1%} {name}" for name, share in scores.parts.items()]
    lines.append(
        ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in sorted(scores.outcomes.items()))
    )
    for failure in scores.failures[:_SHOWN_FAILURES]:
        lines.append(" ".join(f"{failure.task_id} (sample {failure.sample + 1}): {failure.reason}".split()))
    if len(scores.failures) > _SHOWN_FAILURES:
        lines.append(f"--json lists the other {len(scores.failures) - _SHOWN_FAILURES} failures.")
    return "\n".join(lines)
