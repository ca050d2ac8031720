"""Starts a server on a free loopback port, waits for it, and leaves none of its processes behind."""

import contextlib
import http.client
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from assay.client.masking import KnownKeys, command_keys, environment_keys
from assay.errors import InputError, ServerError
from assay.evidence import serverlog

HOST = "127.0.0.1"
PORT = "{port}"
"""Stands for the chosen port in a command's arguments and environment values."""

_MARK = "ASSAY_LAUNCH_ID"
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_KEEPER = Path(__file__).with_name("keeper.py")


class ServerCrashed(ServerError):
    """A launched server did not start, did not become ready, or ended by itself."""

    def __init__(self, reason: str, log: Path, keys: KnownKeys | None = None) -> None:
        self.reason, self.log, self.tail = reason, log, log_tail(log, keys=keys)
        super().__init__(f"{reason}. The end of its log, {log}:\n{self.tail}" if self.tail else f"{reason}.")


def engine_command(model: str, *options: str) -> list[str]:
    """The command of the embedded engine, in this interpreter."""
    return [sys.executable, "-m", "assay", "serve", model, "--port", PORT, *options]


def leading_variables(command: Sequence[str]) -> list[str]:
    return list(takewhile(_VARIABLE.match, command))


def command_words(command: str | Sequence[str], what: str) -> list[str]:
    """A user's command that starts a server, which may begin with NAME=value. `what` names it in an error."""
    try:
        words = shlex.split(command) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise InputError(f"{what} cannot be split into words ({error}). Check its quotes.") from error
    if words == leading_variables(words) or not any(PORT in word for word in words):
        raise InputError(f"{what} must start a server, with {PORT} where its port goes.")
    return words


def log_tail(log: Path, lines: int = 20, *, keys: KnownKeys | None = None) -> str:
    return serverlog.log_tail(log, (keys or KnownKeys()).hide, lines)


class Server:
    """A launched server. Get one from `launch`."""

    def __init__(
        self, keeper: "subprocess.Popen[bytes]", command: list[str], port: int, log: Path, keys: KnownKeys
    ) -> None:
        self.keys = keys
        self.command, self.port, self.log = command, port, log
        self.url = f"http://{HOST}:{port}"
        self.pid: int | None = None
        self._keeper = keeper
        self._ending: str | None = None

    def ending(self, wait_s: float = 0.0) -> str | None:
        """How the server ended by itself, or None while it runs."""
        reports = self._keeper.stdout
        assert reports is not None
        while self._ending is None and select.select([reports], [], [], wait_s)[0]:
            report = json.loads(reports.readline() or b"{}")
            if "pid" in report:
                self.pid, wait_s = report["pid"], 0.0
            elif "error" in report:
                self._ending = f"could not be started ({report['error']})"
            else:
                self._ending = _describe_exit(report.get("exit_code"))
        return self._ending

    def raise_if_crashed(self, wait_s: float = 0.0) -> None:
        """Raise `ServerCrashed` if the server has ended, or ends within `wait_s`."""
        if ending := self.ending(wait_s):
            raise ServerCrashed(f"The server {Path(self.command[0]).name} {ending}", self.log, self.keys)

    def is_ready(self, path: str | None = None) -> bool:
        """Whether `path` answers 200. By default /health, or /v1/models on a server without it."""
        status = self._status(path or "/health")
        if path is None and status in (404, 405):
            status = self._status("/v1/models")
        return status == 200 or (path is None and status in (401, 403))

    def wait_ready(self, timeout_s: float = 600.0, path: str | None = None) -> None:
        started = time.monotonic()
        while not self.is_ready(path):
            waited_s = time.monotonic() - started
            self.raise_if_crashed(wait_s=min(0.5, 0.01 + waited_s / 20))
            if waited_s > timeout_s:
                raise ServerCrashed(
                    f"The server was not ready at {self.url}{path or '/health'} after {timeout_s:g} s; "
                    "check that it listens on that port, or allow it longer",
                    self.log,
                    self.keys,
                )
        self.raise_if_crashed()

    def _status(self, path: str) -> int | None:
        # http.client ignores proxy settings, which is right for loopback.
        connection = http.client.HTTPConnection(HOST, self.port, timeout=10)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()


@contextlib.contextmanager
def launch(
    command: Sequence[str],
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    port: int | None = None,
    append: bool = False,
    wait: bool = True,
    ready_timeout_s: float = 600.0,
    ready_path: str | None = None,
    stop_grace_s: float = 10.0,
    hide: Iterable[str] = (),
) -> Iterator[Server]:
    """Run `command`, without a shell, for the length of the block. `env` adds to Assay's own environment.

    `PORT` is replaced by `port` or a free one, and `log` is overwritten unless `append`. To start servers
    side by side, enter each with `wait=False` and then call `wait_ready` on each. Raises `ServerCrashed`.
    The keys in `hide`, in the command and in the environment are masked in the log.
    """
    if not hasattr(os, "fork"):
        raise InputError("Assay cannot launch a server on Windows. Start it yourself, and give its URL.")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.open("ab" if append else "wb").close()
    mark = uuid.uuid4().hex
    with contextlib.nullcontext(port) if port else _reserved_port() as port:
        arguments = [argument.replace(PORT, str(port)) for argument in command]
        added = {name: value.replace(PORT, str(port)) for name, value in (env or {}).items()}
        in_variables = environment_keys(os.environ) + environment_keys(added, for_server=True)
        keys = KnownKeys([*hide, *command_keys(arguments), *in_variables])
        order = {
            "command": arguments,
            "env": {"PYTHONUNBUFFERED": "1", **os.environ, **added, _MARK: mark},
            "cwd": cwd and str(cwd),
            "log": str(log.absolute()),
            "grace_s": stop_grace_s,
            # A short key may be a word of an error message, so it stays until the log has been scanned.
            "hide_at_once": keys.distinctive_pattern,
            "hide_at_end": keys.pattern,
        }
        keeper = _start_keeper()
        assert keeper.stdin is not None and keeper.stdout is not None
        try:
            keeper.stdin.write(json.dumps(order).encode() + b"\n")
            server = Server(keeper, arguments, port, log, keys)
            server.raise_if_crashed(wait_s=60.0)
            if wait:
                server.wait_ready(ready_timeout_s, ready_path)
            yield server
        finally:
            keeper.stdin.close()
            if keeper.wait() != 0:
                _kill_marked(mark)
            keeper.stdout.close()


def _start_keeper() -> "subprocess.Popen[bytes]":
    """Its own session keeps it out of reach of a Ctrl-C or a kill aimed at Assay's group."""
    return subprocess.Popen(
        [sys.executable, "-P", str(_KEEPER)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )


@contextlib.contextmanager
def _reserved_port() -> Iterator[int]:
    """A free TCP port. Holding its UDP twin keeps other launches off it while a slow server loads."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as twin:
            with socket.socket() as trial:
                trial.bind((HOST, 0))
                port: int = trial.getsockname()[1]
            try:
                twin.bind((HOST, port))
            except OSError:
                continue
            yield port
            return


def _kill_marked(mark: str) -> None:
    """The keeper was killed, so find the processes of this launch by the mark in their environment."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                process.kill()


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "was stopped from outside"
    if code >= 0:
        return f"exited with code {code}"
    hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}{hint})"
