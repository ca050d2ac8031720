import pytest

from assay.canary.checkpoint import write_canary
from tests.faults.conftest import audit, plain_openai, serve  # noqa: F401


@pytest.fixture(scope="session")
def canary(tmp_path_factory):
    pytest.importorskip("torch")
    return str(write_canary(tmp_path_factory.mktemp("canary")))
