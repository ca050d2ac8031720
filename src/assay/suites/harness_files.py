"""Reads the scores in the sample files that lm-evaluation-harness and sgl-eval write."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from assay.errors import InputError
from assay.suites.rows import BadRow, digest_of, read_rows, text_field
from assay.suites.tasks import Row

LM_EVAL, SGL_EVAL = "lm-eval", "sgl-eval"
_LM_EVAL_FILE = re.compile(r"samples_(.+?)(_\d{4}-\d\d-\d\dT[\d.:-]+)?\.jsonl?(\.gz)?", re.IGNORECASE)
_SGL_EVAL_FILE = re.compile(r"output-rs\d+\.jsonl?(\.gz)?", re.IGNORECASE)
# Metrics that run from 0 to 1 on each row, where more is better. Others, such as BLEU, do not pair by row.
_SHARE_METRIC = re.compile(r"(exact_match|acc|pass|math_verify)([_@].*)?|.*_acc|em|f1")
_SGL_EVAL_SCORES = ("symbolic_correct", "is_correct")
_WORDS = {"true": 1.0, "false": 0.0}
_MAX_BYTES = 2**30
_ADVICE = "Give the samples_*.jsonl of lm-eval --log_samples, or sgl-eval's output-rs*.jsonl."


class Problem(NamedTuple):
    task: str  # Empty where the files hold one task, so that a renamed file still pairs.
    id: str

    def __str__(self) -> str:
        return f"{self.task}/{self.id}" if self.task else self.id


class Sample(NamedTuple):
    score: float
    served: bool
    content: str  # A digest of the problem itself; empty if the file has none.
    prompt: str  # The same for the whole prompt.


@dataclass
class Samples:
    """One side of a comparison."""

    harness: str = ""
    # By measure, such as a filter, and then by problem: one sample for each repeat.
    measures: dict[str, dict[Problem, list[Sample]]] = field(default_factory=dict)
    other_metrics: set[str] = field(default_factory=set)


def files_in(path: Path) -> list[Path]:
    """The file itself, or the sample files anywhere in a folder."""
    if not path.is_dir():
        return [path] if path.exists() else []
    names = (_LM_EVAL_FILE, _SGL_EVAL_FILE)
    return sorted(file for file in path.rglob("*") if any(name.fullmatch(file.name) for name in names))


def read(path: Path) -> Samples:
    files, samples = files_in(path), Samples()
    tasks = [_task_of(file) for file in files]
    named = [task for task in tasks if task]
    if len({file.parent for file in files}) > 1 or len(set(named)) < len(named):
        raise InputError(
            f"{path} holds several runs, from {files[0]} to {files[-1]}. Give one run's file or folder."
        )
    for file, task in zip(files, tasks, strict=True):
        _read_file(file, task if len(named) > 1 else "", samples)
    if not samples.measures:
        only = f", only {', '.join(sorted(samples.other_metrics))}" if samples.other_metrics else ""
        raise InputError(f"{path} holds no scores from 0 to 1{only}. {_ADVICE}")
    return samples


def _task_of(file: Path) -> str:
    named = _LM_EVAL_FILE.fullmatch(file.name)
    return named[1].lower() if named else ""


def _read_file(file: Path, task: str, samples: Samples) -> None:
    seen: dict[str, set[Problem]] = defaultdict(set)
    for place, row in read_rows(file, "sample file", _MAX_BYTES):
        try:
            harness = _harness_of(row)
            if samples.harness not in ("", harness):
                raise BadRow(f"is {harness}'s, after rows of {samples.harness}'s")
            samples.harness = harness
            problem = Problem(task, _id_of(row))
            scores = (
                _lm_eval_scores(row, samples.other_metrics) if harness == LM_EVAL else _sgl_eval_scores(row)
            )
            for measure, sample in scores:
                if problem in seen[measure]:
                    raise BadRow(f"scores problem {problem.id} a second time under {measure}")
                seen[measure].add(problem)
                samples.measures.setdefault(measure, {}).setdefault(problem, []).append(sample)
        except BadRow as error:
            raise InputError(f"{place} {error}. {_ADVICE}") from None


def _id_of(row: Row) -> str:
    """A table library may have saved 12 as 12.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", text_field(row, "doc_id", "id").strip())


def _harness_of(row: Row) -> str:
    if "doc_id" in row:
        return LM_EVAL
    if any(name in row for name in _SGL_EVAL_SCORES):
        return SGL_EVAL
    raise BadRow("has neither a 'doc_id' nor a 'symbolic_correct'")


def _lm_eval_scores(row: Row, other_metrics: set[str]) -> Iterator[tuple[str, Sample]]:
    listed = row.get("metrics")
    if isinstance(listed, list):
        metrics = [str(name).strip().lower() for name in listed]
    else:
        metrics = [name for name in row if _SHARE_METRIC.fullmatch(name)]
    shares = [name for name in metrics if _SHARE_METRIC.fullmatch(name)]
    other_metrics.update(set(metrics) - set(shares))
    if not metrics:
        raise BadRow("has no metric")
    reading = text_field(row, "filter", default="none").strip().lower()
    content, prompt = (text_field(row, name, default="").strip() for name in ("doc_hash", "prompt_hash"))
    served = row.get("resps") != [[None]]  # Empty text is a reply: a model may stop at once.
    for metric in shares:
        measure = f"{reading}_{metric}" if len(shares) > 1 else reading
        yield metric if reading == "none" else measure, Sample(_share(row, metric), served, content, prompt)


def _sgl_eval_scores(row: Row) -> Iterator[tuple[str, Sample]]:
    name = next(name for name in _SGL_EVAL_SCORES if name in row)
    words = unicodedata.normalize("NFC", f"{row.get('problem', '')} {row.get('expected_answer', '')}").split()
    content = digest_of(*words) if words else ""
    yield name, Sample(_share(row, name), row.get("finish_reason") != "error", content, "")


def _share(row: Row, name: str) -> float:
    value: Any = row.get(name)
    try:
        share = _WORDS.get(str(value).strip().lower())
        share = float(value) if share is None else share
    except (TypeError, ValueError, OverflowError):
        share = None
    if share is None or not 0 <= share <= 1:
        raise BadRow(f"has no {name!r} from 0 to 1")
    return share
