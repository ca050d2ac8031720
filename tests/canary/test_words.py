"""Text and token ids give each other back."""

import random
import subprocess
import sys

import pytest
from tokenizers import Tokenizer

from assay.canary.words import CLOSING_IDS, END_ID, WORDS, ids_of, random_prompt, text_of


@pytest.fixture
def tokenizer(canary):
    return Tokenizer.from_file(str(canary("dense") / "tokenizer.json"))


def test_each_word_is_the_token_of_its_index(tokenizer):
    ids = list(range(len(WORDS)))
    text = text_of(ids)
    assert tokenizer.encode(text).ids == ids == ids_of(text) == ids_of(text.lstrip())
    assert tokenizer.decode(ids) == text
    assert tokenizer.encode("<|im_end|>").ids == [END_ID]


@pytest.mark.parametrize("tokens", [0, 1, 3000])
def test_a_random_prompt_has_its_length_and_closes_no_reply(tokenizer, tokens):
    prompt = random_prompt(random.Random(1), tokens)
    ids = tokenizer.encode(prompt).ids
    assert len(ids) == tokens and CLOSING_IDS.isdisjoint(ids)
    assert prompt == random_prompt(random.Random(1), tokens)


def test_any_text_can_be_read(tokenizer):
    text = "Naïve 世界 🐤\tbazul,\r\n  bazulbazul \x00 {'a': 1}"
    assert tokenizer.decode(tokenizer.encode(text).ids) == text


@pytest.mark.parametrize("text", ["Paris.", " bazul Paris", " bazul  bazul", " bazu", " bazul\n", " "])
def test_other_text_has_no_ids(text):
    assert ids_of(text) is None


def test_the_words_load_no_heavy_library():
    code = "import sys, assay.canary.words; print({'numpy', 'tokenizers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
