import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COLLECT = ("curve", "collect", "--thinking", "off", "--prompts", "p.txt", "--out", "out", "--json")
TASKS = ("sorts a list", "reverses a string", "parses a date", "counts words")


@pytest.fixture(autouse=True)
def prompts(tmp_path):
    (tmp_path / "p.txt").write_text(
        "".join(f"Write and explain Python code that {task}.\n" for task in TASKS)
    )


def points():
    return json.loads(Path("out/curve.json").read_text())["points"]


def test_llama_cpp_is_counted_from_its_log(assay, gguf):
    model, program = (
        gguf("canary"),
        os.environ.get("ASSAY_TEST_LLAMA_SERVER", "llama-server"),
    )
    server = [
        program,
        "-m",
        model,
        "-md",
        model,
        "-t",
        1,
        "-td",
        1,
        "-c",
        1024,
        "-np",
        1,
    ]
    server += [
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "--jinja",
        "--metrics",
        "--spec-type",
        "draft-simple",
    ]
    server += ["--spec-draft-n-max", "{k}", "--spec-draft-p-min", 0]
    result = assay(*COLLECT, "--draft-tokens", "1,3", "--limit", 2, "--max-tokens", 32, "--", *server)
    assert result.exit_code == 0, result.output
    short, long = points()
    assert short["source"] == "log" and 1 < short["length"] < long["length"] <= 4


def test_the_engine_pinned_to_an_export_measures_it(assay):
    pytest.importorskip("torch")
    Path("golden.yaml").write_text("m: {thinking_on: {3: 2.99}}")
    pin = json.loads(
        assay("curve", "export", "golden.yaml", "--engine", "vllm", "--draft-tokens", 3, "--json").stdout
    )
    server = [
        "assay",
        "serve",
        MODEL,
        "--port",
        "{port}",
        "--threads",
        1,
        "--draft",
        MODEL,
        "--draft-tokens",
        "{k}",
    ]
    server += ["--synthetic-acceptance-length", pin["acceptance_length"]]
    result = assay(*COLLECT, "--draft-tokens", 3, "--max-tokens", 64, "--concurrency", 4, "--", *server)
    assert points()[0]["length"] == pytest.approx(2.99, abs=0.04)
    assert result.exit_code == 1 and "acceptance is forced" in result.stdout
