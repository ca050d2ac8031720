"""Asks every problem in each way of the plan, and stores the grades of the replies as notes."""

import asyncio
import contextlib
import copy
import hashlib
from functools import partial

from msgspec.structs import replace

from assay.client.requests import tools_of, turns_of
from assay.errors import RunError
from assay.probes.framework import Arm, Session
from assay.probes.framework.view import FOR_RESCORING
from assay.probes.tasks.options import Options
from assay.probes.tasks.stored import PLAN, Marks, Plan, key_of, read_attempts, read_plan
from assay.records import Ask, Kind, Reply
from assay.scenarios import Step
from assay.settings import DEFAULT_SEEDS, Settings
from assay.suites import replies
from assay.suites.attempts import Item, Way
from assay.suites.grading import Attempt, grade_all
from assay.suites.livecodebench import Selection
from assay.suites.lost_calls import lost_call
from assay.suites.tasks import Grade, Grades, Reference, Task
from assay.suites.workload import Problem, Workload, load

PLAIN_BUDGET_TOKENS = 4_096
THINKING_BUDGET_TOKENS = 32_768
# Under a budget, replies are graded after this many rounds of requests, so that a cut loses few.
_ROUNDS_IN_A_BATCH = 4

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
    confined = f" (sandbox: {workload.sandbox})" if workload.sandbox else ""
    session.say(f"Asking {len(problems)} problems, in {len(rows)} requests to each server{confined}.")
    for level in plan.levels:  # The lowest is the control, so it goes before load can spoil anything.
        own = [row for row in rows if row[1].concurrency == level]
        concurrency = level or session.settings.parallel
        limited = session.settings.minutes or session.settings.token_budget
        size = _ROUNDS_IN_A_BATCH * concurrency if limited else len(own)
        for start in range(0, len(own), size):
            batch = own[start : start + size]
            await session.each_arm(partial(_ask, plan, batch, concurrency))
            # Apart from any request, so that running solutions never slows a server on this machine.
            async with session.uninterrupted():
                await _grade(session.arms, workload, batch)
    for arm in session.arms if len(plan.levels) > 1 else ():
        arm.note(FOR_RESCORING, _lost_under_load(arm, plan))


def _lost_under_load(arm: Arm, plan: Plan) -> list[str]:
    solved = {(one.item, one.way): one.grade.passed for one in read_attempts(arm.view, plan)}
    return [
        key_of(item, way)
        for (item, way), passed in solved.items()
        if not passed and solved.get((item, way._replace(concurrency=plan.levels[0])))
    ]


def _plan(session: Session[Options], workload: Workload) -> Plan:
    settings = session.settings
    items = [Item.of(problem.suite, problem.task) for problem in workload.problems]
    greedy = all(_is_greedy(problem.task, settings) for problem in workload.problems)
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


async def _ask(plan: Plan, rows: list[Row], concurrency: int, arm: Arm) -> None:
    usual = copy.copy(arm)
    usual.server = replace(arm.server, budget_tokens=plan.budget_tokens)
    # A harness sends a temperature and leaves the rest of sampling to the server.
    as_harness = copy.copy(usual)
    as_harness.settings = replace(arm.settings, profile="model")
    for asker, greedy in ((usual, False), (as_harness, True)):
        own = (row for row in rows if _is_greedy(row[2].task, arm.settings) == greedy)
        await asker.play([_step(*row, arm.settings) for row in own], concurrency)


def _is_greedy(task: Task, settings: Settings) -> bool:
    return task.recipe is not None and not settings.temperature


def _step(item: Item, way: Way, problem: Problem, settings: Settings) -> Step:
    prompt, recipe = problem.prompt, problem.task.recipe
    ask = Ask(prompt=prompt) if isinstance(prompt, str) else Ask.chat(turns_of(prompt))
    seed = request_seed(key_of(item, Way(way.seed)))  # The same at every level, streamed or not.
    ask = ask.but(tools=tools_of(list(problem.task.tools)), stream=not way.unstreamed, seed=seed)
    if recipe:
        limit = None if settings.max_tokens else recipe.max_tokens
        ask = ask.but(stop=recipe.stop, stream=ask.stream and recipe.stream, max_tokens=limit)
    if recipe and _is_greedy(problem.task, settings):
        ask = ask.but(temperature=0.0, seed=recipe.seed or seed)
    # EOS is honoured, but running out of budget is an outcome here, which tasks.natural_stop gates.
    needs_ids = item.has_tools or recipe is None or way.concurrency > 0
    return Step(key_of(item, way), ask, Kind.CAPPED, evidence=needs_ids)


async def _grade(arms: list[Arm], workload: Workload, rows: list[Row]) -> None:
    waiting: list[tuple[Arm, str]] = []
    attempts: list[Attempt] = []
    for arm in arms:
        for item, way, problem in rows:
            key = key_of(item, way)
            if arm.view.note(key) is not None:
                continue
            text = replies.gradable(problem.task, _stored(arm, key))
            if isinstance(text, Grade):
                await _note(arm, key, problem.task, Grades(text), workload)
            else:
                waiting.append((arm, key))
                attempts.append((problem.task, text))
    with contextlib.closing(grade_all(attempts, workload.sandbox, always_plus=False)) as graded:
        for index, grades in graded:
            await _note(*waiting[index], attempts[index][0], grades, workload)
            await asyncio.sleep(0)  # Lets an interrupt through.


def _stored(arm: Arm, key: str) -> Reply:
    reply = arm.view.reply(key)
    if reply is None:
        raise RunError(f"The reply to {key} was not stored. Carry on with --resume.")
    return reply


async def _note(arm: Arm, key: str, task: Task, grades: Grades, workload: Workload) -> None:
    lost = None
    if task.tools or not grades.base.passed:
        reply, generated = _stored(arm, key), None
        if task.tools and reply.token_ids and not grades.base.passed:
            # The model's own text shows whether it or the parser is to blame.
            generated = await arm.detokenize(f"generated/{key}", reply.token_ids)
        lost = lost_call(task, reply, generated)
        grades = replies.explained(grades, replies.unfinished(reply, bool(task.tools)), lost)
    arm.note(key, Marks(grades, isinstance(task.check, Reference), workload.sandbox, lost))
