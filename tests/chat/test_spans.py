"""tokenizers 0.x reports offsets, so it is the reference for the spans that are found without them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from assay.chat.spans import align
from assay.chat.tokens import cuts_at
from tests.chat.support import small_tokenizer

PIECES = ["<|user|>", "Hello", " words", "é", "🚆", "中文", " ", "\n", "a"]


def texts(*more):
    return st.lists(st.sampled_from([*PIECES, *more])).map("".join)


def both_cuts(tokenizer, text):
    """The pairs of a mark and its cut: those found, and those from the reported offsets."""
    encoding = tokenizer.encode(text, add_special_tokens=False)
    stream = decoders.DecodeStream(skip_special_tokens=False)
    added = tokenizer.get_added_tokens_decoder()
    found = align(text, encoding.ids, lambda token: stream.step(tokenizer, token), added)
    assert len(found) == len(encoding.ids)
    return (
        {(mark, cut) for mark in range(len(text)) for cut in cuts_at(spans, [mark])}
        for spans in (found, encoding.offsets)
    )


def swallowing():
    tokenizer = small_tokenizer()
    tokenizer.add_special_tokens([AddedToken("<end>", rstrip=True), AddedToken("<mask>", lstrip=True)])
    return tokenizer


@settings(derandomize=True, deadline=None)
@given(texts("<end>", "x<mask>", "x <mask>"))
def test_a_byte_level_tokenizer_gets_the_cuts_of_its_offsets(text):
    found, reported = both_cuts(swallowing(), text)
    assert found == reported


@settings(derandomize=True, deadline=None)
@given(texts("e\u0301", "\ufffd"))
def test_a_normaliser_may_cost_a_cut_but_never_one_at_a_control_token(text):
    tokenizer = small_tokenizer()
    tokenizer.normalizer = normalizers.NFC()
    found, reported = both_cuts(tokenizer, text)
    assert found <= reported
    assert {(mark, cut) for mark, cut in reported if text.startswith("<|user|>", mark)} <= found


@pytest.mark.parametrize("text", ["a b<s>a b<s>\nb", "<s>b a<s> a"])
def test_the_space_that_sentencepiece_puts_first_moves_no_cut(text):
    pieces = ["<unk>", "▁", "▁a", "▁b", "a", "b", "\n"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<s>"])
    found, reported = both_cuts(tokenizer, text)
    assert found == reported
