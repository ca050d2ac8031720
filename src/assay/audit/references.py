"""Turns --reference and --sibling into live servers, starting the embedded engine for a model's name."""

import contextlib
import importlib.util
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from assay.audit.target import Target
from assay.client.secrets import with_own_key
from assay.client.transport import root_url
from assay.errors import InputError, MissingExtra
from assay.settings import Settings

_USERS = {
    "reference": {"distribution", "perplexity", "state", "load", "fuzz"},
    "sibling": {"distribution"},
}
_URL = re.compile(r"\w+://.*|([\w.-]+|\[[0-9a-fA-F:]+\]):\d+(/.*)?")
_LOADING_S = 3600.0  # may include a download


@contextlib.contextmanager
def helper_arms(
    settings: Settings, probes: tuple[str, ...], say: Callable[[str], None]
) -> Iterator[dict[str, Target]]:
    """The helpers by arm name, for the length of the block."""
    wanted = {name: given.strip() for name in _USERS if (given := getattr(settings, name)) is not None}
    for name, given in wanted.items():
        _refuse_unusable(name, given, probes)
    for name in _USERS.keys() & settings.own_key_variables.keys():
        if not _URL.fullmatch(wanted.get(name, "")):
            raise InputError(f"--{name}-api-key-env is for a URL. Add --{name} URL, or leave it out.")
    # A helper serves another model, perhaps on another host: it gets neither the model id nor the headers.
    own = Settings(timeout=settings.timeout, stall_timeout=settings.stall_timeout, proxy=settings.proxy)
    with contextlib.ExitStack() as stack:
        targets, started = {}, []
        for name, given in wanted.items():
            if _URL.fullmatch(given):
                targets[name] = Target(given, name, with_own_key(own, name, settings))
                continue
            from assay.audit.launch import engine_command, launch  # Late: most runs start no server.

            say(f"Starting {given} on the engine as the {name}.")
            log = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="assay-"))) / f"{name}.log"
            started.append(stack.enter_context(launch(engine_command(given), log, wait=False)))
            targets[name] = Target(started[-1].url, given, own, tuple(started[-1].command))
        for server in started:
            server.wait_ready(_LOADING_S)
        yield targets


def _refuse_unusable(name: str, given: str, probes: tuple[str, ...]) -> None:
    if not _USERS[name] & set(probes):
        users = " or ".join(sorted(_USERS[name]))
        raise InputError(
            f"--{name} needs the {users} probe, and none runs. Add one to --probes, or leave it out."
        )
    if not given or given.startswith("-"):
        raise InputError(
            f"--{name} {given!r} is neither a model nor a URL. Give a hub id, a folder or a URL."
        )
    if _URL.fullmatch(given):
        root_url(given)
    elif importlib.util.find_spec("torch") is None:
        raise MissingExtra(
            f"--{name} {given} runs on the engine, which needs the 'engine' extra. "
            "In a checkout of Assay, run: pip install '.[engine]'. Or give a server's URL."
        )
