import os
from pathlib import Path

import pytest

from assay import write_canary
from tests.faults.conftest import audit as audit
from tests.faults.conftest import serve as serve


@pytest.fixture(scope="session")
def canary(tmp_path_factory):
    return write_canary(tmp_path_factory.mktemp("canary"), gguf=True)


@pytest.fixture(scope="session")
def slow_servers():
    """The folder that holds the environments of SGLang and vLLM."""
    if not os.environ.get("ASSAY_TEST_SLOW_SERVERS"):
        pytest.skip("needs SGLang and vLLM; `make slow-servers` sets them up")
    return Path(os.environ["ASSAY_TEST_SLOW_SERVERS"])
