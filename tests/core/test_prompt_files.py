import pytest

from assay.errors import InputError
from assay.probes.framework.prompts import read_prompts

FILES = {
    "plain.txt": "First one\n\n第二个\n",
    "list.json": '[\n  "First one",\n  {"content": "第二个"}\n]',
    "rows.jsonl": '{"Prompt": "First one"}\n\n{"messages": [{"Role": "User", "content": "第二个"}]}\n',
    "rows.txt": '"First one"\n"第二个"\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_form_reads_the_same(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert [(prompt.id, prompt.messages) for prompt in read_prompts(tmp_path / name)] == [
        ("1", [{"role": "user", "content": "First one"}]),
        ("2", [{"role": "user", "content": "第二个"}]),
    ]


@pytest.mark.parametrize(
    "text", ['"To be" is from which play?', "[urgent] Reply now", "{name} is a placeholder"]
)
def test_plain_text_may_open_like_json(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert read_prompts(tmp_path / "p.txt")[0].messages[0]["content"] == text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no prompts"),
        ("[]", "no prompts"),
        ('{"prompt": "a"}\n{"prompt": ', "Line 2"),
        ('{"prompt": "a"}\n{"question": "b"}', "Line 2"),
        ('[{"id": 1, "prompt": "a"}, {"id": 1, "prompt": "b"}]', "repeats the id"),
        ('{"messages": [{"content": "a"}]}', "bad message"),
        ('["\\ud83d"]', "surrogate"),
        ('{"id": "\\ud83d", "prompt": "a"}', "surrogate"),
        ('{"messages": [{"role": "user", "content": [{"text": "\\ud83d"}]}]}', "surrogate"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, words):
    (tmp_path / "p.jsonl").write_text(text)
    with pytest.raises(InputError, match=words):
        read_prompts(tmp_path / "p.jsonl")
