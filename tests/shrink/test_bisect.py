"""Bisecting, with a small server whose fault depends on its build, its commit or its flags."""

import json
import subprocess
import sys

import pytest

from assay import Ask, Scenario, Step, bisect, write_scenario
from assay.audit.bisecting.flags import aligned

SERVER = """
import http.server, itertools, json, os, sys
flags, numbers = sys.argv[2:], itertools.count(1)
if "--crash" in flags:
    sys.exit("no such kernel")
faulty = "--always" in flags or ("--fast" in flags and "KERNEL" in os.environ and "--safe" not in flags)

class Handler(http.server.BaseHTTPRequestHandler):
    def send(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
    def do_GET(self):
        self.send({"data": [{"id": "m"}]})
    def do_POST(self):
        stop = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("stop")
        overruns = stop and (faulty or ("--rare" in flags and next(numbers) % 8 == 0))
        message = {"role": "assistant", "content": "Hi END" if overruns else "Hi"}
        self.send({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def scenario(tmp_path):
    step = Step("one", Ask.chat("Hi", stop=("END",), stream=False, max_tokens=8))
    write_scenario(Scenario(steps=(step,), check="protocol.stop"), tmp_path / "scenario.jsonl")
    return tmp_path / "scenario.jsonl"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    return [sys.executable, str(tmp_path / "server.py"), "{port}"]


@pytest.fixture
def among(scenario, server, tmp_path):
    """Searches builds whose names end in the server's flag."""

    def search(*flags, **how):
        builds = [f"{number}:--{flag}" for number, flag in enumerate(flags)]
        command = ["sh", "-c", 'b={build}; exec "$@" "${b#*:}"', "sh", *server]
        return bisect(scenario, command, builds=builds, out=tmp_path / "out", **how)

    return search


@pytest.mark.parametrize(
    ("flags", "culprits", "mends"),
    [
        (["ok", "ok", "ok", "always", "always"], [3], False),
        (["crash", "always", "crash", "always", "ok"], [4], True),
        (["ok", "ok", "crash", "always"], [2, 3], False),
        (["ok", "ok"], [], False),
    ],
)
def test_the_first_build_that_differs_is_found_past_those_that_will_not_start(among, flags, culprits, mends):
    found = among(*flags)
    assert ([int(name[0]) for name in found.culprits], found.mends) == (culprits, mends)
    assert found.exit_code == (0 if len(culprits) == 1 else 3)


def test_a_rare_failure_makes_every_pass_take_more_tries(among):
    found = among("ok", "rare", "rare")
    assert found.culprits == ("1:--rare",)
    assert [trial.tries > 50 for trial in found.trials if trial.outcome == "passes"] == [True]


def test_a_resumed_search_launches_nothing_twice(among, server, tmp_path):
    first = among("ok", "always")
    (tmp_path / "server.py").unlink()
    assert among("ok", "always", resume=True) == first
    with pytest.raises(Exception, match="another scenario or search"):
        among("ok", "ok", "always", resume=True)


def test_the_fewest_flags_and_variables_are_found_and_no_key_is_kept(assay, scenario, server, tmp_path):
    program = " ".join(server)
    good, bad = f"{program} --safe --size 1", f"KERNEL=2 {program} --size 2 --fast --api-key sk-0123456789abc"
    done = assay("bisect", scenario, "--good", good, "--bad", bad, "--out", "out", "--json")
    assert done.exit_code == 0
    assert sorted(json.loads(done.stdout)["culprits"]) == ["--fast", "KERNEL=2", "no --safe"]
    assert "sk-0123" not in done.output + "".join(path.read_text() for path in (tmp_path / "out").iterdir())


def test_flags_keep_their_order_and_may_come_twice():
    good, bad = "run -e A=1 -p 1 -e B=2 image", "X=1 run --gpus all -e A=1 -p 1 -e B=3 image"
    parts = aligned(good.split(), bad.split())
    assert [" ".join(word for part in parts for word in part[side]) for side in (0, 1)] == [good, bad]
    assert [str(part) for part in parts if part.good != part.bad] == ["X=1", "--gpus all", "-e B=3 image"]


def test_the_first_bad_commit_is_found_in_a_clone(assay, scenario, server, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", "-C", tmp_path / "repo", *identity, *words], text=True).strip()

    (tmp_path / "repo").mkdir()
    git("init", "-q")
    for number, flag in enumerate(["--ok", "--ok", "", "--ok", "--always", "--always"]):
        (tmp_path / "repo/source").write_text(flag)
        git("add", "source")
        git("commit", "-q", "--allow-empty", "-m", f"Change {number}")
    head, command = git("rev-parse", "HEAD"), ["sh", "-c", 'exec "$@" $(cat built)', "sh", *server]
    how = [
        "--repo",
        "repo",
        "--commits",
        "HEAD~5..HEAD",
        "--build-command",
        "test -s source && cp source built",
    ]
    done = assay("bisect", scenario, *how, "--out", "out", "--", *command)
    assert done.exit_code == 0 and "Change 4" in done.stdout
    assert git("rev-parse", "HEAD") == head and not git("status", "--short")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "one thing to search"),
        (["--builds", "a", "--", "x", "{build}", "{port}"], "two or more"),
        (["--builds", "a,b", "--", "x", "{port}"], "{build}"),
        (["--builds", "a,b", "--", "x", "{build}"], "{port}"),
        (["--good", "x {port}"], "--bad must start a server"),
        (["--good", "x {port}", "--bad", "x '{port}"], "quotes"),
        (["--good", "x {port}", "--bad", "x  {port}"], "do not differ"),
        (["--commits", "main", "--", "x", "{port}"], "OLD..NEW"),
        (["--commits", "a..b", "--", "x", "{port}"], "Check --repo"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(assay, scenario, tmp_path, words, cause):
    done = assay("bisect", scenario, "--out", "out", *words)
    assert done.exit_code == 2 and cause in done.stderr
    assert not (tmp_path / "out").exists()
