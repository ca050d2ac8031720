"""Turns the flags into problems and their prompts, refusing whatever cannot be run or graded."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from assay.errors import InputError, UnknownName
from assay.suites.catalog import STARTER, known_name, load_suite, suite_name
from assay.suites.grading import prepare
from assay.suites.livecodebench import DIFFICULTIES, Selection
from assay.suites.sandbox import Choice
from assay.suites.tasks import Message, Task
from assay.userfiles import read_text

_FOR_PERPLEXITY = ("wikitext", "perplexity")


@dataclass(frozen=True, slots=True)
class Problem:
    suite: str
    task: Task
    prompt: list[Message] | str  # Text is for the model to continue.


@dataclass(frozen=True, slots=True)
class Workload:
    problems: list[Problem]
    sandbox: Choice | None


def load(
    wanted: tuple[str, ...],
    data: tuple[str, ...],
    selection: Selection,
    *,
    limit: int | None,
    prompt_template: str | None,
    system_prompt: str | None,
    sandbox: Choice,
) -> Workload:
    wanted = wanted or (STARTER,)
    names = [suite_name(suite) for suite in wanted]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"--suite names {min(repeated)} twice. Give each suite once, and files different names."
        )
    for level in selection.difficulty:
        if level not in DIFFICULTIES:
            raise UnknownName("difficulty", level, DIFFICULTIES)
    files = _data_by_suite(data, wanted)
    selection.refuse_unless_for(names)
    template = read_text(prompt_template, "prompt template", 2**20) if prompt_template else None
    problems = [
        Problem(name, task, _prompt(name, task, template, system_prompt))
        for name, suite in zip(names, wanted, strict=True)
        for task in load_suite(suite, files[name], selection).tasks[:limit]
    ]
    return Workload(problems, prepare((problem.task for problem in problems), sandbox))


def _prompt(suite: str, task: Task, template: str | None, system: str | None) -> list[Message] | str:
    if task.prompt is not None and template is not None:
        raise InputError(f"{task.id} of {suite} is sent as it is written. Leave --prompt-template out.")
    if isinstance(task.prompt, str):
        if system:
            raise InputError(
                f"{suite} has no system message. Use {suite}-chat, or leave --system-prompt out."
            )
        return task.prompt
    messages = list(task.prompt or [{"role": "user", "content": _worded(suite, task, template)}])
    if system and messages[0]["role"] == "system":
        raise InputError(f"{task.id} of {suite} has its own system message. Leave --system-prompt out.")
    return [{"role": "system", "content": system}, *messages] if system else messages


def _data_by_suite(entries: tuple[str, ...], suites: tuple[str, ...]) -> dict[str, list[str]]:
    published = [name for suite in suites if (name := known_name(suite)) and name != STARTER]
    data: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        prefix, equals, path = entry.partition("=")
        named = known_name(prefix) if equals else None
        if equals and prefix.lower() in _FOR_PERPLEXITY:
            continue
        if named in published:
            data[str(named)].append(path)
        elif named is None and len(published) == 1:
            data[published[0]].append(entry)
        else:
            raise InputError(
                f"--data {entry} does not say which published suite of --suite it is for. Write NAME=FILE, "
                f"with one of: {', '.join([*published, _FOR_PERPLEXITY[0]])}. "
                "Your own tasks go in --suite FILE."
            )
    return data


@cache
def _compiled(template: str) -> jinja2.Template:
    return SandboxedEnvironment(undefined=jinja2.StrictUndefined).from_string(template)


def _worded(suite: str, task: Task, template: str | None) -> str:
    problem = task.problem.strip()
    try:
        prompt = _compiled(task.wording if template is None else template).render(
            problem=problem, starter_code=task.starter_code, suite=suite, id=task.id
        )
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"The prompt template fails: {error}. It is Jinja, and may use {{{{ problem }}}}, "
            "{{ starter_code }}, {{ suite }} and {{ id }}."
        ) from None
    if problem not in prompt:
        raise InputError(
            f"The prompt template leaves out the problem of {task.id}. Put {{{{ problem }}}} in it."
        )
    return prompt
