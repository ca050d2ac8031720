"""Whether `--minutes 1` ends on time on a slow server, and how broad it is by then. It needs two idle cores.

python -m benchmarks.audit_budget SmolLM2-135M-Instruct-Q8_0.gguf
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from assay.audit.launch import PORT, launch
from assay.probes.framework.registry import all_probes
from benchmarks.mock import report

with tempfile.TemporaryDirectory() as folder:
    command = [
        "llama-server",
        "-m",
        sys.argv[1],
        "--host",
        "127.0.0.1",
        "--port",
        PORT,
        "--jinja",
        "--offline",
    ]
    with launch(command, Path(folder, "server.log")) as server:
        started = time.monotonic()
        audit = [sys.executable, "-m", "assay", "check", server.url, "--minutes", "1", "--json"]
        done = subprocess.run([*audit, "--out", Path(folder, "run")], stdout=subprocess.PIPE)
        seconds = time.monotonic() - started
findings = json.loads(done.stdout)["findings"]
decided = {one["check"].partition(".")[0] for one in findings if one["status"] in ("pass", "fail")}
probes = sorted(decided & all_probes().keys())
on_time = report("Seconds", "at most 70", f"{seconds:.0f}", seconds <= 70)
broad = report(
    "Probes with a decided check", "at least 6", f"{len(probes)}: {', '.join(probes)}", len(probes) >= 6
)
sys.exit(not (on_time and broad))
