import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.checks import can_fail

# Test workers run side by side, so none may claim every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.pop("GITHUB_STEP_SUMMARY", None)


def pytest_configure(config):
    if can_fail.is_whole_suite(config):
        config.pluginmanager.register(can_fail.CanFail())


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets and templates, which stay out of the repository."""
    folder = Path(os.environ.get("ASSAY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("public test data is absent; set ASSAY_TEST_DATA to its folder")
    return folder


@pytest.fixture
def mock():
    """Starts mock servers: `mock(fault="empty").url`. See `Behaviour` for the arguments."""
    from tests.support.mock_server import Behaviour, Mock, serve_app

    with contextlib.ExitStack() as stack:

        def start(**behaviour):
            server = Mock(Behaviour(**behaviour))
            server.url = stack.enter_context(serve_app(server.app()))
            return server

        yield start


@pytest.fixture
def assay(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder: `assay("check", url).exit_code`."""
    from click.testing import CliRunner

    from assay.cli import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_DEBUG", "1")
    return lambda *words: CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="session")
def gguf(tmp_path_factory):
    """The path of `gguf("canary")`, or of "SmolLM2-135M-Instruct-Q8_0", -F16 or -Q4_0, from .ci/run."""
    from assay import write_canary

    folder = os.environ.get("ASSAY_TEST_GGUF")
    if not folder or not shutil.which(os.environ.get("ASSAY_TEST_LLAMA_SERVER", "llama-server")):
        pytest.skip("needs llama-server and GGUF files; .ci/run sets both up")
    canary = write_canary(tmp_path_factory.mktemp("canary"), gguf=True)
    return lambda name: str((canary if name == "canary" else Path(folder)) / f"{name}.gguf")


@pytest.fixture
def llama_server(gguf, tmp_path):
    """Starts real llama.cpp servers: `llama_server("SmolLM2-135M-Instruct-Q8_0", *flags).url`."""
    from assay.audit.launch import PORT, launch

    with contextlib.ExitStack() as stack:
        logs = (tmp_path / f"llama-server-{number}.log" for number in range(100))

        def start(model, *flags):
            program = os.environ.get("ASSAY_TEST_LLAMA_SERVER", "llama-server")
            command = [
                program,
                "-m",
                gguf(model),
                "--host",
                "127.0.0.1",
                "--port",
                PORT,
                "--jinja",
                "--metrics",
            ]
            return stack.enter_context(launch([*command, "-t", "1", *flags], next(logs)))

        yield start


@pytest.fixture(autouse=True)
def seeded_runs(monkeypatch):
    """A run's markers and cold prefixes are random. In a test they differ by run, and repeat exactly."""
    numbers = itertools.count()
    monkeypatch.setattr("assay.audit.pairing.token_hex", lambda size: f"{next(numbers):0{2 * size}x}")
