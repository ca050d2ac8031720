"""Collects a curve: a clean server for each thinking mode and draft length."""

import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from assay.audit import runner
from assay.audit.curves.order import CURVE, ORDER, PLOT, PROMPTS, Order, is_collection, read_order
from assay.audit.curves.points import read_cell
from assay.audit.curves.probe import curve_probe
from assay.audit.curves.publish import curve_text
from assay.audit.curves.review import Review, review_run
from assay.audit.launch import PORT
from assay.audit.plans import store
from assay.audit.plans.cells import Cell
from assay.audit.plans.job import CellJob
from assay.audit.plans.schedule import Listener, Schedule, claimed
from assay.audit.plans.serving import served
from assay.audit.plans.store import CellRecord
from assay.audit.plans.workers import Executor, Needs, Site
from assay.curves import workload
from assay.curves.summary import SUMMARY
from assay.errors import InputError, RunError, UnknownName
from assay.evidence.matrix import Outcome, Row
from assay.evidence.run import PAGE, write_json
from assay.probes.framework.prompts import read_prompts
from assay.probes.framework.registry import build_settings
from assay.records import Result
from assay.suites.download import Source, fetch, hub_url, is_parquet, read_parquet
from assay.userfiles import read_records

SPEED_BENCH = Source(
    hub_url(
        "nvidia/SPEED-Bench",
        "454f88454792dfa3ccfd7ef15fff248efde44cd1",
        "qualitative/test-00000-of-00001.parquet",
    ),
    "4f76bc45bdffb38712a5c26d7a7c9a9a791484b392a7b64a6ffb9abe48e02e26",
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*(?:\+1)?)\}")
_OWN_SETTINGS = ("temperature", "top_p", "top_k")


def read_workload(path: str | Path | None, category: str | None, limit: int | None) -> workload.Workload:
    path = path or fetch(SPEED_BENCH, "--prompts")
    try:
        rows = (
            list(enumerate(read_parquet(path, "prompt file"), 1))
            if is_parquet(path)
            else read_records(path, "prompt file")
        )
    except InputError:
        if is_parquet(path):
            raise
        rows = []  # Plain text, or a fault that the reader below names.
    if workload.is_benchmark(rows) and (category or not _is_own_file(rows)):
        return workload.from_benchmark(rows, path, category, limit)
    if category:
        raise InputError(f"The prompts in {path} have no categories. Leave --category out.")
    return workload.from_prompts(read_prompts(path), path, limit)


def _is_own_file(rows: list[tuple[int, Any]]) -> bool:
    """A user's file may label its prompts too, and then every one of them is meant."""
    keys = {str(key).strip().lower() for _, row in rows if isinstance(row, dict) for key in row}
    return not keys & {"turns", "question_id"}


def curve_cells(order: Order, template: Cell, root: Path) -> list[Cell]:
    """`template` holds the launch command, with its placeholders, and the settings that every cell shares."""
    assert template.launch is not None
    spec = template.launch
    words = (*spec.command, *spec.env.values())
    if not any(PORT in word for word in words):
        raise InputError(f"The command must listen on the port that Assay picks. Add: --port {PORT}")
    if len(order.draft_tokens) > 1 and not any("{k}" in word or "{k+1}" in word for word in words):
        raise InputError("The command must take the draft length. Write {k} where that goes.")
    cells = []
    for mode, k in order.cells:
        values = {"k": k, "k+1": k + 1, "thinking": mode.removeprefix("thinking_")}
        filled = list(_filled(words, values))
        command, env = (
            filled[: len(spec.command)],
            dict(zip(spec.env, filled[len(spec.command) :], strict=True)),
        )
        settings = (
            template.settings | _mode_settings(order, mode) | {"prompts": str(root.absolute() / PROMPTS)}
        )
        build_settings(settings)
        launch = replace(spec, command=tuple(command), env=env)
        cells.append(replace(template, arm=mode, axes={"k": str(k)}, launch=launch, settings=settings))
    return cells


def _filled(words: tuple[str, ...], values: dict[str, Any]) -> Iterator[str]:
    known = values | {"port": PORT, "python": "{python}"}
    for word in words:
        if unknown := [name for name in _PLACEHOLDER.findall(word) if name.lower() not in known]:
            raise UnknownName("placeholder", unknown[0], known)
        yield _PLACEHOLDER.sub(lambda match: str(known[match[1].lower()]), word)


def _mode_settings(order: Order, name: str) -> dict[str, Any]:
    mode = order.modes[name]
    return (
        {"top_k": 0}
        | {key: value for key, value in mode.sampling.items() if key in _OWN_SETTINGS}
        | {
            "extra_body": {key: value for key, value in mode.sampling.items() if key not in _OWN_SETTINGS},
            "chat_template_kwargs": mode.chat_template_kwargs,
            "max_tokens": order.max_tokens,
            "concurrency": [order.concurrency],
        }
    )


@dataclass(frozen=True)
class CurveJob(CellJob):
    def collect(self, site: Site) -> Result:
        folder = site.root / self.folder
        # A new server's counters start from nothing, so half a cell cannot be carried on.
        if (folder / store.RUN).exists():
            record = store.read_record(folder)
            store.set_aside(folder)
            store.write_record(folder, record or CellRecord(definition=self.definition))
        with served(self.cell, folder / store.LOG) as target:
            how: dict[str, Any] = {"out": folder / store.RUN, "progress": site.progress, "page": False}
            return runner.check(
                target, self.settings(self.cell, site), custom=[curve_probe(target.log)], **how
            )

    def row(self, site: Site, result: Result | None, record: CellRecord) -> Row:
        point = read_cell(site.root, self.cell.arm, int(self.cell.axes["k"])).point
        outcome = Outcome.PASS if point.length else Outcome.INCONCLUSIVE
        reason = (
            f"AL {point.length:.2f}"
            if point.length
            else (point.problem if record.evidence else result and result.reason)
        )
        return replace(
            self.bare_row(site.root, record.node, outcome, reason or ""), run=self.run_of(self.cell)
        )


def collect_curve(
    order: Order,
    prompts: workload.Workload,
    template: Cell,
    root: Path,
    *,
    resume: bool,
    executor: Executor,
    listener: Listener,
) -> tuple[Review, list[Row]]:
    """Writes curve.yaml, unless no cell gave a value, and curve.json."""
    cells, needs = curve_cells(order, template, root), Needs(template.cpus, template.gpus)
    executor.admit(cells, needs)
    order = replace(
        order,
        workload=prompts.name,
        prompts_sha256=workload.digest(prompts.prompts),
        left_out=prompts.left_out,
    )
    with claimed(root, ORDER, resume):
        earlier = read_order(root) if is_collection(root) else None
        if earlier and earlier.prompts_sha256 != order.prompts_sha256:
            raise RunError(
                f"Cannot resume {root} with other prompts. Repeat the first command, or choose another --out."
            )
        order = replace(order, id=earlier.id if earlier else secrets.token_hex(8))
        if not earlier:
            write_json(root / ORDER, order)
        lines = (
            json.dumps({"id": n, "messages": p.messages}) + "\n" for n, p in enumerate(prompts.prompts, 1)
        )
        (root / PROMPTS).write_text("".join(lines))
        schedule = Schedule(root, cells, CurveJob)
        write_json(root / ORDER, order)
        schedule.run([cells], lambda _: needs, executor, listener)
        review = review_run(root)
        write_json(root / SUMMARY, review.summary)
        for name in (CURVE, PLOT, PAGE):
            (root / name).unlink(missing_ok=True)
        if any(point.length for point in review.summary.points):
            (root / CURVE).write_text(curve_text(order, review.summary), encoding="utf-8")
        return review, list(schedule.rows().values())
