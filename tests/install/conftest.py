"""Builds the wheel, and installs it without extras or pins in a folder outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from assay.audit.launch import engine_command, launch

ROOT = Path(__file__).parents[2]


def uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, words)], check=True)


class Install:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}

    def run(self, program, *words):
        command = [self.bin / program, *map(str, words)]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)

    def __call__(self, *words, exits=0):
        """Runs `assay`, and returns what it printed. A library's warning counts as a failure."""
        done = self.run("assay", *words)
        assert done.returncode == exits, done.stdout + done.stderr
        assert "Warning:" not in done.stderr
        return done.stderr if exits == 2 else done.stdout

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name


@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("highest", "lowest-direct")],
)
def light(request, tmp_path_factory):
    install = Install(tmp_path_factory.mktemp(request.param))
    python = install.bin / "python"
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", install.folder, ROOT)
    uv("venv", "--python", sys.executable, install.bin.parent)
    (wheel,) = install.folder.glob("*.whl")
    # Only the dependencies that are listed by name count as direct, and so are taken at their lowest.
    choice = ["--resolution", request.param, "--only-binary", ":all:", "-r", ROOT / "pyproject.toml"]
    uv("pip", "install", "--python", python, *choice, wheel)
    return install


@pytest.fixture
def from_git(tmp_path):
    """The last commit with the `scripted` extra, installed from a git URL."""
    install = Install(tmp_path)
    uv("venv", "--python", sys.executable, install.bin.parent)
    uv("pip", "install", "--python", install.bin / "python", f"llm-assay[scripted] @ git+{ROOT.as_uri()}")
    return install


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """The URLs of a healthy engine and of a faulty one, both served from the full environment."""
    logs = tmp_path_factory.mktemp("engines")
    with (
        launch(engine_command("scripted-plain"), logs / "healthy.log") as healthy,
        launch(
            engine_command("scripted-plain", "--fault", "tool-value-altered"), logs / "faulty.log"
        ) as faulty,
    ):
        yield healthy.url, faulty.url
