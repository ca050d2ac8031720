import contextlib
import functools
import itertools

import pytest

from assay import build_settings, check
from tests.formats.proxy import Proxy
from tests.support.mock_server import serve_app


@pytest.fixture(scope="module")
def engine():
    """The URL of the engine with a scripted model: `engine("scripted", fault="stop-overrun")`."""
    from assay.engine.api.server import in_background
    from assay.engine.assembly import assemble, load
    from assay.engine.config import EngineConfig

    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(model="scripted", draft="scripted-draft", fault=None):
            config = EngineConfig(model, draft=draft, fault=fault)
            return stack.enter_context(in_background(assemble(config, load(config))))

        yield start


@pytest.fixture(scope="module")
def proxy_of(engine):
    """Seeded requests recur from test to test, and the engines of a module answer them alike."""
    return functools.partial(Proxy, remembered={})


@pytest.fixture
def disguised(engine, proxy_of):
    with contextlib.ExitStack() as stack:
        yield lambda **hooks: stack.enter_context(serve_app(proxy_of(engine(), **hooks).app()))


@pytest.fixture
def audit(tmp_path):
    folders = (tmp_path / f"run-{number}" for number in itertools.count())
    return lambda url, probes, **given: check(
        url, build_settings({"probes": probes, **given}), out=next(folders), page=False
    )
