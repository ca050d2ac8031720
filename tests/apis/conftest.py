from tests.faults.conftest import audit, plain_openai, serve  # noqa: F401
