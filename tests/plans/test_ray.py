import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(
    not importlib.util.find_spec("ray") or not shutil.which("bwrap"), reason="needs Ray and bubblewrap"
)
@pytest.mark.parametrize("module", ["tests.plans.ray_scenario", "tests.load.ray_scenario"])
def test_a_real_two_node_cluster(module):
    """Ray listens on every interface and asks cloud providers who it is, so it gets a network of its own."""
    alone = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--unshare-net",
        "--unshare-pid",
        "--die-with-parent",
    ]
    with tempfile.TemporaryDirectory(prefix="r") as folder:  # Short, because Ray puts its sockets there.
        (Path(folder) / "resolver").write_text("nameserver 127.0.0.1\n")
        alone += ["--ro-bind", f"{folder}/resolver", str(Path("/etc/resolv.conf").resolve())]
        scenario = [sys.executable, "-m", module, folder]
        done = subprocess.run([*alone, *scenario], cwd=Path(__file__).parents[2], timeout=900, check=False)
    assert done.returncode == 0
