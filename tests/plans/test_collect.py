import hashlib
import json
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest
import yaml
from click.testing import CliRunner

from assay.audit.curves.collect import read_workload
from assay.audit.reporting import render
from assay.cli import cli
from assay.curves import workload
from assay.errors import InputError
from tests.plans.support import SERVER


def collect(folder, *flags, server=(), modes="off", depths="2"):
    (folder / "prompts.txt").write_text("Sort a list.\nReverse a string.\nAdd two numbers.\n")
    words = ["--prompts", folder / "prompts.txt", "--thinking", modes, "--draft-tokens", depths, *flags]
    words += [
        "--out",
        folder / "out",
        "--json",
        "--",
        sys.executable,
        "-S",
        SERVER,
        "{port}",
        "k={k}",
        *server,
    ]
    return CliRunner().invoke(cli, ["curve", "collect", *map(str, words)])


def check(*words):
    return CliRunner().invoke(cli, ["curve", "check", *map(str, words), "--json"])


def failed(result):
    return {f["check"] for f in json.loads(result.stdout)["findings"] if f["status"] == "fail"}


def points(folder):
    return json.loads((folder / "out/curve.json").read_text())["points"]


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curve")
    flags = ("--off-sampling", '{"temperature": 0.7, "presence_penalty": 1.5}')
    result = collect(folder, *flags, server=["thinks"], modes="on,off", depths="1,3")
    assert result.exit_code == 0, result.output
    return folder


def test_the_file_is_an_inferencex_curve_of_what_the_server_counted(collected):
    text = (collected / "out/curve.yaml").read_text()
    assert text.startswith("# Source run: assay:") and "# NOT GOLDEN" in text
    body = yaml.safe_load(text)["mock"]
    for point in points(collected):
        assert body[point["mode"]][point["draft_tokens"]] == round(1 + point["accepted"] / point["drafts"], 2)
        assert point["drafts"] == 3 * (24 // (point["draft_tokens"] + 1))  # The pilot is left out.
        assert point["interval"][0] <= point["length"] <= point["interval"][1]
    assert '"presence_penalty": 1.5' in (collected / "out/cells/thinking_off,k=3/server.log").read_text()
    assert "fastest at K=" in "".join(ElementTree.parse(collected / "out/curve.svg").getroot().itertext())


def test_a_sealed_collection_verifies(assay, collected):
    shutil.copytree(collected / "out", "sealed")
    assay("seal", "sealed")
    result = assay("verify", "sealed")
    assert result.exit_code == 0, result.output


def test_a_tolerated_share_must_be_a_number(collected):
    assert check(collected / "out", "--tolerate", "nan").exit_code == 2


def test_a_report_reads_the_curve_file_too(collected, tmp_path):
    path = shutil.copytree(collected / "out", tmp_path / "out") / "curve.yaml"
    assert "<failure" not in render(tmp_path / "out", "junit")
    path.write_text(re.sub(r"(?m)^( +3: )\d\.\d+", r"\g<1>1.23", path.read_text()))
    assert "<failure" in render(tmp_path / "out", "junit")


def test_changing_any_one_digit_fails_the_check(collected, tmp_path):
    text = (collected / "out/curve.yaml").read_text()
    for digit in re.finditer(r"\d", text):
        changed = f"{text[: digit.start()]}{(int(digit[0]) + 1) % 10}{text[digit.end() :]}"
        (tmp_path / "c.yaml").write_text(changed)
        assert check(tmp_path / "c.yaml", "--run", collected / "out").exit_code == 1, changed


@pytest.mark.parametrize(
    ("name", "edit", "named"),
    [
        ("server.log", lambda text: text + "jinja2.exceptions.UndefinedError: x\n", "curve.logs"),
        ("run/exchanges.jsonl", lambda text: text[: len(text) // 2], "curve.complete"),
        ("run/exchanges.jsonl", lambda text: text.replace('"top_p":0.95', '"top_p":1.0'), "curve.metadata"),
    ],
)
def test_the_evidence_itself_is_read(collected, tmp_path, name, edit, named):
    path = shutil.copytree(collected / "out", tmp_path / "out") / "cells/thinking_on,k=3" / name
    assert check(tmp_path / "out").exit_code == 0
    path.write_text(edit(path.read_text()))
    assert named in failed(check(tmp_path / "out"))
    failures = ElementTree.fromstring(render(tmp_path / "out", "junit")).findall(".//testcase[failure]")
    assert named in [case.get("name") for case in failures]
    assert all(named in render(tmp_path / "out", kind) for kind in ("markdown", "html"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"modes": "on"}, "curve.thinking"),
        ({"server": ["empty"]}, "curve.coherent"),
        ({"server": ["k=5"]}, "curve.metadata"),
        ({"server": ["k=0"]}, "curve.complete"),
        ({"server": ["die=4"]}, "curve.complete"),
        ({"server": ["guest", "quiet"]}, "curve.traffic"),
        ({"server": ["say=speculative decoding is disabled"]}, "curve.logs"),
        ({"server": ["--synthetic-acceptance-length"]}, "curve.counted"),
    ],
)
def test_what_a_reviewer_would_refuse(tmp_path, options, named):
    assert named in failed(collect(tmp_path, **options))


def test_a_fallback_can_be_waived_and_a_value_cannot(tmp_path):
    assert failed(collect(tmp_path, server=["say=Falling back to eager mode"])) == {"curve.logs"}
    assert check(tmp_path / "out", "--waive", "logs=only slower").exit_code == 0
    assert check(tmp_path / "out", "--waive", "values=trust me").exit_code == 2


@pytest.mark.parametrize("word", ["guest", "bare"])
def test_per_request_figures_stand_in_for_the_counters(tmp_path, word):
    assert collect(tmp_path, server=[word]).exit_code == 0
    assert [(point["source"], point["drafts"]) for point in points(tmp_path)] == [("requests", 24)]


def test_resuming_keeps_finished_cells_and_refuses_other_settings(tmp_path):
    collect(tmp_path)
    assert "(kept)" in collect(tmp_path, "--resume", depths="1,2").stderr
    assert "another temperature" in collect(tmp_path, "--resume", "--temperature", 0.5).stderr
    assert check(tmp_path / "out").exit_code == 0 and len(points(tmp_path)) == 2


def benchmark(path, shape):
    texts = [["Write a parser.", "Now test it."], [f"{workload.PLACEHOLDER}\n\n{{question}}"], ["Sort é."]]
    texts.append(["Fine at first.", workload.PLACEHOLDER])
    rows = [{"question_id": str(n), "category": "coding", **shape(turns)} for n, turns in enumerate(texts)]
    rows.append({"question_id": "9", "category": "math", **shape(["Add."])})
    if path.suffix == ".parquet":
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        parquet.write_table(arrow.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("raw.parquet", lambda turns: {"turns": turns}),
        ("prepared.jsonl", lambda turns: {"messages": [{"role": "user", "content": turn} for turn in turns]}),
    ],
)
def test_first_turns_of_the_category_and_never_a_placeholder(tmp_path, name, shape):
    read = read_workload(benchmark(tmp_path / name, shape), None, None)
    assert sorted(m["content"] for p in read.prompts for m in p.messages) == ["Sort é.", "Write a parser."]
    assert "2 placeholder rows were left out" in read.not_golden
    with pytest.raises(InputError, match="Did you mean 'math'"):
        read_workload(tmp_path / name, "maths", None)


def test_the_golden_prompts_are_known_by_their_digest(tmp_path, monkeypatch):
    texts = [f"Tâche {n}" for n in range(80)]
    digest = hashlib.sha256(json.dumps(texts, ensure_ascii=False).encode()).hexdigest()
    monkeypatch.setattr(workload, "GOLDEN_SHA256", digest)
    (tmp_path / "q.json").write_text(json.dumps([{"category": "coding", "turns": [text]} for text in texts]))
    assert read_workload(tmp_path / "q.json", None, None).not_golden == ()
    assert read_workload(tmp_path / "q.json", None, 79).not_golden


def test_no_row_is_dropped_for_how_its_category_is_written(tmp_path):
    rows = [{"category": name, "turns": ["Sort."]} for name in ("coding", " Coding.", "ｃｏｄｉｎｇ")]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    assert len(read_workload(tmp_path / "q.json", None, None).prompts) == 3
    (tmp_path / "q.json").write_text(json.dumps([*rows, {"turns": ["Sort."]}]))
    with pytest.raises(InputError, match=r"Row 4 .* has no category"):
        read_workload(tmp_path / "q.json", None, None)


def test_spec_bench(shared_data):
    read = read_workload(shared_data / "speedbench/spec_bench_question.jsonl", None, None)
    assert len(read.prompts) == 10 and read.not_golden
