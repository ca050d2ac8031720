"""Isolation, tried only on files, listeners and processes that each test makes."""

import contextlib
import ctypes
import itertools
import marshal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from assay.suites import execution
from assay.suites.sandbox import Ended, Sandbox, SandboxError, choose, launch, process
from assay.suites.sandbox.inside import seccomp
from assay.suites.tasks import Contest, Outcome, Reference

PRINTS_DONE = Contest("", lambda: [("", "done")])
INPUTS = marshal.dumps([[1], [21]])
DOUBLES = Reference("f", "def f(x): return 2 * x", INPUTS, marshal.dumps([]))


def refused(grade, kind, *attempts):
    """Each attempt must be stopped by the system, and must work without the sandbox."""
    programs = [f"import os, socket\n{attempt}\nprint('done')" for attempt in attempts]
    for attempt, result in zip(attempts, grade(PRINTS_DONE, *programs, kind=kind), strict=True):
        assert result.outcome is Outcome.ERROR and "[Errno" in result.reason, (attempt, result)
    return lambda: all(result.passed for result in grade(PRINTS_DONE, *programs, kind="none"))


def test_files_cannot_be_read_or_changed(grade, each_sandbox, tmp_path):
    file = tmp_path / "private.txt"
    file.write_text("private")
    before = file.stat()
    works_unconfined = refused(
        grade,
        each_sandbox,
        f"open('{file}').read()",
        f"os.listdir('{tmp_path}')",
        f"open('{file}', 'a').write('x')",
        f"open('{tmp_path}/new', 'w')",
        f"os.chmod('{file}', 0o777)",
        f"os.utime('{file}', (0, 0))",
        f"os.truncate('{file}', 0)",
        f"os.open('{file}', os.O_TRUNC | 3)",
        f"os.remove('{file}')",
    )
    assert file.stat() == before and list(tmp_path.iterdir()) == [file]
    assert works_unconfined()


def test_listeners_cannot_be_reached(grade, each_sandbox, tmp_path):
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        unix = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"\0assay-test-{tcp.getsockname()[1]}")
        works_unconfined = refused(
            grade,
            each_sandbox,
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {unix.getsockname()!r})",
        )
        assert works_unconfined()


def test_processes_cannot_be_made_signalled_or_inspected(grade, each_sandbox):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        works_unconfined = refused(
            grade,
            each_sandbox,
            "os.fork() or os._exit(0)",
            "import subprocess; subprocess.run([sys.executable, '-c', ''])",
            f"os.kill({bystander.pid}, 0)",
            f"open('/proc/{bystander.pid}/cmdline').read()",
            f"import fcntl; fcntl.fcntl(0, fcntl.F_SETOWN, {bystander.pid})",
        )
        assert works_unconfined()
        bystander.kill()


def test_an_installed_assay_is_hidden_but_its_neighbours_import(grade, each_sandbox, tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "assay"
    package.mkdir(parents=True)
    (package / "answers.jsonl").write_text("42")
    (package.parent / "neighbour.py").write_text("print('done')")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(launch, "_ASSAY", package)
    assert refused(grade, each_sandbox, f"open('{package}/answers.jsonl')")()
    assert grade(PRINTS_DONE, "import neighbour", kind=each_sandbox)[0].passed


def test_the_environment_stays_outside(grade, each_sandbox, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "secret")
    assert grade(PRINTS_DONE, "import os; print(os.environ.get('TEST_TOKEN', 'done'))", kind=each_sandbox)[
        0
    ].passed


def test_ordinary_programs_work(grade, each_sandbox):
    results = grade(
        PRINTS_DONE,
        "import numpy; print('done' * int(numpy.ones(1).sum()))",
        "from threading import *; stack_size(2**26); Thread(target=print, args=['done']).start()",
        "import asyncio; print(asyncio.run(asyncio.sleep(0, 'done')))",
        "@lru_cache(None)\ndef f(n): return n and f(n - 1)\nf(20000); print('done'); exit()",
        "import os; os.write(1, b'done'); os._exit(0)",
        "import atexit; atexit.register(print, 'done')",
        kind=each_sandbox,
    )
    assert [result.reason for result in results] == [""] * 6


@pytest.mark.parametrize(
    ("code", "outcome", "reason"),
    [
        ("while True: pass", Outcome.TIMEOUT, "CPU time"),
        ("sum(range(10**12))", Outcome.TIMEOUT, "CPU time"),
        ("import time; time.sleep(99)", Outcome.TIMEOUT, "slept"),
        ("bytes(5 * 2**30)", Outcome.ERROR, "MemoryError"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", Outcome.ERROR, "Error"),
        ("import os; os.lseek(1, 2**26 - 9, 0); print('x' * 99)", Outcome.ERROR, "output limit"),
        ("import os; os.write(3, b'V\\xff\\xff\\xff\\xff')", Outcome.ERROR, "output limit"),
        (
            "from threading import *\nfor _ in range(99): Thread(target=Event().wait).start()",
            Outcome.ERROR,
            "threads",
        ),
    ],
)
def test_limits(grade, monkeypatch, code, outcome, reason):
    monkeypatch.setattr(execution, "CONTEST_CPU_S", 0.3)
    monkeypatch.setattr(process, "IDLE_S", 0.5)
    broken, next_one = grade(PRINTS_DONE, code, "print('done')")
    assert broken.outcome is outcome and reason in broken.reason
    assert next_one.passed


def test_limits_do_not_rest_on_the_kernels_sampled_clock(grade):
    code = "import signal; print('done' if signal.getitimer(signal.ITIMER_PROF)[0] == 0 else 'sampled')"
    assert grade(PRINTS_DONE, code)[0].passed


def test_a_process_that_has_answered_is_not_charged_for_waiting(monkeypatch):
    monkeypatch.setattr(process, "IDLE_S", 0.2)
    # On a busy machine every answer is long in coming, and its process is asleep again when it is read.
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    ours, theirs = socket.socketpair()
    with theirs, subprocess.Popen(["cat"], stdin=theirs, stdout=theirs) as echo:
        with process.Process(echo.pid, ours, lambda pid: 0) as running:
            for _ in range(200):
                running.send(b"V", b"answer")
                assert running.receive() == (b"V", b"answer")
        echo.kill()


@pytest.mark.parametrize("lifted", ["t.STEP,", pytest.param("t.STEP, t.WHOLE_JOB", marks=pytest.mark.slow)])
def test_a_solution_that_lifts_its_timers_still_ends(sandbox, lifted):
    code = f"t = sys.modules['inside.timers']\nfor timer in {lifted}: timer.limit(0)\nwhile True: pass"
    with (
        Sandbox(sandbox) as box,
        box.start("program", 1, code=code, preamble="import sys", cpu_s=0.1) as running,
        pytest.raises(Ended, match="CPU time"),
    ):
        running.receive()


@pytest.mark.parametrize(
    "code",
    [
        "import sys; print('passed'); sys.exit(0)",
        "import os\ndef f(x): os._exit(0)",
        "def f(x): raise SystemExit",
        "import os\ndef f(x):\n os.write(3, b'P\\0\\0\\0\\0' * 9); os._exit(0)",
        "class A:\n def __eq__(self, other): return True\ndef f(x): return A()",
        "class A(int):\n def __eq__(self, other): return True\ndef f(x): return A(0)",
        "import sys\nsys.modules['inside.oracles'].accepts = lambda *a: True\ndef f(x): return 0",
        "def f(x, seen=[]):\n seen.append(x); return 2 * sum(seen)",
    ],
)
def test_shortcuts_do_not_pass(grade, code):
    assert [result.passed for result in grade(DOUBLES, code, "def f(x): return x + x")] == [False, True]


def test_without_a_sandbox_code_is_refused(monkeypatch):
    command = launch.server_command
    monkeypatch.setattr(
        "assay.suites.sandbox.server_command",
        lambda kind: (
            command(kind) if kind == "none" else [sys.executable, "-c", "exit('not on this kernel')"]
        ),
    )
    with pytest.raises(SandboxError, match=r"landlock: not on this kernel.*--sandbox none"):
        choose()
    assert choose("none") == "none"


@pytest.mark.parametrize("machine", seccomp.ARCHITECTURES)
def test_call_numbers_agree_with_libseccomp(machine):
    try:
        resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    except OSError:
        pytest.skip("libseccomp is not installed")
    architecture, column = seccomp.ARCHITECTURES[machine]
    for name, numbers in (seccomp.ALLOWED | seccomp.CONDITIONAL).items():
        number = resolve(ctypes.c_uint32(architecture), name.encode())
        assert numbers[column] == (number if number >= 0 else None), name
