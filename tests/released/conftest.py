import tarfile

import pytest

from tests.faults.conftest import plain_openai, serve  # noqa: F401
from tests.released.stored import RELEASE


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks a recording into the working folder, where it was made: `unpack("healthy")`."""
    monkeypatch.chdir(tmp_path)

    def extract(name):
        with tarfile.open(RELEASE / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")

    return extract
