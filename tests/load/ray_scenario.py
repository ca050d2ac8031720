"""A soak on two real Ray nodes that cannot see its folder. One worker is killed half-way."""

import itertools
import sys
from pathlib import Path

import psutil

from assay import soak
from assay.probes.framework.session import Progress
from tests.load.servers import answer
from tests.plans.ray_scenario import ADDRESS, start_cluster
from tests.support.mock_server import Behaviour, Mock, serve_app

REQUESTS, CONCURRENCY = 600, 8
OUTSIDE_THE_LOAD = 90  # at most: the pilot, lone requests and controls


class Kills(Progress):
    replies = itertools.count()

    def exchange(self):
        if next(self.replies) == REQUESTS // 2:
            next(one for one in psutil.process_iter() if "ray::RayWorker" in " ".join(one.cmdline())).kill()


def main(folder):
    (hidden := folder / "driver").mkdir()
    start_cluster(folder, hidden)
    server = Mock(Behaviour(say=answer, tpot_s=0.002))
    with serve_app(server.app()) as url:
        load = {"requests": REQUESTS, "concurrency": CONCURRENCY, "workers": 2}
        result = soak(url, executor="ray", ray_address=ADDRESS, out=hidden / "run", progress=Kills(), **load)
    assert result.verdict == "pass", result.reason
    assert result.find("load.figures").figures["levels"][0]["requests"] == REQUESTS
    assert result.find("load.client").figures["deaths"] == 1
    assert len(server.bodies) <= REQUESTS + CONCURRENCY + OUTSIDE_THE_LOAD, len(server.bodies)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
