"""Gives a cell its server, and tells a server that died from one that answered badly."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from assay.audit.crash import ServerLost
from assay.audit.launch import Server, ServerCrashed, launch
from assay.audit.open_files import allow_connections
from assay.audit.plans.cells import Cell, Launch
from assay.audit.target import Target
from assay.client.masking import HIDDEN, public_url
from assay.client.masking import public_command as public_command
from assay.client.secrets import keys_of
from assay.errors import AssayError, InputError
from assay.probes.framework.registry import build_settings

_PYTHON = "{python}"
_NAMED_REQUESTS = 4  # keeps a row's reason to one line
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN$|SECRET|PASSWORD", re.I)


def public_env(env: dict[str, str]) -> dict[str, str]:
    return {name: HIDDEN if _SECRET_VARIABLE.search(name) else public_url(text) for name, text in env.items()}


def _arguments(spec: Launch) -> list[str]:
    words = [word.replace(_PYTHON, sys.executable) for word in spec.command]
    words = [str(Path(word).expanduser()) if word.startswith("~/") else word for word in words]
    # `assay` is this Assay, whether or not its environment is activated.
    return [sys.executable, "-m", *words] if words[0] == "assay" else words


def require_program(cell: Cell) -> None:
    if cell.launch is None:
        return
    program, folder = _arguments(cell.launch)[0], Path(cell.launch.cwd or ".")
    where = f"{cell.place}: " if cell.place else ""
    if not folder.is_dir():
        raise InputError(f"{where}the folder {folder} does not exist. Fix `cwd`.")
    if not shutil.which(folder / program if "/" in program else program, path=cell.launch.env.get("PATH")):
        raise InputError(f"{where}there is no program {program!r} to run. Install it, or give its full path.")


@contextlib.contextmanager
def served(cell: Cell, log: Path, *, append: bool = False) -> Iterator[Target]:
    """Raises `ServerCrashed` if the server does not outlast the block, whatever else happened in it."""
    if (spec := cell.launch) is None:
        yield Target(cell.url or "", cell.id)
        return
    env = {name: value.replace(_PYTHON, sys.executable) for name, value in spec.env.items()}
    settings = build_settings(cell.settings)
    allow_connections(settings.parallel)  # First, so that the server inherits the limit.
    with launch(
        _arguments(spec),
        log,
        env=env,
        cwd=Path(spec.cwd) if spec.cwd and Path(spec.cwd).is_dir() else None,  # A Ray node may lack it.
        append=append,
        ready_timeout_s=spec.ready_timeout_s,
        ready_path=spec.ready_path,
        stop_grace_s=spec.stop_timeout_s,
        hide=keys_of(settings),
    ) as server:
        command = public_command(server.command)
        try:
            yield Target(
                server.url,
                cell.id,
                command=command,
                env={**os.environ, **env},
                log=log,
                keys=server.keys.values,
            )
        except ServerLost as lost:
            _require_alive(server, spec, lost.in_flight)
            raise
        except AssayError as error:
            if not isinstance(error, ServerCrashed):
                _require_alive(server, spec)
            raise
        _require_alive(server, spec)


def _require_alive(server: Server, spec: Launch, in_flight: tuple[str, ...] = ()) -> None:
    reason = "The server stopped answering its health check"
    try:
        # vLLM's front end outlives its engine for a while, and says so only on /health.
        for wait_s in (0.5, 2.0):
            if server.is_ready(spec.ready_path):
                return server.raise_if_crashed()
            server.raise_if_crashed(wait_s)
    except ServerCrashed as crash:
        reason = crash.reason
    if in_flight:
        reason += f", with {', '.join(in_flight[:_NAMED_REQUESTS])} in flight"
    raise ServerCrashed(reason, server.log, server.keys)
