"""Writes reproduce.py. It is the one part of shrinking that knows the wire formats."""

import json
import math
import re
import textwrap
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from assay.audit.shrinking.history import api_at
from assay.audit.tries import HitRate, Try
from assay.client.reply import raw_bytes
from assay.oracles.rules.validity import FINISHED
from assay.probes.framework import Arm
from assay.probes.scenario import CONTROL, EXPECTS, HOLDS
from assay.quoting import printable_json
from assay.records import Api, Breakdown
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
_USUAL_TIMEOUT_S = 600
_JUDGED_STEPS = {
    EXPECTS.id: '"expects" in step or "answer" in step',
    CONTROL.id: '"control" in step',
    HOLDS.id: '"judged" in step',
}
_UNLESS_CANCELLED = 'not step.keys() & {"hang_up_after_chunks", "hang_up_s"}'


def script_for(scenario: Scenario, failed: Try, rate: HitRate, expected: str, arm: Arm) -> str | None:
    """None unless a script can play the scenario, and judges each measured try as Assay did."""
    if scenario.cold or len(failed.replies) < len(scenario.steps):
        return None
    for oracle in _oracles(scenario, failed):
        source = _render(scenario, failed, rate, expected, arm, oracle)
        if _agrees(source, oracle, scenario, [failed, *rate.shown], arm):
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
    """The entries of the library that may tell this failure, the nearest first."""
    symptom = (failed.wrong.symptom if failed.wrong else "").replace(" ", "-")
    expectations = [str(expectation) for step in scenario.steps for expectation in step.holds]
    names = dict.fromkeys(expectations if failed.check == HOLDS.id else [failed.check])
    suffix = "+other" if any(step.compared_with for step in scenario.steps) else ""
    known = [*_library()["problems"], *_library()["problems_of_steps"]]
    nearest = [key for name in names for key in (f"{name}:{symptom}", name + suffix)]
    kinds = [key for key in known if "/" in key and key.partition("/")[0] in names]
    return [key for key in (*nearest, *kinds) if key in known]


def _problem(oracle: str) -> str:
    return _library()["problems"].get(oracle) or _library()["problems_of_steps"][oracle]


def _render(scenario: Scenario, failed: Try, rate: HitRate, expected: str, arm: Arm, oracle: str) -> str:
    import jinja2

    of_steps = oracle in _library()["problems_of_steps"]
    parameters = "url, step, choice, steps, replies" if of_steps else "request, reply, choice"
    problem = f"def problem({parameters}):\n{textwrap.indent(_problem(oracle), '    ')}\n    return None"
    steps = _steps(scenario, failed, oracle, arm)
    apis = [api_at(step["path"]) for step in steps]
    streamed = [api for api, step in zip(apis, scenario.steps, strict=True) if step.ask.stream]
    loader = jinja2.FileSystemLoader(_HERE)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["literal"] = literal
    source = environment.get_template("reproduce.py.jinja").render(
        expected=re.sub(r'["\\]', "'", expected),
        tries=scenario.playings,
        # That field may name an adapter.
        takes_model=all(step.ask.adapter is None for step in scenario.steps),
        rate=rate,
        steps=steps,
        single=len(steps) == 1 and not of_steps,
        heading=heading(failed.serial) if scenario.fresh else None,
        alone={"stream": False} | arm.dialect.uncached_fields("alone") if oracle == EXPECTS.id else None,
        functions=_with_helpers(problem),
        arguments=parameters.replace(
            "request", 'step["request"]' + ' | step.get("as_chat", {})' * (set(apis) != {Api.CHAT})
        ),
        judged=_JUDGED_STEPS.get(failed.check, _UNLESS_CANCELLED),
        apis=sorted({api.value for api in apis}),
        streams=bool(streamed),
        merges=Api.CHAT in streamed,
        hangs_up=any(step.cancel_after_s for step in scenario.steps),
        timeout_s=_timeout_s(failed),
        seeded=any(step.ask.seed is not None for step in scenario.steps),
        watches=any(step.after_tokens or step.cancel_after_tokens for step in scenario.steps),
        concurrency=scenario.concurrency or "len(steps)",
        statuses=_statuses(oracle, failed),
    )
    code = source.partition("def problem(")[2]
    imports = [f"import {name}" for name in _MODULES if re.search(rf"\b{name}\.\w", code)]
    return source.replace("#IMPORTS", "\n".join(imports), 1)


def _timeout_s(failed: Try) -> int:
    """A stall is waited for as long as Assay did."""
    stalled = failed.culprit is not None and failed.culprit.breakdown is Breakdown.CUT_OFF
    return math.ceil(failed.culprit.elapsed_s) if stalled and failed.culprit else _USUAL_TIMEOUT_S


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


def _steps(scenario: Scenario, tried: Try, oracle: str, arm: Arm) -> list[dict[str, Any]]:
    by_id = {step.id: step for step in scenario.steps}

    def chunks(stream: Step, tokens: int | None) -> int | None:
        return tokens and tokens + (OPENING_EVENTS if stream.ask.is_chat else 0)

    steps = []
    for step in scenario.steps:
        reply = tried.replies[step.id]
        request = reply.request
        as_chat = {} if api_at(request.path) is Api.CHAT else arm.chat_json(reply.ask)
        fields = {
            "id": step.id,
            "after": step.after,
            "after_chunks": step.after and chunks(by_id[step.after], step.after_tokens),
            "wait_s": step.at_s,
            "hang_up_after_chunks": chunks(step, step.cancel_after_tokens),
            "hang_up_s": step.cancel_after_s,
            "expects": list(step.expects),
            "answer": step.answer,
            "control": step.counterpart,
            "judged": bool(step.holds),
            "path": request.path,
            "request": request.body,
            "as_chat": {name: value for name, value in as_chat.items() if f'"{name}"' in _problem(oracle)},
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


def _agrees(source: str, oracle: str, scenario: Scenario, tries: list[Try], arm: Arm) -> bool:
    """Runs the script's own judging on the stored replies. It sends nothing."""
    script: dict[str, Any] = {"__name__": "reproduce"}
    exec(source, script)
    script["right_alone"] = lambda url, step: True  # Else the try would be unclear.

    def finds_fault(tried: Try) -> bool:
        steps, replies = _steps(scenario, tried, oracle, arm), {}
        for step_id, reply in tried.replies.items():
            exchange = arm.view.exchange(reply.key)
            text = raw_bytes(exchange).decode(errors="replace") if exchange else ""
            is_broken = reply.breakdown in (
                Breakdown.BROKEN_CONNECTION,
                Breakdown.CUT_OFF,
                Breakdown.CANCELLED,
            )
            status = _BROKEN_CONNECTION if is_broken else reply.http_status
            replies[step_id] = script["read"](reply.request.path, status, text)
        if "STEPS" in script:
            return bool(script["problem_in"]("", steps, replies))
        return bool(
            script["problem_in"](steps[0]["request"] | steps[0].get("as_chat", {}), replies[steps[0]["id"]])
        )

    whole = [tried for tried in tries if not tried.unclear and len(tried.replies) == len(scenario.steps)]
    try:
        return all(finds_fault(tried) == bool(tried.wrong) for tried in whole)
    except (LookupError, TypeError, ValueError, AttributeError):
        return False
