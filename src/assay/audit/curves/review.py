"""The reviewer's checklist: a curve file against the run that is said to have produced it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from assay.audit.curves.order import CURVE, ModeOrder, Order, read_order
from assay.audit.curves.points import Evidence, read_cell
from assay.audit.curves.publish import curve_text, summarise
from assay.curves.checks import cell_name, check_file, rounded
from assay.curves.file import Curve, load_curve, parse_curve
from assay.curves.summary import CurveSummary
from assay.curves.workload import digest
from assay.evidence.manifest import Prompt
from assay.oracles.rules.validity import invalid
from assay.records import Finding, Reply, Server, Status, excerpt

_Remark = tuple[str, Status, str]  # the check, how bad it is, and what was seen
_CLEAR = {
    "complete": "all {cells} cells completed, with {replies} replies",
    "coherent": "no reply is empty, broken or degenerate",
    "thinking": "the replies are in the intended thinking mode",
    "logs": "no fallback, disabled draft, template error or crash in the logs",
    "traffic": "the counters show no one else's requests",
    "counted": "every value is 1 + accepted / drafts, from real verification",
    "metadata": "the header says what ran",
    "values": "every value equals the evidence",
}
_HARMLESS = ("request_error", "slower_path")


@dataclass
class Review:
    """What the evidence shows, before any file is held to it."""

    order: Order
    summary: CurveSummary
    remarks: list[_Remark] = field(default_factory=list)


def review_run(root: str | Path, tolerate: float = 0.0) -> Review:
    """Reads one cell at a time. `tolerate` is the share of replies that may be empty or degenerate."""
    order, points, remarks = read_order(root), [], list[_Remark]()
    servers: list[Server] = []
    prompts: list[Prompt] = []
    for mode, k in order.cells:
        cell = read_cell(Path(root).expanduser(), mode, k)
        points.append(cell.point)
        found = [("complete", Status.FAIL, cell.point.problem)] if cell.point.problem else []
        if cell.arm:
            servers.append(cell.arm.server)
            prompts = cell.prompts
            found += [*_outputs(cell, tolerate), *_logs(cell), *_counts(cell), *_as_ordered(cell, order)]
        remarks += [(check, status, f"{cell_name(mode, k)}: {text}") for check, status, text in found]
    if len(kinds := {(server.model, server.dialect, server.version) for server in servers}) > 1:
        remarks.append(
            ("metadata", Status.FAIL, f"the cells ran on {len(kinds)} different models or servers")
        )
    return Review(order, summarise(order, points, next(iter(servers), None), prompts), remarks)


def review_folder(root: Path, review: Review) -> list[Finding]:
    """Every check of the curve file that a collection wrote, if it wrote one."""
    curve = load_curve(root / CURVE) if (root / CURVE).exists() else None
    return [*(check_file(curve) if curve else ()), *review_curve(curve, review, str(root / CURVE))]


def review_curve(curve: Curve | None, review: Review, where: str) -> list[Finding]:
    remarks: dict[str, list[tuple[Status, str]]] = defaultdict(list)
    for check, status, text in (*review.remarks, *(_file(curve, review) if curve else ())):
        remarks[check].append((status, text))
    points, findings = review.summary.points, []
    for check, clear in _CLEAR.items():
        seen = remarks[check]
        status = next((s for s in (Status.FAIL, Status.INCONCLUSIVE) if s in dict(seen)), Status.PASS)
        texts = [text for own, text in seen if own is status or status is Status.PASS]
        if status is Status.PASS and not any(point.length for point in points):
            continue
        lead = [clear.format(cells=len(points), replies=sum(p.replies for p in points))] if not texts else []
        summary = "; ".join([*lead, *texts[:2]]) + (f"; and {len(texts) - 2} more" if len(texts) > 2 else "")
        status = Status.INFO if texts and status is Status.PASS else status
        findings.append(
            Finding(f"curve.{check}", where, status, summary, {"remarks": [text for _, text in seen]})
        )
    return findings


def _outputs(cell: Evidence, tolerate: float) -> Iterator[_Remark]:
    replies, total = cell.replies, len(cell.prompts)
    if (done := sum(reply.ok for reply in replies)) < total:
        failure = next((f" ({reply.failure})" for reply in replies if not reply.ok), "")
        yield "complete", Status.FAIL, f"{done} of {total} requests completed{failure}"
    if bad := [(reply.id, why) for reply in replies if reply.ok and (why := _incoherent(reply))]:
        status = Status.FAIL if len(bad) > tolerate * total else Status.INFO
        yield "coherent", status, f"{len(bad)} of {total} replies, such as {bad[0][0]}: {bad[0][1]}"
    thought, wanted = sum(bool(r.reasoning.strip()) for r in replies), cell.point.mode == "thinking_on"
    wrong = (done - thought if wanted else thought) / max(1, done)
    # A model may answer an easy prompt without thinking, but none thinks when told not to.
    if wrong > (0.1 if wanted else 0):
        advice = (
            "use --thinking off if the model cannot think, else set --on-kwargs"
            if wanted
            else "set --off-kwargs"
        )
        status = Status.FAIL if wrong > (0.5 if wanted else 0.1) else Status.INCONCLUSIVE
        yield "thinking", status, f"{thought} of {done} replies have reasoning ({advice})"


def _incoherent(reply: Reply) -> str | None:
    return invalid(reply) if (reply.reasoning + reply.answer).strip() or reply.tool_calls else "empty"


def _logs(cell: Evidence) -> Iterator[_Remark]:
    if cell.log is None:
        yield "logs", Status.INCONCLUSIVE, "the server's log is missing or cut short"
        return
    for event in cell.log.events:
        text = f"{event.kind.replace('_', ' ')} at line {event.first_line}: {excerpt(event.examples[0], 120)}"
        yield "logs", Status.INFO if event.kind in _HARMLESS else Status.FAIL, text


def _counts(cell: Evidence) -> Iterator[_Remark]:
    assert cell.arm is not None
    point, drafting = cell.point, cell.arm.server.speculation
    if cell.counts.traffic:
        yield (
            "traffic",
            Status.INFO if point.length else Status.FAIL,
            "".join(point.notes) or cell.counts.traffic,
        )
    if drafting.pinned or drafting.lossy:
        yield "counted", Status.FAIL, f"acceptance is forced by {drafting.pinned or drafting.lossy[0]}"
    elif point.length and point.source == "estimate":
        yield "counted", Status.INCONCLUSIVE, f"the server gave no step count, so this is {point.definition}"
    mean = point.drafted / point.drafts if point.drafts and point.drafted else point.draft_tokens
    if drafting.draft_tokens not in (None, point.draft_tokens):
        yield "metadata", Status.FAIL, f"the server says that its draft length is {drafting.draft_tokens}"
    elif mean > point.draft_tokens:
        yield "metadata", Status.FAIL, f"drafts were {mean:.2f} tokens long on average"
    elif mean <= point.draft_tokens - 1 and not drafting.draft_tokens:
        yield "metadata", Status.INFO, f"drafts averaged {mean:.1f} tokens; the server does not state its K"


def _as_ordered(cell: Evidence, order: Order) -> Iterator[_Remark]:
    if digest(cell.prompts) != order.prompts_sha256:
        yield "metadata", Status.FAIL, "its prompts are not the collection's"
    sent = Counter(digest([Prompt("", (r.request.body or {}).get("messages", []))]) for r in cell.replies)
    if sent - Counter(digest([prompt]) for prompt in cell.prompts):
        yield "metadata", Status.FAIL, "a request holds another prompt than the run lists"
    mode = order.modes[cell.point.mode]
    if differences := {text for reply in cell.replies for text in _request_differences(reply, mode, order)}:
        yield "metadata", Status.FAIL, ", ".join(sorted(differences))


def _request_differences(reply: Reply, mode: ModeOrder, order: Order) -> Iterator[str]:
    body = reply.request.body or {}
    sent = body | {"max_tokens": body.get("max_tokens", body.get("max_completion_tokens"))}
    sent |= {"chat_template_kwargs": body.get("chat_template_kwargs") or {}}
    wanted = mode.sampling | {
        "max_tokens": order.max_tokens,
        "chat_template_kwargs": mode.chat_template_kwargs,
    }
    yield from (
        f"{name} was sent as {sent.get(name)}, not {v}" for name, v in wanted.items() if sent.get(name) != v
    )


def _file(curve: Curve, review: Review) -> Iterator[_Remark]:
    measured = {(p.mode, p.draft_tokens): rounded(p.length) for p in review.summary.points if p.length}
    written = {(mode, k): length for mode, row in curve.lengths.items() for k, length in row.items()}
    for key in sorted(measured | written):
        if measured.get(key) != written.get(key):
            said = f"{written.get(key, 'absent')} in the file, {measured.get(key, 'absent')} in the evidence"
            yield "values", Status.FAIL, f"{cell_name(*key)}: {said}"
    if not measured:
        return
    expected = parse_curve(curve_text(review.order, review.summary), curve.path)
    if curve.model != expected.model:
        yield (
            "metadata",
            Status.FAIL,
            f"the model is {curve.model} in the file, and {expected.model} in the run",
        )
    if curve.source != expected.source:
        # A run made by hand has no URL until someone publishes it.
        published = review.order.source is None and (curve.source or "").startswith("http")
        text = f"the source is {curve.source} in the file, and {expected.source} in the run"
        yield "metadata", Status.INFO if published else Status.FAIL, text
    present = {"".join(comment.lower().split()) for comment in curve.header.comments}
    for comment in expected.header.comments[1:-1]:
        if "".join(comment.lower().split()) not in present:
            yield "metadata", Status.FAIL, f"the header should say {excerpt(comment, 140)}"
    for mode in expected.lengths:
        if curve.mode(mode) != expected.mode(mode):
            yield "metadata", Status.FAIL, f"{mode} is not described as it ran"
    if (curve.header.setup, curve.header.details | expected.header.details) != (
        expected.header.setup,
        curve.header.details,
    ):
        yield "metadata", Status.FAIL, "the header names another workload or server than ran"
