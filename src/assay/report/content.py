"""Words and selections of findings that every format shares, for a run, a matrix or a curve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.errors import RunError
from assay.evidence.manifest import ArmRecord, Manifest
from assay.evidence.matrix import Comparison, Matrix, Row
from assay.evidence.run import VERDICT
from assay.evidence.summaries import read_summary
from assay.probes.framework.registry import all_options, all_probes, value_of
from assay.records import BASELINE, CANDIDATE, Finding, Result, Status
from assay.settings import Role, Settings, flag_name

_HEADLINES = (
    "run.canary",
    "run.prompts_",
    "acceptance.length",
    "distribution.",
    "perplexity.",
    "tasks.score",
    "run.budget",
    "fuzz.coverage",
    "load.client",
    "load.trace",
)
_AREAS = {
    "acceptance": "speculative drafts",
    "adapters": "LoRA adapters",
    "cache": "the prefix cache",
    "completion": "ordinary replies",
    "context": "long prompts",
    "distribution": "token probabilities",
    "fuzz": "generated requests",
    "load": "answers under load",
    "routes": "the other APIs",
    "log": "the server's log",
    "protocol": "the API's format",
    "reasoning": "reasoning blocks",
    "sampling": "sampling parameters",
    "scenario": "scenario files",
    "stream": "streaming",
    "structured": "structured output",
    "text": "sampled text",
    "tasks": "task scores",
    "template": "the chat template",
    "tools": "tool calls",
}


def area_name(check: str) -> str:
    """Plain words for a probe, or for the probe of a check."""
    area = check.partition(".")[0]
    return _AREAS.get(area, area)


def problems(result: Result) -> list[Finding]:
    return gating(result.findings)


def gating(findings: Sequence[Finding]) -> list[Finding]:
    return [f for status in (Status.FAIL, Status.INCONCLUSIVE) for f in findings if f.status is status]


def is_known(finding: Finding) -> bool:
    """A fault that does not gate: it is waived, or the baseline has it too."""
    return bool(finding.waived or finding.figures.get("pre_existing"))


def is_headline(finding: Finding) -> bool:
    """Worth a line at the top, though it does not gate."""
    measured = finding.status in (Status.PASS, Status.INFO) and finding.check.startswith(_HEADLINES)
    is_of_a_soak = (
        finding.check == "load.answers" and finding.status is Status.PASS and finding.figures["is_soak"]
    )
    return measured or is_known(finding) or is_of_a_soak


def label(finding: Finding) -> str:
    return finding.check + ("" if finding.arm == CANDIDATE else f" ({finding.arm})")


def with_waiver(finding: Finding) -> str:
    return f"waived ({finding.waived}): {finding.summary}" if finding.waived else finding.summary


def cause_title(finding: Finding) -> str:
    return "To decide it" if finding.status is Status.INCONCLUSIVE else "Likely cause"


def describe_arm(arm: ArmRecord) -> str:
    server, drafting = arm.server, arm.server.speculation
    parts = [
        arm.label,
        " ".join(filter(None, (server.dialect, server.version))),
        server.model.rpartition("/")[2],
    ]
    if drafting.enabled:
        parts.append(f"{(drafting.method or 'with').rpartition('/')[2]} speculation")
    parts.append(f"saved run {arm.saved_from}" if arm.saved_from else server.url)
    return ", ".join(filter(None, parts))


def arms(manifest: Manifest) -> dict[str, str]:
    return {
        name: describe_arm(manifest.arms[name]) for name in (BASELINE, CANDIDATE) if name in manifest.arms
    }


def configuration(manifest: Manifest) -> dict[str, str]:
    def flags(settings: Settings, *roles: Role) -> str:
        given = [
            (name, value_of(settings, name))
            for name, option in all_options().items()
            if option.role in roles
            and name != "probes"
            and value_of(settings, name) != value_of(Settings(), name)
        ]
        return (
            " ".join(f"{flag_name(name)} {_shown(value)}".strip() for name, value in given) or "the defaults"
        )

    sampling = ", ".join(f"{name} {value:g}" for name, value in manifest.settings.sampling.items())
    rows = arms(manifest) | {"probes": ", ".join(manifest.probes), "sampling": sampling or "the model's own"}
    sent = (Role.SHAPES, Role.SETS_UP)
    if manifest.varied:
        rows |= {f"{name} settings": flags(manifest.arms[name].settings, *sent) for name in arms(manifest)}
        rows["gates"] = flags(manifest.settings, Role.JUDGES)
    else:
        rows["settings"] = flags(manifest.settings, *sent, Role.JUDGES)
    made = f"{manifest.created}, Assay {manifest.versions.get('assay')}"
    return rows | {"run": f"{manifest.exchange_count:,} exchanges, {made}"}


def _shown(value: Any) -> str:
    return "" if value is True else ",".join(map(str, value)) if isinstance(value, list) else str(value)


def areas_not_covered(result: Result, name: Callable[[str], str] = str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for area, reason in result.not_covered.items():
        by_reason.setdefault(reason, []).append(name(area))
    return [f"Not covered at all: {', '.join(areas)} ({reason})" for reason, areas in by_reason.items()]


def skipped_alone(result: Result) -> list[Finding]:
    """Skipped checks of the areas in which something else was judged."""
    skipped = (finding for finding in result.findings if finding.status is Status.SKIPPED)
    return [finding for finding in skipped if finding.check.partition(".")[0] not in result.not_covered]


def not_shown(manifest: Manifest, result: Result) -> list[str]:
    """What a reader must not conclude from this run."""
    lines = areas_not_covered(result, area_name)
    ran = (*manifest.probes, *result.not_covered)
    if on_request := [area_name(name) for name in all_probes() if name not in ran]:
        lines.append(f"Not asked for: {', '.join(on_request)}")
    skipped: dict[str, list[str]] = {}
    for finding in skipped_alone(result):
        skipped.setdefault(finding.summary, []).append(label(finding))
    lines += [f"Skipped {', '.join(checks)}: {reason}" for reason, checks in skipped.items()]
    lines += [
        f"{finding.check} would not see {'; '.join(finding.figures['not_covered'])}"
        for finding in result.findings
        if finding.figures.get("not_covered")
    ]
    if BASELINE not in manifest.arms:
        lines.append("No baseline: nothing here says whether this server is faster or worse than another")
    return lines


@dataclass(frozen=True, slots=True)
class Cell:
    """A row of a matrix, with the findings that decided it."""

    row: Row
    speed: Finding | None
    problems: list[tuple[str, Finding]]  # each with the comparison that found it

    @property
    def columns(self) -> dict[str, str]:
        figures = self.row.figures
        speedups = [f"{c.speedup:.2f}x{_against(self.row, c)}" for c in self.row.comparisons if c.speedup]
        return {
            "Speed-up": ", ".join(speedups) or ("baseline" if self.row.is_baseline else "–"),
            "Prefill, tokens/s": number(figures.prefill_tokens_per_s, ",.0f"),
            "Decode, tokens/s": number(figures.decode_tokens_per_s, ",.1f"),
            "Acceptance": "~" * figures.acceptance_estimated + number(figures.acceptance_length, ".2f"),
            "KV capacity": number(figures.kv_capacity_tokens, ","),
            "Scores": ", ".join(_score(*item) for item in figures.scores.items()) or "–",
        }


def _against(row: Row, comparison: Comparison) -> str:
    return f" against {comparison.baseline}" if len(row.comparisons) > 1 else ""


def _score(name: str, value: float) -> str:
    return f"{name} {value:.3f}" if name == "perplexity" else f"{name} {value:.1%}"


def task_scores(row: Row) -> list[float]:
    return [score for name, score in row.figures.scores.items() if name != "perplexity"]


def number(value: float | None, style: str) -> str:
    return "–" if value is None else format(value, style)


def cells(folder: Path, matrix: Matrix) -> list[Cell]:
    def findings(run: str | None) -> Result | None:
        try:
            return read_summary(folder / run / VERDICT, Result) if run else None
        except RunError:
            return None  # The row itself still gives the outcome and its reason.

    listed = []
    for row in matrix.rows:
        own = findings(row.run)
        deciding = [(row.id + _against(row, c), findings(c.run)) for c in row.comparisons] or [(row.id, own)]
        found = [(place, problem) for place, result in deciding if result for problem in problems(result)]
        listed.append(Cell(row, own.find("speed.decode") if own else None, found[:5]))
    return listed
