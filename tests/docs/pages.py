"""Reads the manual's pages, and runs their commands as a reader would."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from assay.audit.launch import PORT, launch
from tests.support.hub import MODEL, PINNED_MODEL

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_AUDITS = ("check", "compare", "soak", "fuzz", "judge")
_COULD_NOT_RUN = 2


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def command_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()


def follow(page, folder, programs=Path(sys.executable).parent, env=os.environ):
    """Runs each `sh` line of a page in `folder`, but for installing. Returns what they printed.

    A line that ends in `&` starts a server, on a free port in place of its own. A comment says what must
    come of a line: "passes", "fails CHECK" or "exits with N". Without one, an audit may give any verdict.
    """
    env = {**env, "PATH": f"{programs}{os.pathsep}{env['PATH']}"}
    urls, printed = {}, []
    with contextlib.ExitStack() as servers:
        for written in command_lines(page):
            line = re.sub(r"http://127\.0\.0\.1:(\d+)", lambda match: urls[match[1]], written)
            line = line.replace(MODEL, PINNED_MODEL)
            words = shlex.split(line, comments=True)
            if not words or words[:2] == ["pip", "install"]:
                continue
            if words[-1] == "&":
                port = words[words.index("--port") + 1]
                command = ["env", "-i", *map("=".join, env.items())]
                command += [PORT if word == port else word for word in words[:-1]]
                urls[port] = servers.enter_context(launch(command, folder / f"{port}.log", cwd=folder)).url
            else:
                done = subprocess.run(
                    ["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True
                )
                printed.append(f"$ {line}\n{done.stdout}")
                assert _is_as_promised(line, words, done), f"{line}\n{done.stdout}{done.stderr}"
    return "\n".join(printed)


def _is_as_promised(line, words, done):
    if failing := re.search(r"# fails (\S+)$", line):
        return done.returncode == 1 and f"FAIL {failing[1]}" in done.stdout
    if exits := re.search(r"# exits with (\d)", line):
        return done.returncode == int(exits[1])
    if words[0] == "assay" and words[1] in _AUDITS and not line.endswith("# passes"):
        return done.returncode != _COULD_NOT_RUN
    return done.returncode == 0
