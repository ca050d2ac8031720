import json
import struct

import pytest

from assay.chat.loader import load_template, with_tokenizer
from assay.chat.sources import read_source
from assay.errors import InputError
from tests.chat.support import CHATML, GLM, HELLO, published
from tests.support.hub import COMMIT, MODEL, PINNED_MODEL

NAMED = [{"name": "default", "template": "{{ 1 }}"}, {"name": "tool_use", "template": "{{ 2 }}"}]


def gguf(template):
    def text(value):
        return struct.pack("<Q", len(value)) + value

    entries = [
        text(b"tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + text(b"a") + text(b"<s>"),
        text(b"tokenizer.ggml.scores") + struct.pack("<IIQff", 9, 6, 2, 0, 0),
        text(b"tokenizer.ggml.bos_token_id") + struct.pack("<II", 4, 1),
        text(b"tokenizer.ggml.add_bos_token") + struct.pack("<I?", 7, True),
        text(b"tokenizer.chat_template") + struct.pack("<I", 8) + text(template),
    ]
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + b"".join(entries)


def test_every_container_gives_the_same_exact_bytes(write):
    data = published(GLM).read_bytes()
    config = json.dumps({"chat_template": data.decode(), "bos_token": {"content": "<s>"}}, indent=1)
    write('{"chat_template": "{{ stale }}", "bos_token": "<s>"}', "new/tokenizer_config.json")
    sources = [
        write(config.replace("\n", "\r\n").encode("utf-8-sig"), "old/tokenizer_config.json"),
        write(config, "older/tokenizer_config.json").parent,
        write(data, "new/chat_template.jinja").parent,
        write(gguf(data), "model.GGUF"),
        write(gguf(data), "blob-without-suffix"),
    ]
    for source in sources:
        template = load_template(source)
        assert (template.marks, template.source.special_tokens) == ("upgraded", {"bos_token": "<s>"})
    assert template.source.adds_bos


def test_named_templates_are_chosen_as_transformers_does(write):
    write("{{ 2 }}", "model/additional_chat_templates/tool_use.jinja")
    folder = write("{{ 1 }}", "model/chat_template.jinja").parent
    for source in (folder, write(json.dumps({"chat_template": NAMED}), "tokenizer_config.json")):
        chosen = [read_source(source), read_source(source, for_tools=True), read_source(source, "tool_use")]
        assert [each.text for each in chosen] == ["{{ 1 }}", "{{ 2 }}", "{{ 2 }}"]
        with pytest.raises(InputError, match="default, tool_use"):
            read_source(source, "rag")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.jinja", b"", "no Jinja tags"),
        ("a.jinja", b"\xe9{{ 1 }}", "not UTF-8"),
        ("a.jinja", b"{{ 1 }}" * 200_000, "limit of 1 MiB"),
        ("a.json", b"{", "not valid JSON"),
        ("a.json", b"[]", "not a JSON object"),
        ("a.json", b'{"chat_template": 7}', "Make it a string"),
        ("tokenizer_config.json", b"{}", "holds no chat template"),
        ("a.gguf", gguf(CHATML.encode())[:-9], "cut short"),
        ("a.gguf", b"version https://git-lfs", "not a little-endian GGUF"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_error(write, name, content, problem):
    with pytest.raises(InputError, match=problem):
        read_source(write(content, name))


def test_a_mistyped_path_is_not_taken_for_a_hub_name():
    with pytest.raises(InputError, match="There is no file or folder"):
        read_source("templates/missing.jinja")


@pytest.mark.e2e
def test_a_hub_model_gives_the_ids_that_transformers_gives():
    from transformers import AutoTokenizer

    template, tokenizer = with_tokenizer(load_template(PINNED_MODEL, derive=True), PINNED_MODEL)
    chat = [*HELLO, {"role": "assistant", "content": "Grüße 🚆"}, *HELLO]
    prompt = template.render(chat, tokenizer=tokenizer)
    reference = AutoTokenizer.from_pretrained(MODEL, revision=COMMIT)
    assert prompt.token_ids == reference.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=False
    )
    assert len(prompt.cuts) == 3
