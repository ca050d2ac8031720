"""Writes reproduce.py. It is the one part of shrinking that knows a wire format: chat and completions."""

import json
import re
import textwrap
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from assay.audit.tries import HitRate, Try
from assay.client.reply import GENERATION_PATHS, raw_bytes
from assay.oracles.rules.validity import FINISHED
from assay.probes.framework import Arm
from assay.probes.scenario import CONTROL, EXPECTS, HOLDS
from assay.quoting import printable_json
from assay.scenarios import Expectation, Scenario, Step, heading
from assay.traffic.player import OPENING_EVENTS

_HERE = Path(__file__).parent
_MODULES = (
    *("concurrent.futures", "functools", "http.client", "itertools", "json", "math", "os", "random", "re"),
    *("sys", "time", "urllib.error", "urllib.request"),
)
_WIDTH = 100
_REFUSALS = (400, 422, 500)  # Some servers give a grammar's error as their own.
_BROKEN_CONNECTION = 0
_JUDGED_STEPS = {EXPECTS.id: "expects", CONTROL.id: "control", HOLDS.id: "judged"}


def script_for(scenario: Scenario, failed: Try, rate: HitRate, expected: str, arm: Arm) -> str | None:
    """None unless a script can play the scenario, and judges each measured try as Assay did."""
    paths = [reply.request.path for reply in failed.replies.values()]
    timed = any(step.cancel_after_s for step in scenario.steps)
    if scenario.cold or timed or not all(path.endswith(GENERATION_PATHS) for path in paths):
        return None
    for oracle in _oracles(scenario, failed):
        source = _render(scenario, failed, rate, expected, arm, oracle)
        if source and _agrees(source, scenario, [failed, *rate.shown], arm):
            return source
    return None


@cache
def _library() -> dict[str, dict[str, str]]:
    tables = tomllib.loads((_HERE / "problems.toml").read_text("utf-8"))
    return {
        name: {key: code for keys, code in table.items() for key in keys.split()}
        for name, table in tables.items()
    }


def _oracles(scenario: Scenario, failed: Try) -> list[str]:
    symptom = (failed.wrong.symptom if failed.wrong else "").replace(" ", "-")
    expectations = [str(expectation) for step in scenario.steps for expectation in step.holds]
    names = dict.fromkeys(expectations if failed.check == HOLDS.id else [failed.check])
    return [key for name in names for key in (f"{name}:{symptom}", name)]


def _render(
    scenario: Scenario, failed: Try, rate: HitRate, expected: str, arm: Arm, oracle: str
) -> str | None:
    import jinja2

    of_steps = oracle in _library()["problems_of_steps"]
    body = _library()["problems_of_steps" if of_steps else "problems"].get(oracle)
    if body is None:
        return None
    parameters = "url, step, choice, steps, replies" if of_steps else "request, reply, choice"
    problem = f"def problem({parameters}):\n{textwrap.indent(body, '    ')}\n    return None"
    steps, judged = _steps(scenario, failed), _JUDGED_STEPS.get(failed.check)
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, autoescape=False)
    environment.filters["literal"] = literal
    source = environment.from_string((_HERE / "reproduce.py.jinja").read_text("utf-8")).render(
        expected=re.sub(r'["\\]', "'", expected),
        tries=scenario.playings,
        rate=rate,
        steps=steps,
        single=len(steps) == 1 and not of_steps,
        heading=heading(failed.serial) if scenario.fresh else None,
        alone={"stream": False} | arm.dialect.uncached_fields("alone") if oracle == EXPECTS.id else None,
        functions=_with_helpers(problem),
        arguments=parameters.replace("request", 'step["request"]'),
        judged=f'"{judged}" in step' if judged else '"hang_up_after_chunks" not in step',
        streams=any(step.ask.stream for step in scenario.steps),
        seeded=any(step.ask.seed is not None for step in scenario.steps),
        watches=any(step.after_tokens or step.cancel_after_tokens for step in scenario.steps),
        concurrency=scenario.concurrency or "len(steps)",
        statuses=_statuses(oracle, failed),
    )
    code = source.partition("def problem(")[2]
    imports = [f"import {name}" for name in _MODULES if re.search(rf"\b{name}\.\w", code)]
    return source.replace("#IMPORTS", "\n".join(imports), 1)


def _statuses(oracle: str, failed: Try) -> tuple[int, ...]:
    """Those that the oracle judges, where it is about errors. Any other means that the script cannot tell."""
    if oracle == Expectation.REFUSAL:
        return (200, *_REFUSALS)
    if oracle == FINISHED.id and failed.culprit:
        return tuple(sorted({_BROKEN_CONNECTION, 200, 500, failed.culprit.http_status or 200}))
    return ()


def _with_helpers(problem: str) -> list[str]:
    functions = [problem]
    for function in functions:  # It grows, since a helper may call another.
        called = (code for name, code in _library()["helpers"].items() if f"{name}(" in function)
        functions += [code for code in called if code not in functions]
    return functions


def _steps(scenario: Scenario, tried: Try) -> list[dict[str, Any]]:
    by_id = {step.id: step for step in scenario.steps}

    def chunks(stream: Step, tokens: int | None) -> int | None:
        return tokens and tokens + (OPENING_EVENTS if stream.ask.is_chat else 0)

    steps = []
    for step in scenario.steps:
        request = tried.replies[step.id].request
        fields = {
            "id": step.id,
            "after": step.after,
            "after_chunks": step.after and chunks(by_id[step.after], step.after_tokens),
            "wait_s": step.at_s,
            "hang_up_after_chunks": chunks(step, step.cancel_after_tokens),
            "expects": list(step.expects),
            "control": step.control,
            "judged": bool(step.holds),
            "path": request.path,
            "request": request.body,
        }
        steps.append({name: value for name, value in fields.items() if value})
    return steps


def literal(value: Any, indent: int = 0) -> str:
    """Python for a JSON value, on one line where that fits. A string can only ever be a string."""
    if isinstance(value, str):
        return printable_json(json.dumps(value, ensure_ascii=False))
    if not isinstance(value, dict | list):
        return repr(value)
    if isinstance(value, dict):
        brackets, items = "{}", [f"{literal(key)}: {literal(one, indent + 4)}" for key, one in value.items()]
    else:
        brackets, items = "[]", [literal(one, indent + 4) for one in value]
    line = ", ".join(items)
    if len(line) + indent < _WIDTH - 20 or all(type(one) is int for one in value):
        return brackets[0] + line + brackets[1]
    lines = "".join(f"\n{' ' * (indent + 4)}{item}," for item in items)
    return f"{brackets[0]}{lines}\n{' ' * indent}{brackets[1]}"


def _agrees(source: str, scenario: Scenario, tries: list[Try], arm: Arm) -> bool:
    """Runs the script's own judging on the stored replies. It sends nothing."""
    script: dict[str, Any] = {"__name__": "reproduce"}
    exec(source, script)
    script["right_alone"] = lambda url, step: True  # Else the try would be unclear.

    def finds_fault(tried: Try) -> bool:
        steps, replies = _steps(scenario, tried), {}
        for step_id, reply in tried.replies.items():
            exchange = arm.view.exchange(reply.key)
            text = raw_bytes(exchange).decode(errors="replace") if exchange else ""
            replies[step_id] = script["read"](reply.http_status or _BROKEN_CONNECTION, text)
        if "STEPS" in script:
            return bool(script["problem_in"]("", steps, replies))
        return bool(script["problem_in"](steps[0]["request"], replies[steps[0]["id"]]))

    try:
        return all(finds_fault(tried) == bool(tried.wrong) for tried in tries if not tried.unclear)
    except (LookupError, TypeError, ValueError, AttributeError):
        return False
