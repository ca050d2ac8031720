import functools

import pytest

from assay import write_canary
from tests.canary.configs import CONFIGS, saved


@pytest.fixture(scope="session")
def canary(tmp_path_factory):
    """The folder of a canary, GGUF included: `canary("dense")`, or like one of `CONFIGS`."""
    pytest.importorskip("gguf")

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        like = saved(folder, CONFIGS[name]) if name != "dense" else None
        return write_canary(folder / "model", like=like, gguf=True)

    return write
