import contextlib

import pytest

from tests.faults.conftest import audit as audit
from tests.media.servers import Adapted, Seeing
from tests.support.mock_server import serve_app


def _starter(kind):
    with contextlib.ExitStack() as stack:

        def start(fault=""):
            server = kind(fault)
            server.url = stack.enter_context(serve_app(server.app()))
            return server

        yield start


@pytest.fixture
def seeing():
    yield from _starter(Seeing)


@pytest.fixture
def adapted():
    yield from _starter(Adapted)
