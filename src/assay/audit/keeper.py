"""The process that stands between Assay and a server, so that the server cannot outlive either.

Run as a script. It reads one line of JSON (the order that `launch` makes) from standard input, starts the
server, and reports on standard output. When its input closes, which the kernel does even if Assay is killed,
or when the server exits, it stops every descendant. It also masks keys in the log.
It imports nothing of Assay's, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from typing import Any

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_READ_BYTES = 2**20
_LONGEST_KEY = 2**13


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _report(**fields: object) -> None:
    with contextlib.suppress(OSError):
        os.write(1, json.dumps(fields).encode() + b"\n")


def _start(order: dict[str, Any]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        order["command"],
        env=order["env"],
        cwd=order["cwd"],
        stdin=subprocess.DEVNULL,
        stdout=os.open(order["log"], os.O_WRONLY | os.O_APPEND),
        stderr=subprocess.STDOUT,
        start_new_session=True,
        # If this process is killed together with Assay, the kernel still ends the server.
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _mask_log(path: str, pattern: str, start: int = 0) -> int:
    """Overwrites what matches from byte `start` on, and returns how far the log went.

    In place, not through a pipe: the server never waits for this process, and its log never lags a reply.
    """
    if not pattern:
        return start
    keys = re.compile(os.fsencode(pattern))
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as log:  # noqa: PTH123
        size = log.seek(0, os.SEEK_END)
        while start < size:
            offset = max(0, start - _LONGEST_KEY)  # A key may lie across two reads.
            start = min(size, start + _READ_BYTES)
            for match in keys.finditer(os.pread(log.fileno(), start - offset, offset)):
                os.pwrite(log.fileno(), b"*" * len(match[0]), offset + match.start())
    return start


def _living(known: set[psutil.Process]) -> set[psutil.Process]:
    """Descendants that still run. `known` keeps orphans in view on systems without a subreaper."""
    living = set()
    for process in known | set(psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


def _stop_tree(grace_s: float) -> None:
    processes = _living(set())
    for number, patience_s in ((signal.SIGTERM, grace_s), (signal.SIGKILL, 30.0)):
        deadline = time.monotonic() + patience_s
        told: set[psutil.Process] = set()
        pause_s = 0.005
        while processes and time.monotonic() < deadline:
            for process in processes - told:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            told |= processes
            time.sleep(pause_s)
            pause_s = min(0.2, pause_s * 2)
            processes = _living(processes)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    order, owner, outer = json.loads(line), os.getppid(), os.getpid()
    # Ray kills a dying worker's own children outright. Of two keepers, either can stop the tree.
    if inner := os.fork():
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        os.close(1)
        status = os.waitpid(inner, 0)[1]
        _stop_tree(order["grace_s"])
        if status:  # The inner keeper was killed before it could.
            _mask_log(order["log"], order["hide_at_end"])
        os._exit(bool(status))
    with contextlib.suppress(psutil.NoSuchProcess):
        _keep(order, psutil.Process(owner), outer)


def _keep(order: dict[str, Any], owner: psutil.Process, outer: int) -> None:
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))
    # Workers that daemonise become our children instead of init's.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        server = _start(order)
    except (OSError, ValueError) as error:
        _report(error=str(error))
        return
    _report(pid=server.pid)
    masked = 0
    # A fork of Assay can hold the pipe open, so Assay itself is watched as well.
    while server.poll() is None and not signalled and os.getppid() == outer and owner.is_running():
        if select.select([0], [], [], 0.05)[0]:
            break
        masked = _mask_log(order["log"], order["hide_at_once"], masked)
    if server.poll() is not None:
        _report(exit_code=server.returncode)
    _stop_tree(order["grace_s"])
    with contextlib.suppress(OSError):
        os.killpg(server.pid, signal.SIGKILL)
    _mask_log(order["log"], order["hide_at_end"])


if __name__ == "__main__":
    main()
