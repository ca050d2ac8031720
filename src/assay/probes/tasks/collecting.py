"""Sends every problem in each way of the plan, then grades the replies and stores the grades as notes."""

import asyncio
import contextlib
import hashlib
from functools import partial
from typing import Any

from msgspec.structs import replace

from assay.client.requests import Requests
from assay.errors import RunError
from assay.probes.framework import Arm, Session
from assay.probes.framework.session import each
from assay.probes.tasks.options import Options
from assay.probes.tasks.stored import PLAN, Marks, Plan, key_of, read_plan
from assay.records import Kind, Request
from assay.settings import DEFAULT_SEEDS
from assay.suites import replies
from assay.suites.attempts import Item, Way
from assay.suites.grading import Attempt, grade_all
from assay.suites.livecodebench import Selection
from assay.suites.lost_calls import lost_call
from assay.suites.tasks import Grade, Grades, Reference, Task
from assay.suites.workload import Problem, Workload, load

PLAIN_BUDGET_TOKENS = 4_096
THINKING_BUDGET_TOKENS = 32_768

Row = tuple[Item, Way, Problem]


def load_workload(options: Options) -> Workload:
    _ = options.margin_fraction  # A bad margin is refused before any request.
    levels = tuple(level.lower() for level in options.difficulty)
    return load(
        options.suite,
        options.data,
        Selection(options.release, options.since, options.until, levels),
        limit=options.limit,
        prompt_template=options.prompt_template,
        system_prompt=options.system_prompt,
        sandbox=options.sandbox,
    )


async def collect(session: Session[Options]) -> None:
    if not session.arms:  # Both are saved runs, which need neither data nor a sandbox.
        return
    workload = load_workload(session.options)
    plan = _plan(session, workload)
    problems = dict(zip(plan.items, workload.problems, strict=True))
    rows = [(item, way, problems[item]) for item, way in plan.askings()]
    for arm in session.arms:
        if read_plan(arm.view) is None:
            arm.note(PLAN, plan)
        session.say(f"Asking the {arm.name} {len(problems)} problems, in {len(rows)} requests.")
        for level in plan.levels:  # The lowest is the control, so it goes before load can spoil anything.
            own = [row for row in rows if row[1].concurrency == level]
            await each(own, partial(_ask, arm, plan), level or arm.settings.parallel)
    # Only now, so that running solutions never slows a server that shares this machine.
    await _grade(session, workload, rows)


def _plan(session: Session[Options], workload: Workload) -> Plan:
    settings = session.settings
    items = [Item.of(problem.suite, problem.task) for problem in workload.problems]
    greedy = not settings.temperature and all(problem.task.recipe for problem in workload.problems)
    seeds = settings.seeds or (DEFAULT_SEEDS[:1] if greedy else DEFAULT_SEEDS)
    for arm in session.view.arms:
        if stored := read_plan(arm):
            if stored.items != items or stored.seeds != seeds:
                raise RunError(
                    f"The {arm.name}'s stored replies are for other problems or seeds than these. "
                    "Use the same suite files and flags, or start a new run."
                )
            return stored
    servers = [arm.server for arm in session.view.arms]
    thinks = any(server.thinking_tokens for server in servers)
    least = THINKING_BUDGET_TOKENS if thinks else PLAIN_BUDGET_TOKENS
    budget = max(least, *(server.budget_tokens for server in servers))  # Equal for both arms.
    levels = tuple(sorted(settings.concurrency)) if len(settings.concurrency) > 1 else (0,)
    return Plan(items, seeds, budget, levels)


def request_seed(key: str) -> int:
    """Each request has its own seed. It is the same in every run, whatever else that run holds."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:4]) % (2**31 - 1)


async def _ask(arm: Arm, plan: Plan, row: Row) -> None:
    await arm.record(key_of(row[0], row[1]), _request(arm, plan, *row))


def _request(arm: Arm, plan: Plan, item: Item, way: Way, problem: Problem) -> Request:
    settings, recipe = arm.settings, problem.task.recipe
    # EOS is honoured, but running out of budget is an outcome here, which tasks.natural_stop gates.
    given: dict[str, Any] = {"kind": Kind.CAPPED, "stream": not way.unstreamed}
    given["seed"] = request_seed(key_of(item, Way(way.seed)))
    if item.has_tools:
        given["tools"] = list(problem.task.tools)
    if recipe and not settings.temperature:
        settings = replace(settings, profile="model", temperature=recipe.temperature)
        given["seed"] = recipe.seed or given["seed"]
    if recipe and recipe.stop:
        given |= {"stop": list(recipe.stop), "stream": recipe.stream, "evidence": False}
        given["max_tokens"] = None if settings.max_tokens else recipe.max_tokens
    requests = Requests(replace(arm.server, budget_tokens=plan.budget_tokens), settings)
    if isinstance(problem.prompt, str):
        return requests.complete(problem.prompt, **given)
    return requests.chat(problem.prompt, **given)


async def _grade(session: Session[Options], workload: Workload, rows: list[Row]) -> None:
    def store(
        arm: Arm, key: str, task: Task, problem: Grade | None, lost: str | None, grades: Grades
    ) -> None:
        explained = replies.explained(grades, problem, lost)
        arm.note(key, Marks(explained, isinstance(task.check, Reference), workload.sandbox, lost))

    waiting: list[partial[None]] = []
    attempts: list[Attempt] = []
    for arm in session.arms:
        for item, way, problem in rows:
            key, task = key_of(item, way), problem.task
            reply = arm.view.reply(key) if arm.view.note(key) is None else None
            if reply is None:
                continue
            keep = partial(
                store, arm, key, task, replies.unfinished(reply, item.has_tools), lost_call(task, reply)
            )
            text = replies.gradable(task, reply)
            if isinstance(text, Grade):
                keep(Grades(text))
            else:
                waiting.append(keep)
                attempts.append((task, text))
    confined = f" (sandbox: {workload.sandbox})" if workload.sandbox else ""
    session.say(f"Grading {len(attempts)} answers{confined}.")
    with contextlib.closing(grade_all(attempts, workload.sandbox, always_plus=False)) as graded:
        for index, grades in graded:
            waiting[index](grades)
            await asyncio.sleep(0)  # Lets an interrupt through.
