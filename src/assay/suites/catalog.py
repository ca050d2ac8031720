"""Finds a suite by name or path, and loads it from a local copy or from its official home."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from assay.errors import InputError, UnknownName
from assay.suites import bfcl, custom, evalplus, livecodebench, lm_eval_gsm8k, maths
from assay.suites.download import Source, fetch
from assay.suites.folders import find_file
from assay.suites.livecodebench import Selection
from assay.suites.rows import build_tasks, read_rows
from assay.suites.tasks import Row, Suite, Task

STARTER = "starter"
_EVERYTHING = Selection()


@dataclass(frozen=True, slots=True)
class _Published:
    source: Source
    build: Callable[[Row, int], Task]


_PUBLISHED = {
    "humaneval": _Published(evalplus.HUMANEVAL, partial(evalplus.build, "HumanEval")),
    "mbpp": _Published(evalplus.MBPP, partial(evalplus.build, "Mbpp")),
    "gsm8k": _Published(maths.GSM8K, maths.build_gsm8k),
    "math500": _Published(maths.MATH500, maths.build_math500),
}
# Suites of several files, which load themselves from the folder that --data names.
_IN_FOLDERS: dict[str, Callable[[Sequence[Path]], list[Task]]] = {
    lm_eval_gsm8k.NAME: partial(lm_eval_gsm8k.load, chat=False),
    lm_eval_gsm8k.CHAT_NAME: partial(lm_eval_gsm8k.load, chat=True),
    bfcl.NAME: bfcl.load,
}
NAMES = (*_PUBLISHED, *_IN_FOLDERS, "livecodebench", STARTER)
_SPELLINGS = {name.replace("-", ""): name for name in NAMES}
_SPELLINGS |= {"humanevalplus": "humaneval", "mbppplus": "mbpp", "lcb": "livecodebench", "bfclv4": bfcl.NAME}


def known_name(suite: str) -> str | None:
    """The published or built-in suite that this spelling means ("HumanEval+", "MATH-500"), if any."""
    return _SPELLINGS.get(suite.strip().lower().replace("-", "").replace("_", "").removesuffix("+"))


def suite_name(suite: str) -> str:
    return known_name(suite) or Path(suite).name.partition(".")[0].lower() or "tasks"


def load_suite(suite: str, data: Sequence[str | Path] = (), selection: Selection = _EVERYTHING) -> Suite:
    """`suite` is a name, or the path of the user's own tasks. `data` replaces the download."""
    name = known_name(suite)
    paths = [Path(path).expanduser() for path in data]
    if name == "livecodebench":
        tasks = _load_livecodebench(paths, selection)
    elif name in _IN_FOLDERS:
        tasks = _IN_FOLDERS[name](paths)
    elif name in _PUBLISHED:
        published = _PUBLISHED[name]
        advice = f"The {name} suite reads files like {published.source.url}"
        stem = published.source.name.partition(".")[0]
        paths = [find_file(path, stem) if path.is_dir() else path for path in paths]
        tasks = build_tasks(_rows(paths or [fetch(published.source)]), published.build, advice)
    elif paths:
        raise InputError(
            f"--data replaces the download of a published suite, and {suite!r} is none. Leave it out."
        )
    elif name == STARTER:
        tasks = build_tasks(_rows([Path(__file__).with_name("starter.jsonl")]), custom.build, custom.ADVICE)
    elif Path(suite).expanduser().exists() or Path(suite).suffix or "/" in suite:
        tasks = build_tasks(read_rows(suite, "task file"), custom.build, custom.ADVICE)
    else:
        raise UnknownName("suite or task file", suite, NAMES)
    if not tasks:
        narrowed = name == "livecodebench" and selection != _EVERYTHING
        fix = "Widen --since, --until or --difficulty." if narrowed else "Check its file."
        raise InputError(f"The suite {suite} has no tasks. {fix}")
    return Suite(suite_name(suite), tuple(tasks))


def _rows(paths: list[Path]) -> Iterator[tuple[str, Row]]:
    return chain.from_iterable(read_rows(path, "data file") for path in paths)


def _load_livecodebench(paths: list[Path], selection: Selection) -> list[Task]:
    sources = livecodebench.release_sources(selection.release or livecodebench.DEFAULT_RELEASE)
    if len(paths) == 1 and paths[0].is_dir():
        paths = [paths[0] / source.name for source in sources]
    elif paths and selection.release:
        raise InputError(
            "--release chooses among the official files. Give --data their folder, or drop --release."
        )
    rows = chain.from_iterable(map(livecodebench.rows, paths or map(fetch, sources)))
    advice = f"The livecodebench suite reads files like {sources[-1].url}"
    return build_tasks(rows, partial(livecodebench.build, selection), advice)
