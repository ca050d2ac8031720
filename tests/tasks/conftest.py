import contextlib
import json

import pytest

from assay.suites.grading import grade_all
from assay.suites.sandbox import SandboxError, choose
from assay.suites.tasks import Task
from tests.support.mock_server import serve_app
from tests.tasks.server import Dictated


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def private_cache(shared_cache, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE", str(shared_cache))
    monkeypatch.setenv("ASSAY_DATA_URL", "no-downloads-in-tests:")


def working(kind):
    try:
        return choose(kind)
    except SandboxError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def sandbox():
    return working("auto")


@pytest.fixture(scope="session", params=["bubblewrap", "landlock"])
def each_sandbox(request):
    return working(request.param)


@pytest.fixture
def grade(sandbox):
    """`grade(check, text, text...)` gives each text's overall grade."""

    def run(check, *texts, kind=sandbox):
        task = check if isinstance(check, Task) else Task("task", "", "", check, repr(check))
        graded = dict(grade_all([(task, text) for text in texts], kind, jobs=1))
        return [graded[index].overall for index in range(len(texts))]

    return run


@pytest.fixture
def jsonl(tmp_path):
    def write(name, *rows):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def dictated():
    """Starts servers that answer as told: `dictated(lambda body, in_flight: Said("4")).url`."""
    with contextlib.ExitStack() as stack:

        def start(answer):
            server = Dictated(answer)
            server.url = stack.enter_context(serve_app(server.app()))
            return server

        yield start
