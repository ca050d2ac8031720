import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.conftest import audit, plain_openai, serve  # noqa: F401


@pytest.fixture
def reproduce():
    """Runs a folder's script with the standard library alone."""

    def run(shrunk, *arguments):
        command = [sys.executable, "-I", "-S", Path(shrunk.folder) / "reproduce.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    return run
