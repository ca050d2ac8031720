"""Runs generated code without network, files or environment, and under limits."""

import contextlib
import marshal
import math
import socket
import subprocess
from collections.abc import Sequence
from typing import Any, Literal, Self, get_args

from assay.errors import AssayError, UnknownName
from assay.suites.sandbox.inside import wire
from assay.suites.sandbox.launch import ENVIRONMENT, server_command
from assay.suites.sandbox.process import Ended, Process

__all__ = ["Choice", "Ended", "Process", "Sandbox", "SandboxError", "choose"]

Choice = Literal["auto", "bubblewrap", "landlock", "none"]
_ANSWER_S = 120


class SandboxError(AssayError):
    """The sandbox cannot start, or has stopped. This is never held against a solution."""


class Sandbox:
    """One server of confined processes, for use by one thread."""

    def __init__(self, kind: Choice) -> None:
        self.allowance = 1  # Multiplies the CPU limits of the jobs that start from now on.
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_ANSWER_S)
        try:
            with theirs:
                self._server = subprocess.Popen(
                    server_command(kind),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    env=ENVIRONMENT,
                    cwd="/",
                    start_new_session=True,
                )
        except OSError as error:
            self._control.close()
            raise SandboxError(str(error)) from error

    def start(self, job: str, total_cpu_s: float, files: Sequence[int] = (), **arguments: Any) -> Process:
        """Starts one of the jobs in `inside`. `files` is a peer's socket, or standard input and output."""
        limit_s = math.ceil(total_cpu_s * self.allowance)
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                pid = self._ask(wire.SPAWN, limit_s, [theirs.fileno(), *files])
            except SandboxError:
                ours.close()
                raise
        process = Process(pid, ours, lambda pid: self._ask(wire.REAP, pid, []))
        process.send(wire.JOB, marshal.dumps((job, arguments, self.allowance)))
        return process

    def _ask(self, command: bytes, number: int, files: list[int]) -> int:
        with contextlib.suppress(OSError):
            socket.send_fds(self._control, [wire.CONTROL.pack(command, number)], files)
            if answer := self._control.recv(wire.CONTROL.size):
                return int(wire.CONTROL.unpack(answer)[1])
        raise SandboxError(
            self.close() or "The sandbox stopped. Check the machine's free memory, and run again."
        )

    def interrupt(self) -> None:
        """Ends every process. Another thread may call this."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def close(self) -> str:
        """Ends every process, and gives the server's last words."""
        self.interrupt()
        self._control.close()
        if self._server.returncode is not None:
            return ""
        return self._server.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def choose(wanted: Choice = "auto") -> Choice:
    """The first kind of sandbox that really runs a program on this machine."""
    if wanted not in get_args(Choice):  # An unknown kind would leave the files unconfined.
        raise UnknownName("sandbox", wanted, get_args(Choice))
    reasons = []
    kinds: tuple[Choice, ...] = ("bubblewrap", "landlock") if wanted == "auto" else (wanted,)
    for kind in kinds:
        try:
            with (
                Sandbox(kind) as sandbox,
                sandbox.start("program", 10, code="", preamble="", cpu_s=10) as trial,
            ):
                trial.receive()
            return kind
        except (SandboxError, Ended) as error:
            reasons.append(f"{kind}: {error}")
    raise SandboxError(
        f"Generated code needs a sandbox, and none works here ({'; '.join(reasons)}). Install bubblewrap, or "
        "use Linux 5.13 or newer with Landlock. On a disposable machine, --sandbox none runs it unconfined."
    )
