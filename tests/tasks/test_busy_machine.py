"""CPU limits hold as stated, unless other programs kept the machine busy."""

from types import SimpleNamespace

import pytest

from assay.suites import cores, execution
from assay.suites.grading import grade_all
from assay.suites.sandbox import Sandbox
from assay.suites.tasks import Contest, Outcome, Task

LIMIT_S = 0.1
QUICK, ENDLESS = "print('done')", "while True: pass"
# It uses one and a half times the limit on the clock that enforces it, however fast the machine is.
SLOW = (
    f"from time import process_time as now\nend = now() + {1.5 * LIMIT_S}\nwhile now() < end: pass\n{QUICK}"
)


@pytest.fixture
def graded(sandbox, monkeypatch):
    """Grades a program beside a quick one. Gives its outcome, and the allowance of each of its runs."""
    monkeypatch.setattr(execution, "CONTEST_CPU_S", LIMIT_S)
    start, runs = Sandbox.start, []

    def recorded(self, *arguments, **job):
        runs.append((job["code"], self.allowance))
        return start(self, *arguments, **job)

    def run(code, busy, jobs):
        monkeypatch.setattr(Sandbox, "start", recorded)
        monkeypatch.setattr(cores.OtherCores, "were_busy", lambda self: busy)
        check = Contest("", lambda: [("", "done")])
        attempts = [(Task("task", "", "", check, text), text) for text in (code, QUICK)]
        (_, grades), (_, quick) = sorted(grade_all(attempts, sandbox, jobs), key=lambda pair: pair[0])
        assert quick.overall.passed
        return grades.overall.outcome, [allowance for text, allowance in runs if text == code]

    return run


@pytest.mark.parametrize(("jobs", "runs"), [(1, [1]), (2, [1, 2, 1])])
def test_a_slow_solution_fails_on_an_idle_machine(graded, jobs, runs):
    assert graded(SLOW, busy=False, jobs=jobs) == (Outcome.TIMEOUT, runs)


@pytest.mark.parametrize(("jobs", "runs"), [(1, [1, 2]), (2, [1, 2, 1, 2])])
def test_a_slowed_solution_passes_on_a_busy_machine(graded, jobs, runs):
    assert graded(SLOW, busy=True, jobs=jobs) == (Outcome.PASSED, runs)


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_endless_loop_gets_one_more_try_and_never_waits_to_run_alone(graded, jobs):
    assert graded(ENDLESS, busy=True, jobs=jobs) == (Outcome.TIMEOUT, [1, 2])


def test_the_allowance_ends_with_the_solution_that_got_it(grade, monkeypatch):
    monkeypatch.setattr(execution, "CONTEST_CPU_S", LIMIT_S)
    busy = iter([True, False])
    monkeypatch.setattr(cores.OtherCores, "were_busy", lambda self: next(busy))
    results = grade(Contest("", lambda: [("", "done")]), SLOW, f"{SLOW}  # another")
    assert [result.outcome for result in results] == [Outcome.PASSED, Outcome.TIMEOUT]


@pytest.mark.parametrize(
    ("count", "in_use", "busy"),
    [(1, 1, False), (2, 1.1, False), (2, 1.9, True), (16, 8, False), (16, 9, True)],
)
def test_the_solutions_own_core_and_light_load_are_not_a_busy_machine(monkeypatch, count, in_use, busy):
    times = (
        SimpleNamespace(user=500 + in_use * second, nice=0, system=0, idle=(count - in_use) * second)
        for second in (0, 1)
    )
    monkeypatch.setattr(cores, "psutil", SimpleNamespace(cpu_times=times.__next__, cpu_count=lambda: count))
    assert cores.OtherCores().were_busy() is busy
