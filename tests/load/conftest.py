import itertools

import pytest

from assay import soak
from tests.faults.conftest import audit, plain_openai, serve  # noqa: F401
from tests.load.servers import answer


@pytest.fixture
def able(mock):
    """A mock that gives the agents their answers."""
    return lambda **behaviour: mock(**{"say": answer, **behaviour})


@pytest.fixture
def soaked(tmp_path):
    folders = (tmp_path / f"soak-{number}" for number in itertools.count())
    return lambda *urls, **values: soak(*urls, **{"out": next(folders), "page": False, **values})
