import pytest

from assay.probes.framework.degeneration import collapse_at_start, degeneration
from assay.traffic.corpus import passage

TABLE = (
    "| Name | Supported on every platform | Notes |\n|"
    + "-" * 150
    + "|---|---|\n"
    + "".join(f"| item {n} | yes, on every platform that we test | none so far |\n" for n in range(150))
)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "Title\n" + "-" * 200 + "\nBody",
        "A googol is 1" + "0" * 100 + ".",
        "That is 1" + ",000" * 33 + ".",
        "\n".join(f"{n}. step {n}" for n in range(300)),
        "潮汐是由月球和太阳的引力造成的，大多数海岸每天有两次高潮。",
        passage("prose", 0, 40_000),
        passage("code", 0, 40_000),
    ],
    ids=["table", "rule", "googol", "thousands", "list", "chinese", "prose", "code"],
)
def test_healthy_text_passes(text):
    assert degeneration(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "Sure. " + "!" * 121,
        "Sure. " + " the" * 60,
        "-" * 500,
        "\n" * 500,
        "The value is " + "8371946205" * 9,
        "print(total)\n\n" * 13,
        "I need to check the previous step once more before I go on. " * 45,
        "我需要再检查一下前面的步骤然后继续往下做，" * 60,
        "| the same | row again |\n| and the other | one |\n" * 50,
    ],
    ids=["character", "token", "dashes", "newlines", "digits", "line", "sentence", "chinese", "rows"],
)
def test_loops_are_found(text):
    assert degeneration(text)


def test_a_run_of_one_token_is_found_by_its_ids():
    assert degeneration("", [7] * 49)
    assert degeneration("", [7] * 48) is None


def test_after_an_ignored_eos_only_the_opening_is_judged():
    assert collapse_at_start("!" * 64)
    assert collapse_at_start(" the" * 64)
    assert collapse_at_start("It is Paris." + "!" * 500) is None
