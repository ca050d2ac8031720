from tests.faults.conftest import serve  # noqa: F401
from tests.formats.conftest import audit, engine, proxy_of  # noqa: F401
