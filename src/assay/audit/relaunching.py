"""Keeps a server up at one address, for a failure that ends or hangs it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from assay.audit.launch import Server, launch, leading_variables
from assay.audit.target import Target


class Relauncher(contextlib.ExitStack):
    """`command` may begin with NAME=value. Raises ServerCrashed if the server does not start."""

    def __init__(self, command: Sequence[str], log: Path, ready_timeout_s: float, cwd: Path | None = None):
        super().__init__()
        variables = leading_variables(command)
        self._env = dict(word.split("=", 1) for word in variables)
        self._command, self._log, self._cwd = command[len(variables) :], log, cwd
        self._ready_timeout_s = ready_timeout_s
        self._server: Server | None = None

    def start(self) -> Target:
        """Ends the last one first."""
        self.close()
        self._server = self.enter_context(
            launch(
                self._command,
                self._log,
                env=self._env,
                cwd=self._cwd,
                port=self._server.port if self._server else None,
                append=self._server is not None,
                ready_timeout_s=self._ready_timeout_s,
            )
        )
        return Target(self._server.url, command=tuple(self._server.command), env=self._env)

    def revive(self, is_suspect: bool) -> None:
        """A server that has broken a connection, or stalled, may be ending or hung, and still look ready."""
        assert self._server is not None
        if is_suspect or self._server.ending():
            self.start()
