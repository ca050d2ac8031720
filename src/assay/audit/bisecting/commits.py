"""Searches a range of commits with `git bisect`, in a clone, so that the user's checkout stays as it is."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from assay.audit.bisecting.builds import BUILD
from assay.audit.bisecting.result import Boundary, both_ends, in_order, no_boundary
from assay.audit.bisecting.trials import Outcome, Trial, Trials, Variant
from assay.errors import InputError

_NAME_LENGTH = 12


def _git(folder: Path, *words: str) -> str:
    done = subprocess.run(
        ["git", "-C", str(folder), *words], capture_output=True, text=True, errors="replace"
    )
    if done.returncode and words[:2] not in (("bisect", "skip"), ("bisect", "old"), ("bisect", "new")):
        raise InputError(
            f"git {words[0]} failed in {folder}: {done.stderr.strip()} Check --repo and --commits."
        )
    return done.stdout.strip()  # Those three exit with 2 once only skipped commits are left.


def resolve_range(repo: Path, commits: str) -> tuple[str, str]:
    if not shutil.which("git"):
        raise InputError("--commits needs git. Install it, or give --builds.")
    old, dots, new = commits.strip().partition("..")
    if not (old and dots and new) or new.startswith("."):
        raise InputError(f"--commits cannot take {commits!r}. Give OLD..NEW, as in v1.2..main.")
    old, new = (
        _git(repo, "rev-parse", "--verify", "--end-of-options", f"{end}^{{commit}}") for end in (old, new)
    )
    if old == new or _git(repo, "merge-base", old, new) != old:
        raise InputError(f"In --commits {commits}, the first is no ancestor of the second. Give OLD..NEW.")
    return old, new


def search_commits(
    repo: Path, trials: Trials, ends: tuple[str, str], command: Sequence[str], build_command: str | None
) -> Boundary:
    clone, (old, new) = trials.folder.absolute() / "checkout", ends
    if not clone.is_dir():
        _git(repo, "clone", "--quiet", "--shared", "--no-checkout", ".", str(clone))

    def trial(commit: str) -> Trial:
        _git(clone, "checkout", "--quiet", "--force", "--detach", commit)
        words = [word.replace(BUILD, commit) for word in command]
        building = build_command and build_command.replace(BUILD, commit)
        return trials.of(Variant(commit[:_NAME_LENGTH], words, building, clone))

    first, last = both_ends(lambda: trial(old), lambda: trial(new))
    if nothing := no_boundary(first, last):
        return nothing
    marks = {first.outcome: "old", last.outcome: "new", Outcome.SKIPPED: "skip"}
    marked = {old, new}
    _git(clone, "bisect", "start", "--no-checkout", "--term-old=old", "--term-new=new", new, old)
    while _untested(clone, marked) and (commit := _git(clone, "rev-parse", "BISECT_HEAD")) not in marked:
        marked.add(commit)
        _git(clone, "bisect", marks[trial(commit).outcome], commit)
    left = _left(clone)
    before = _git(clone, "rev-parse", f"{left[0]}^")[:_NAME_LENGTH]
    boundary = in_order(before, tuple(one[:_NAME_LENGTH] for one in left), last.outcome is Outcome.PASSES)
    subject = _git(clone, "log", "-1", "--format=%s", left[-1])
    return (
        boundary._replace(summary=f"{boundary.summary} Its subject: {subject}")
        if len(left) == 1
        else boundary
    )


def _left(clone: Path) -> list[str]:
    """The commits that may still be the first with the new outcome, the oldest first."""
    return _git(
        clone, "rev-list", "--reverse", "refs/bisect/new", "--not", "--glob=refs/bisect/old-*"
    ).split()


def _untested(clone: Path, marked: set[str]) -> set[str]:
    return set(_left(clone)) - marked
