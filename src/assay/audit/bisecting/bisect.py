"""`bisect`: checks what was asked, and runs the search that fits."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from assay.audit.bisecting.builds import BUILD, search_builds
from assay.audit.bisecting.commits import resolve_range, search_commits
from assay.audit.bisecting.flags import aligned, search_flags
from assay.audit.bisecting.result import Bisected, Boundary
from assay.audit.bisecting.trials import Trials
from assay.audit.folders import output_folder
from assay.audit.launch import command_words
from assay.audit.tries import refuse_unknown_check
from assay.errors import InputError
from assay.probes.framework.registry import build_settings
from assay.probes.framework.session import Progress
from assay.scenariofile import read_scenario

Command = str | Sequence[str]
_SILENT = Progress()


def bisect(
    scenario: str | Path,
    command: Command = (),
    *,
    builds: Sequence[str] = (),
    commits: str | None = None,
    repo: str | Path = ".",
    build_command: str | None = None,
    good: Command = (),
    bad: Command = (),
    ready_timeout: float = 600.0,
    out: str | Path | None = None,
    resume: bool = False,
    progress: Progress = _SILENT,
    **values: Any,
) -> Bisected:
    """Launches servers, to find what brings the failure of a scenario file, or mends it.

    Give `builds`, oldest first, or `commits` as OLD..NEW, with the `command` that starts one. Or give a
    `good` and a `bad` command. `values` are settings by name, such as `model`.
    """
    played, folder = read_scenario(scenario), output_folder(out, resume, kind="bisect")
    refuse_unknown_check(played)
    trials = Trials(played, build_settings(values), folder, progress, ready_timeout)
    if sum(map(bool, (builds, commits, good or bad))) != 1:
        raise InputError("Give one thing to search: --builds, --commits, or --good with --bad.")
    search: Callable[..., Boundary]
    if good or bad:
        search, searched = search_flags, _two_commands(good, bad, bool(command or build_command))
    elif commits:
        path = Path(repo).expanduser()
        searched = (
            resolve_range(path, commits),
            command_words(command, "The command after --"),
            build_command,
        )
        search = partial(search_commits, path)
    else:
        search, searched = (
            search_builds,
            _builds(builds, command_words(command, "The command after --"), build_command),
        )
    trials.open(searched, resume)
    return Bisected(**search(trials, *searched)._asdict(), folder=str(folder), trials=trials.done)


def _two_commands(good: Command, bad: Command, has_more: bool) -> tuple[Any, ...]:
    if has_more:
        raise InputError(
            "--good and --bad are whole commands. Leave out --build-command and what follows --."
        )
    parts = aligned(command_words(good, "--good"), command_words(bad, "--bad"))
    if all(part.good == part.bad for part in parts):
        raise InputError("--good and --bad do not differ. Give a command that passes and one that fails.")
    return (parts,)


def _builds(builds: Sequence[str], command: list[str], build_command: str | None) -> tuple[Any, ...]:
    if isinstance(builds, str) or len(set(builds)) != len(builds) or len(builds) < 2:
        raise InputError("--builds needs two or more different names, the oldest first.")
    if not any(BUILD in text for text in (*command, build_command or "")):
        raise InputError(f"Every build would be the same. Put {BUILD} in the command or in --build-command.")
    return list(builds), command, build_command
