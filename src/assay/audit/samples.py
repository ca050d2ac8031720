"""`compare` for two sample files or output folders of lm-eval or sgl-eval. It needs no server."""

from pathlib import Path

from assay.audit.judging import verdict_of
from assay.audit.target import Source, Target
from assay.errors import InputError
from assay.evidence.run import VERDICT, is_run, refuse_occupied, write_json
from assay.probes.framework.registry import FALSE_ALARM_BUDGET, all_options, value_of
from assay.probes.tasks import PROBE
from assay.records import Result, Status
from assay.settings import Settings, flag_name
from assay.suites import harness_files


def is_samples(source: Source) -> bool:
    if isinstance(source, Target) or "://" in str(source) or not str(source).strip():
        return False
    path = Path(source).expanduser()
    return not is_run(path) and bool(harness_files.files_in(path))


def compare_samples(
    baseline: Source, candidate: Source, settings: Settings, out: str | Path | None, shared_only: bool
) -> Result:
    """The files are the evidence, so there is no run folder. `out` gets the verdict alone."""
    from assay.suites import harness_pairs  # Late: its statistics load NumPy.

    if not (is_samples(baseline) and is_samples(candidate)):
        name, other = ("candidate", "baseline") if is_samples(baseline) else ("baseline", "candidate")
        raise InputError(
            f"The {other} is a file of samples, and the {name} is not. Check its path: samples pair only "
            "with another sample file or output folder of the same harness."
        )
    for name in all_options().keys() - {"margin", "label", "baseline_label"}:
        if value_of(settings, name) != value_of(Settings(), name):
            raise InputError(f"{flag_name(name)} does nothing for sample files. Leave it out.")
    margin = PROBE.read_options(settings).margin_fraction
    one, other_side = (harness_files.read(Path(str(source)).expanduser()) for source in (baseline, candidate))
    findings = list(harness_pairs.findings(one, other_side, FALSE_ALARM_BUDGET, margin, shared_only))
    verdict, reason = verdict_of(findings, [])
    skipped = sum(finding.status is Status.SKIPPED for finding in findings)
    result = Result(verdict=verdict, findings=tuple(findings), reason=reason, skipped=skipped)
    if out is not None:
        folder = Path(out).expanduser()
        refuse_occupied(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / VERDICT, result)
    return result
