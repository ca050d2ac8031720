"""What the run folder holds for this probe, read back as one record an attempt."""

import msgspec
from msgspec import Struct

from assay.client.reply import text_sha256
from assay.oracles.equivalence import whole_text
from assay.probes.framework import ArmView
from assay.records import Reply
from assay.suites.attempts import Attempt, Item, Way
from assay.suites.replies import unfinished
from assay.suites.tasks import Grades

PLAN = "plan"


class Plan(Struct, frozen=True):
    """Declared before the first request, so that a missing reply cannot go unnoticed."""

    items: list[Item]
    seeds: tuple[int, ...]
    budget_tokens: int
    levels: tuple[int, ...] = (0,)  # of concurrency, rising; (0,) if there is only one

    def askings(self) -> list[tuple[Item, Way]]:
        return [
            (item, Way(seed, level, unstreamed))
            for level in self.levels
            for seed in self.seeds
            for item in self.items
            for unstreamed in (False, True)
            if item.has_tools or not unstreamed
        ]


class Marks(Struct, frozen=True):
    """The note kept for each graded reply."""

    grades: Grades
    has_plus: bool
    sandbox: str | None
    lost_call: str | None = None


def key_of(item: Item, way: Way) -> str:
    return f"{item.suite}/{item.task_id}/{way.seed}{way.suffix}"


def read_plan(arm: ArmView) -> Plan | None:
    return msgspec.convert(arm.note(PLAN), Plan | None)


def read_attempts(arm: ArmView, plan: Plan) -> list[Attempt]:
    """Those that are whole. Fewer than planned means a damaged folder, or a budget that ran out."""
    attempts = []
    for item, way in plan.askings():
        reply, note = arm.reply(key_of(item, way)), arm.note(key_of(item, way))
        if reply is not None and note is not None:
            attempts.append(_attempt(arm, item, way, reply, msgspec.convert(note, Marks)))
    return attempts


def _attempt(arm: ArmView, item: Item, way: Way, reply: Reply, marks: Marks) -> Attempt:
    problem = unfinished(reply, item.has_tools)
    grades = Grades(problem) if problem and not reply.ok else marks.grades
    drafting = arm.dialect.drafting(reply) if reply.ok else None
    return Attempt(
        item=item,
        way=way,
        exchange=reply.id,
        served=reply.ok,
        in_flight=1 + (reply.in_flight or 0),
        grade=grades.overall,
        base_passed=grades.base.passed,
        has_plus=marks.has_plus,
        filters=grades.filters,
        lost_call=marks.lost_call,
        made_call=bool(reply.tool_calls),
        sandbox=marks.sandbox,
        unfinished=problem,
        acceptance_length=drafting.length if drafting else None,
        acceptance_definition=drafting.definition if drafting else None,
        draft_positions=len(drafting.by_position) if drafting else 0,
        tokens_per_s=_decode_rate(reply),
        text_sha256=text_sha256(whole_text(reply)),
    )


def _decode_rate(reply: Reply) -> float | None:
    timing, tokens = reply.timing, reply.usage.completion_tokens
    if not reply.ok or not timing or not tokens or timing.last_token_s <= timing.first_token_s:
        return None
    later = tokens - (timing.first_chunk_tokens or 1)
    return later / (timing.last_token_s - timing.first_token_s) if later > 0 else None
