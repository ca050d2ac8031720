from tests.faults.conftest import serve as serve
