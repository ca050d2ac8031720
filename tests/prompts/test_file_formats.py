"""Each format gives the prompts that its author meant, or an error that names the line."""

import json
import subprocess
import sys

import pytest

from assay.errors import AssayError, InputError
from assay.probes.framework.prompts import read_prompts
from assay.userfiles import read_text


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(text)
        return read_prompts(tmp_path / name)

    return write_and_read


def user(text):
    return {"role": "user", "content": text}


SYSTEM = {"role": "system", "content": "Be brief."}
TWO = [("007", [user("One, two\nthree")]), ("b", [user('Say "hi"')])]
TABLE = 'id,prompt,category\n007,"One, two\nthree",x\nb,"Say ""hi""",y\n'
SAME_PROMPTS = {
    "comma.csv": TABLE,
    "unnamed.txt": TABLE,
    "tab.tsv": 'id\tprompt\tcategory\n007\t"One, two\nthree"\tx\nb\tSay "hi"\ty\n',
    "excel.csv": '\ufeffsep=;\r\nID;Prompt;Category\r\n007;"One, two\r\nthree";x\r\n;;\r\nb;Say "hi";y\r\n',
    "list.yaml": "- id: 007\n  prompt: |-\n    One, two\n    three\n  category: x\n"
    '- {id: b, prompt: Say "hi"}\n',
    "turns.jsonl": [
        {"question_id": "007", "category": "x", "turns": ["One, two\nthree"]},
        {"question_id": "b", "category": "y", "turns": ['Say "hi"']},
    ],
}


@pytest.mark.parametrize("name", SAME_PROMPTS)
def test_a_table_or_a_list_gives_its_prompts_and_names_its_labels(read, name):
    prompts = read(name, SAME_PROMPTS[name])
    assert [(prompt.id, prompt.messages) for prompt in prompts] == TWO
    assert (prompts[0].fields, prompts[0].unsent) == ({}, ("category",))


def test_parquet(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [{"id": name, "messages": messages, "max_tokens": None} for name, messages in TWO]
    rows[1]["max_tokens"] = 9
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "p.parquet")
    prompts = read_prompts(tmp_path / "p.parquet")
    assert [(prompt.id, prompt.messages) for prompt in prompts] == TWO
    assert [prompt.fields for prompt in prompts] == [{}, {"max_tokens": 9}]


def test_parquet_names_its_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    (tmp_path / "p.parquet").write_bytes(b"PAR1")
    with pytest.raises(AssayError, match=r"\[data\]"):
        read_prompts(tmp_path / "p.parquet")


def test_cells_become_typed_request_fields(read):
    (prompt,) = read("p.csv", 'Prompt;System;Max Tokens;temperature;stop\nHi;Be brief.;80;0,5;"[""x""]"\n')
    assert prompt.messages == [SYSTEM, user("Hi")]
    assert prompt.fields == {"max_tokens": 80, "temperature": 0.5, "stop": ["x"]}


@pytest.mark.parametrize("batch", [False, True])
def test_a_request_body_keeps_every_field(read, batch):
    fields = {"tools": [{"type": "function"}], "tool_choice": "auto", "temperature": 0, "vendorKnob": 3}
    body = {"model": "other", "system": "Be brief.", "messages": [user("Hi")], **fields}
    line = (
        {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body} if batch else body
    )
    (prompt,) = read("p.jsonl", [line])
    assert (prompt.messages, prompt.fields, prompt.unsent) == ([SYSTEM, user("Hi")], fields, ("model",))


def test_one_message_a_line_is_a_conversation(read):
    first = [SYSTEM, user("Hi"), {"role": "assistant", "content": "Hello"}, user("Bye")]
    second = [SYSTEM, user("Again")]
    assert [prompt.messages for prompt in read("p.jsonl", first + second)] == [first, second]


def test_sharegpt_is_asked_for_its_last_answer(read):
    turns = [("system", "Be brief."), ("human", "Hi"), ("gpt", "Hello"), ("human", "Bye"), ("gpt", "Bye!")]
    row = {"id": "s", "conversations": [{"from": role, "value": text, "weight": 1} for role, text in turns]}
    (prompt,) = read("p.json", json.dumps([row]))
    assert prompt.messages == [SYSTEM, user("Hi"), {"role": "assistant", "content": "Hello"}, user("Bye")]
    assert prompt.unsent == ("a turn's weight", "the last answer")


def test_later_turns_are_named_as_unsent(read):
    (prompt,) = read("p.jsonl", [{"turns": ["Hi", "Shorter"]}])
    assert (prompt.messages, prompt.unsent) == ([user("Hi")], ("turns after the first",))


def test_an_unknown_role_is_the_server_s_to_judge(read):
    messages = [{"role": "ipython", "content": "4"}, user("Hi")]
    assert read("p.jsonl", [{"messages": messages}])[0].messages == messages


@pytest.mark.parametrize(
    "labels", [{}, {"model": "m", "rating": 5}, {"turns": 3}, {"question_id": 1, "conversation": "c-17"}]
)
def test_labelled_prompts_keep_the_digests_that_stored_runs_hold(read, labels):
    prompts = read("p.jsonl", [{"prompt": "Hi", **labels}] * 2 + [{"messages": [user("Hi")], "rating": 5}])
    assert [prompt.digest for prompt in prompts] == ["557f6d9586f57ae7"] * 3


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.csv", "id,question\n1,Hi\n", 'Line 1 .* "prompt" column'),
        ("p.csv", "id,prompt\n1,Hi\n2,One, two\n", "Line 3 .* 3 cells"),
        ("p.csv", 'id,prompt\n1,"Hi\n2,Bye\n', "Line 2 .* unclosed"),
        ("p.csv", "prompt,max_tokens\nHi,many\n", "Line 2 .* whole number"),
        ("p.yaml", "- Hi\n- question: Bye\n", "Line 2 .*'question'"),
        ("p.jsonl", [{"url": "/v1/embeddings", "body": {"input": "Hi"}}], "Line 1 .*embeddings"),
        ("p.jsonl", [{"messages": [user("Hi")], "seed": 1, "api_key": "k"}], "Line 1 .*'api_key'"),
        ("p.jsonl", [SYSTEM, {"prompt": "Hi"}], 'Line 2 .* no "role"'),
        ("p.xlsx", "PK", "reads no .xlsx"),
    ],
)
def test_what_is_not_understood_is_refused(read, name, content, words):
    with pytest.raises(InputError, match=words):
        read(name, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    (tmp_path / "p.txt").write_bytes("\ufeffé\r\n第二".encode(encoding))
    assert read_text(tmp_path / "p.txt", "file") == "é\n第二"


@pytest.mark.parametrize("data", [b"\x00\x01\x02\x03", b"a\x00bc", b"abc\x00"])
def test_a_binary_file_is_not_taken_for_wide_text(tmp_path, data):
    (tmp_path / "p.txt").write_bytes(data)
    with pytest.raises(InputError, match="NUL bytes"):
        read_text(tmp_path / "p.txt", "file")


CAPPED = """
import resource, sys
from assay.errors import AssayError, InputError
from assay.probes.framework.prompts import read_prompts
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        read_prompts(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_seven_million_prompts_meet_the_limit_within_a_gigabyte(tmp_path):
    forms = {
        "p.txt": ("", "Say hi\n"),
        "p.jsonl": ("", '"Say hi"\n'),
        "p.csv": ("prompt\n", "Say hi\n"),
        "p.json": ("[", '"Say hi",'),
    }
    for name, (opening, line) in forms.items():
        (tmp_path / name).write_text(opening + line * 7_000_000)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *forms], cwd=tmp_path, text=True)
    for name in forms:
        (tmp_path / name).unlink()
    assert printed.count("over 100,000 prompts") == len(forms)
