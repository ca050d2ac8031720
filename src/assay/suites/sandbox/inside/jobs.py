"""The work of one confined process. Solutions and expected values never share a process."""

import importlib
import marshal
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

from . import oracles, timers, values, wire

LOAD_CPU_S = 15.0


def new_module(name: str) -> dict[str, Any]:
    module = sys.modules[name] = types.ModuleType(name)
    return vars(module)


def load(code: str, preamble: str = "", name: str = "solution") -> dict[str, Any]:
    scope = new_module(name)
    exec(preamble, scope)
    exec(compile(code, "solution.py", "exec"), scope)
    return scope


def _function(code: str, entry_point: str, preamble: str = "") -> Callable[..., Any]:
    timers.STEP.limit(LOAD_CPU_S)
    scope = load(code, preamble)
    timers.STEP.limit(0)
    function: Callable[..., Any] | None = scope.get(entry_point)
    if preamble and "Solution" in scope:  # Contest solutions are methods.
        function = getattr(scope["Solution"](), entry_point, None)
    if function is None:
        raise NameError(f"the code does not define {entry_point}")
    return function


def call(
    code: str, entry_point: str, preamble: str, view: str, inputs: bytes, cpu_s: float, slow: dict[int, float]
) -> None:
    """Calls a solution on each input and reports what it returned."""
    function, seen = _function(code, entry_point, preamble), oracles.VIEWS[view]
    for index, arguments in enumerate(marshal.loads(inputs)):
        timers.STEP.limit(slow.get(index, cpu_s))
        result = seen(function(*arguments))
        timers.STEP.limit(0)
        try:
            digest, data = values.fingerprint(result)
        except values.NotData as error:
            wire.send(wire.WRONG, f"returned {error}".encode())
            return
        if data is not None:
            wire.send(wire.VALUE, digest + data)
        else:
            wire.send(wire.LARGE, digest)
            if wire.receive()[0] == wire.SHOW:
                wire.send(wire.VALUE, digest + values.encode(result))
        del result  # Some results take gigabytes.


def expect(code: str, entry_point: str, view: str, inputs: bytes) -> None:
    """Runs a reference solution and reports a digest of each result."""
    function, seen = _function(code, entry_point), oracles.VIEWS[view]
    records = []
    for arguments in marshal.loads(inputs):
        started = time.thread_time()
        result = seen(function(*arguments))
        spent = time.thread_time() - started
        records.append(wire.EXPECTATION.pack(values.fingerprint(result)[0], spent, oracles.is_floats(result)))
        del result
    wire.send(wire.PASSED, b"".join(records))


def compare(code: str, entry_point: str, view: str, rule: str, inputs: bytes, outputs: bytes) -> None:
    """Settles results whose digest is not the expected one, against `outputs` or else the reference."""
    cases = marshal.loads(outputs or inputs)
    function = None if outputs else _function(code, entry_point)
    while True:
        index, tolerance, data = marshal.loads(wire.receive()[1])
        case = cases[index]
        expected = case
        if function:
            expected = oracles.VIEWS[view](function(*marshal.loads(marshal.dumps(case))))
            expected = marshal.loads(values.encode(expected))
        result = marshal.loads(data)
        if oracles.accepts(result, expected, case, tolerance, rule):
            wire.send(wire.PASSED)
        else:
            given = f" for {values.brief(tuple(case))}" if function else ""
            reason = f"expected {values.brief(expected)}{given}, got {values.brief(result)}"
            wire.send(wire.WRONG, reason.encode())


def program(code: str, preamble: str, cpu_s: float) -> None:
    """Runs a whole program on the standard input and output that it was given."""
    timers.STEP.limit(cpu_s)
    # The streams inherited from the server believe that they are still on the null device.
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    output = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = output  # type: ignore[misc]
    exits = importlib.import_module("atexit")
    exits._clear()
    scope = new_module("__main__")
    try:
        exec(preamble, scope)
        exec(compile(code, "solution.py", "exec"), scope)
    except SystemExit:
        pass  # A contest program may stop once it has printed; its output decides.
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    exits._run_exitfuncs()
    for stream in (sys.stdout, output):
        if not getattr(stream, "closed", False):
            stream.flush()
    scope.clear()  # Closes, and so flushes, files that the program opened on its output.
    wire.send(wire.PASSED)


def equate(cpu_s: float) -> None:
    """Says whether pairs of LaTeX answers are equal. SymPy evaluates what it reads, so this is confined."""
    verifier = importlib.import_module("math_verify")

    def parse(latex: str) -> Any:
        return verifier.parse(f"$\\boxed{{{latex}}}$", parsing_timeout=None)

    verifier.verify(parse(r"\frac{1}{2}"), parse(r"\sqrt{2}"), timeout_seconds=None)  # Loads the grammar.
    wire.send(wire.PASSED)
    while True:
        expected, given = marshal.loads(wire.receive()[1])
        timers.STEP.limit(cpu_s)
        # By default it rounds to six places, where .0000672 equals .000067.
        equal = verifier.verify(parse(expected), parse(given), float_rounding=12, timeout_seconds=None)
        timers.STEP.limit(0)
        wire.send(wire.PASSED if equal else wire.WRONG)
