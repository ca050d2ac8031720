import base64
import functools
import hashlib
import http.server
import json
import pickle
import threading
import zlib
from datetime import date

import pytest

from assay.errors import InputError
from assay.suites import livecodebench, maths
from assay.suites.catalog import load_suite
from assay.suites.download import DownloadError, Source, downloads_off, fetch
from assay.suites.livecodebench import Selection, private_tests, release_sources

TEST = {"input": "1\n", "output": "2\n", "testtype": "stdin"}


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def problem(name, day="2024-08-01", difficulty="easy"):
    return {
        "question_id": name,
        "question_content": "Double it.",
        "contest_date": f"{day}T00:00:00",
        "difficulty": difficulty,
        "public_test_cases": json.dumps([TEST]),
        "private_test_cases": packed(json.dumps([TEST])),
        "metadata": "{}",
    }


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """`mirror(url, data)` publishes a file on a local server that stands in for every host."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("ASSAY_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ASSAY_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        def publish(url, data):
            path = tmp_path / "site" / url.split("/", 3)[3]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            return path

        yield publish
        server.shutdown()


def test_a_download_is_checked_cached_and_repaired(mirror, tmp_path):
    source = Source("https://example.org/a/test.jsonl", hashlib.sha256(b"rows").hexdigest(), max_bytes=10)
    with pytest.raises(DownloadError, match=r"404.*--data"):
        fetch(source)
    for data, complaint in ((b"other", "not the pinned"), (b"x" * 11, "larger than")):
        mirror(source.url, data)
        with pytest.raises(DownloadError, match=complaint):
            fetch(source)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    published = mirror(source.url, b"rows")
    with downloads_off(), pytest.raises(DownloadError, match="not cached"):
        fetch(source)
    fetch(source).write_bytes(b"damaged")
    assert fetch(source).read_bytes() == b"rows"
    published.unlink()
    assert fetch(source).read_bytes() == b"rows"


def test_a_folder_can_be_the_mirror(tmp_path, monkeypatch, capfd):
    source = Source("https://example.org/rows.jsonl", hashlib.sha256(b"from a folder").hexdigest())
    (tmp_path / "rows.jsonl").write_bytes(b"from a folder")
    monkeypatch.setenv("ASSAY_DATA_URL", str(tmp_path))
    with pytest.raises(DownloadError, match="Start it with"):
        fetch(source)
    monkeypatch.setenv("ASSAY_DATA_URL", tmp_path.as_uri())
    assert fetch(source).read_bytes() == b"from a folder"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "source", "file", "count"),
    [
        ("GSM8K", maths.GSM8K, "gsm8k/test.jsonl", 1319),
        ("MATH-500", maths.MATH500, "math500/test.jsonl", 500),
    ],
)
def test_published_files_match_their_pins(mirror, shared_data, name, source, file, count):
    mirror(source.url, (shared_data / file).read_bytes())
    assert len(load_suite(name).tasks) == count


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_private_tests_are_read_without_unpickling(protocol, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    assert private_tests(packed(json.dumps([TEST]), protocol)) == [TEST]
    with pytest.raises(ValueError, match="only one plain string"):
        private_tests(packed(Trap(), protocol))
    assert not (tmp_path / "sprung").exists()


def test_private_tests_cannot_inflate_without_limit(monkeypatch):
    monkeypatch.setattr(livecodebench, "MAX_TESTS_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        private_tests(packed(" " * 2000))


@pytest.mark.parametrize("streamed", [False, True])
def test_contests_are_chosen_by_release_date_and_difficulty(jsonl, tmp_path, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(livecodebench, "MAX_BYTES", 0)
    jsonl("test5.jsonl", problem("a", "2024-07-31"), problem("b"), problem("c", difficulty="Hard"))
    jsonl("test6.jsonl", problem("d", "2025-02-01"))

    def chosen(**selection):
        tasks = load_suite("livecodebench", [tmp_path], Selection(**selection)).tasks
        assert all(task.check.cases() == [("1\n", "2\n")] * 2 for task in tasks)
        return "".join(task.id for task in tasks)

    assert chosen() == "d"
    assert chosen(release="v5_v6", since=date(2024, 8, 1)) == "bcd"
    assert chosen(release="v5_v6", until=date(2024, 8, 1), difficulty=("easy",)) == "ab"
    assert [source.name for source in release_sources("release_v2")] == ["test.jsonl", "test2.jsonl"]
    with pytest.raises(InputError, match="No LiveCodeBench release"):
        chosen(release="v7")
    with pytest.raises(InputError, match="Widen"):
        chosen(difficulty=("medium",))


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"exact": "a"}, "has no 'prompt'"),
        ({"prompt": "p"}, "has no answer"),
        ({"prompt": "p", "exact": "a", "regex": "a"}, "needs just one"),
        ({"prompt": "p", "regex": "("}, "does not compile"),
        ({"prompt": "p", "number": "many"}, "not written like"),
        ({"prompt": "p", "tests": "assert ("}, "not valid Python"),
        ({"prompt": "p", "tests": "f(1) == 2"}, "assert nothing"),
        ({"prompt": "p", "tests": "def check(f): assert f()"}, "no 'entry_point'"),
        ({"id": "First", "prompt": "p", "exact": "a"}, "repeats the id"),
        ("text", "not a JSON object"),
    ],
)
def test_bad_tasks_are_refused_by_line(jsonl, row, complaint):
    with pytest.raises(InputError, match=f"Line 2 .*{complaint}"):
        load_suite(str(jsonl("tasks.jsonl", {"id": "first", "prompt": "p", "exact": 0}, row)))


def test_files_read_the_same_however_they_were_saved(jsonl, tmp_path):
    row = {"question": "2 + 2?", "answer": "Add.\n#### 4"}
    clean = load_suite("gsm8k", [jsonl("clean.jsonl", row)])
    (tmp_path / "windows.json").write_text(
        f"\r\n[{json.dumps(row).replace('question', 'Question')}]\r\n", "utf-16"
    )
    assert load_suite("gsm8k", [tmp_path / "windows.json"]) == clean
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist([row]), tmp_path / "hub.parquet")
    assert load_suite("gsm8k", [tmp_path / "hub.parquet"]) == clean
