"""Forks a fresh, confined process for each job. It never reads a job itself, so no fork inherits one."""

import contextlib
import fcntl
import gc
import importlib
import json
import marshal
import os
import random
import signal
import site
import socket
import sys
from collections.abc import Callable

from . import confine, jobs, remote, timers, values, wire

# Imported once here rather than in every job.
_COMMON = ("atexit", "bisect", "copy", "datetime", "heapq", "statistics", "string", "typing")
_JOBS: dict[str, Callable[..., None]] = {
    job.__name__: job
    for job in (jobs.call, jobs.expect, jobs.compare, jobs.program, jobs.equate, remote.serve, remote.test)
}


def main() -> None:
    setup = json.loads(sys.argv.pop())
    sys.argv[:] = ["solution.py"]
    sys.path[:] = sys.path[1:] + setup["packages"]
    for name in _COMMON:
        importlib.import_module(name)
    site.setquit()
    control = socket.socket(fileno=os.dup(0))
    try:
        if setup["kind"] == "landlock":
            confine.restrict_files(setup["readable"], setup["hidden"])
        calls = b"" if setup["kind"] == "none" else confine.filter_for_this_machine()
    except OSError as error:
        sys.exit(str(error))
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    gc.freeze()
    gc.set_threshold(50_000)
    _serve(control, calls)


def _serve(control: socket.socket, calls: bytes) -> None:
    children = set()
    try:
        while (message := socket.recv_fds(control, wire.CONTROL.size, 4))[0]:
            command, number = wire.CONTROL.unpack(message[0])
            if command == wire.SPAWN:
                if (answer := os.fork()) == 0:
                    _child(message[1], number, calls)
                children.add(answer)
                for descriptor in message[1]:
                    os.close(descriptor)
            else:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(number, signal.SIGKILL)
                answer = os.waitstatus_to_exitcode(os.waitpid(number, 0)[1])
                children.remove(number)
            control.sendall(wire.CONTROL.pack(command, answer))
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)


def _child(descriptors: list[int], cpu_s: int, calls: bytes) -> None:
    try:
        # The channel comes first; then either a peer, or standard input and output.
        places = (wire.CHANNEL_FD, 0, 1) if len(descriptors) == 3 else (wire.CHANNEL_FD, wire.PEER_FD)
        copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, 16) for descriptor in descriptors]
        os.closerange(3, 16)
        for copy, place in zip(copies, places, strict=False):
            os.dup2(copy, place)
        os.closerange(16, 64)
        timers.STEP.create()
        timers.WHOLE_JOB.create()
        timers.WHOLE_JOB.limit(cpu_s)
        confine.set_limits(cpu_s * timers.TICK_OVERCHARGE, strict=bool(calls))
        if calls:
            confine.restrict_calls(calls)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        random.seed(0)
        job, arguments, timers.STEP.allowance = marshal.loads(wire.receive()[1])
        _JOBS[job](**arguments)
    except BaseException as error:
        wire.send(wire.ERROR, values.describe(error).encode(errors="replace"))
    finally:
        os._exit(0)
