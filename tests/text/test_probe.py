"""The text probe, on servers that give nothing but text."""

import itertools
import random

import pytest

from assay import check, compare
from assay.stats.text_test import TextTest
from tests.support.mock_server import WORDS


def saying(words):
    return {"say": lambda body: random.Random(body.get("seed")).choices(words, k=2)}


USUAL = saying([f" {word}" for word in WORDS[:4]])
OTHER = saying([f" {word}" for word in WORDS[2:6]])
UNLIKE = saying([f" {WORDS[9]}"] * 9 + [f" {WORDS[0]}"])


@pytest.fixture
def compared(tmp_path):
    folders = (tmp_path / f"run-{number}" for number in itertools.count())
    return lambda *arms, **settings: compare(*arms, out=next(folders), page=False, **settings)


def test_another_model_fails_early(mock, compared):
    found = compared(mock(**USUAL).url, mock(**OTHER).url, probes="text").find("text.same")
    assert found.status == "fail" and found.figures["pairs"] < 200
    assert "times on the candidate" in found.summary


def test_the_same_model_passes_and_says_what_it_ruled_out(mock, compared):
    found = compared(mock(**USUAL).url, mock(**USUAL).url, text_replies=400, probes="text").find("text.same")
    assert found.status == "pass" and "is ruled out" in found.summary


@pytest.mark.parametrize(("candidate", "outcome"), [(USUAL, "pass"), (UNLIKE, "fail")])
def test_a_margin_is_a_claim(mock, compared, candidate, outcome):
    result = compared(mock(**USUAL).url, mock(**candidate).url, probes="text", max_text_shift=0.45)
    assert result.find("text.close").status == outcome


def test_a_right_first_word_does_not_make_garbage_close(mock, compared):
    plain, spoilt = ({"say": lambda body, rest=rest: [*USUAL["say"](body)[:1], rest]} for rest in (".", "!"))
    result = compared(mock(**plain).url, mock(**spoilt).url, probes="text", expect="close")
    assert result.find("text.close").status == "fail" and "word 2" in result.find("text.close").summary


def test_too_few_replies_do_not_pass(mock, compared):
    result = compared(mock(**USUAL).url, mock(**USUAL).url, probes="text", text_replies=64)
    assert result.verdict == "inconclusive"


def test_a_saved_run_is_a_baseline(mock, compared, tmp_path):
    saved = check(mock(**USUAL).url, probes="text", text_replies=200, out=tmp_path / "saved", page=False)
    assert saved.find("text.saved").figures == {"replies": 200}
    assert compared(saved.run, mock(**OTHER).url).find("text.same").status == "fail"


ALL_BUT_TEXT = (
    "completion,template,speed,acceptance,distribution,reasoning,structured,tools,stream,sampling,cache,"
    "context,state,load,routes,fuzz"
)


def test_it_stands_in_only_where_tokens_cannot_be_scored(mock, serve, compared):
    assert (
        compared(mock(**USUAL).url, mock(**OTHER).url, skip=ALL_BUT_TEXT).find("text.same").status == "fail"
    )
    scored = compared(serve(), serve(), skip=ALL_BUT_TEXT)
    assert scored.find("text.same") is None and "text" not in scored.not_covered


@pytest.mark.slow
def test_a_margin_is_tested_by_text_when_nothing_else_tests_it(serve, compared):
    result = compared(serve(), serve(), skip=ALL_BUT_TEXT, expect="close", token_budget=20_000)
    assert result.find("text.close").status == "inconclusive"


def test_equal_arms_are_seldom_flagged():
    chance, flagged = random.Random(1), 0
    for _ in range(40):
        test = TextTest(4, alpha=0.1)
        for prompt in itertools.chain.from_iterable(itertools.islice(test.rounds(), 15)):
            test.add(prompt, *(tuple(chance.choices(WORDS[: 3 + prompt], k=2)) for _ in range(2)))
        flagged += test.flagged
    assert flagged <= 4
