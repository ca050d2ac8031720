"""What the benchmarks of the client share: a mock in its own process, and the cost of a command."""

import contextlib
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import psutil

from assay.audit.launch import PORT, launch


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    wall_s: float


@contextlib.contextmanager
def mock_server(folder, module="tests.support.mock_server", **behaviour):
    flags = [
        word for name, value in behaviour.items() for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    command = [sys.executable, "-m", module, "--port", PORT, *flags]
    with launch(command, folder / f"mock-{uuid.uuid4().hex}.log", cwd=Path(__file__).parents[1]) as server:
        yield server


def cost_of(command, folder):
    """CPU time and peak resident memory of a command with all its child processes."""
    log = folder / f"command-{uuid.uuid4().hex}.log"
    started, peak, children = time.monotonic(), 0, {}
    with log.open("wb") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output, cwd=folder)
    root = psutil.Process(process.pid)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error):
            tree = [root, *root.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in tree))
            children |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
        time.sleep(0.1)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        sys.exit(f"{command[0]} exited with {process.returncode}:\n{log.read_text()[-2000:]}")
    usage = ended[2]
    # wait4 misses children that nobody waited for; sampling misses each process's last moments.
    cpu_s = max(usage.ru_utime + usage.ru_stime, sum(children.values()))
    return Cost(cpu_s, max(peak / 2**20, usage.ru_maxrss / 1024), time.monotonic() - started)


def report(name, target, figure, met):
    print(f"{'met   ' if met else 'MISSED'} {name}: {figure} (target: {target})", flush=True)
    return met
