"""GSM8K as lm-evaluation-harness 0.4.13 asks and scores it, so that the two scores can stand side by side."""

import random
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from assay.errors import InputError
from assay.records import excerpt
from assay.suites.download import Source, fetch
from assay.suites.folders import find_file, one_folder
from assay.suites.maths import GSM8K
from assay.suites.rows import BadRow, digest_of, read_rows, text_field
from assay.suites.tasks import PASSED, FilteredNumber, Grade, Grades, Message, Outcome, Recipe, Task

NAME, CHAT_NAME = "gsm8k-lm-eval", "gsm8k-lm-eval-chat"
FLEXIBLE, STRICT = "flexible-extract", "strict-match"
TRAIN = Source(
    GSM8K.url.replace("test.jsonl", "train.jsonl"),
    "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
)
SHOTS = 5
_SEED = 1234  # The harness uses it both to draw the shots and in each request.
RECIPE = Recipe(seed=_SEED, max_tokens=256, stop=("Question:", "</s>", "<|im_end|>"), stream=False)
_MARKED = re.compile(r"#### (-?[0-9.,]+)")
_NUMBER_LIKE = re.compile(r"-?[$0-9.,]{2,}|-?[0-9]+")

Example = tuple[str, str]  # A question, and its worked answer.


def load(paths: Sequence[Path], chat: bool) -> list[Task]:
    if paths:
        folder = one_folder(paths, NAME, "GSM8K's train and test files")
        train, test = (_examples(find_file(folder, split)) for split in ("train", "test"))
    else:
        train, test = (_examples(fetch(source, whole_folder=True)) for source in (TRAIN, GSM8K))
    if len(train) < SHOTS:
        raise InputError(
            f"The train file has {len(train)} rows, and each prompt needs {SHOTS}. Use it whole."
        )
    # One generator serves all questions in turn, so a question's shots depend on its place in the file.
    generator = random.Random(_SEED)
    return [_task(index, example, generator.sample(train, SHOTS), chat) for index, example in enumerate(test)]


def _examples(path: Path) -> list[Example]:
    examples = []
    for place, row in read_rows(path, "data file"):
        try:
            question, answer = text_field(row, "question"), text_field(row, "answer")
            if "#### " not in answer:
                raise BadRow("has an 'answer' that does not end in '#### number'")
        except BadRow as error:
            raise InputError(f"{place} {error}. The {NAME} suite reads files like {GSM8K.url}") from None
        examples.append((question, answer))
    return examples


def _asked(question: str) -> str:
    return f"Question: {question}\nAnswer:"


def _task(index: int, example: Example, shots: list[Example], chat: bool) -> Task:
    question, answer = example
    prompt: str | tuple[Message, ...]
    if chat:
        turns = []
        for shown, solution in shots:
            turns += [{"role": "user", "content": _asked(shown)}, {"role": "assistant", "content": solution}]
        prompt = (*turns, {"role": "user", "content": _asked(question)})
    else:
        prompt = "".join(f"{_asked(shown)} {solution}\n\n" for shown, solution in shots) + _asked(question)
    check = FilteredNumber(_comparable(answer))
    return Task(
        f"gsm8k/{index}", question, "", check, digest_of(prompt, answer), prompt=prompt, recipe=RECIPE
    )


def _comparable(number: str) -> str:
    bare = number.replace(",", "").replace("$", "").rpartition("#### ")[2]
    return bare.removesuffix(".").lower()


def extract(reply: str) -> dict[str, str]:
    """The number that each filter reads from a reply. It is empty where the filter finds none."""
    marked = _MARKED.search(reply)
    last = deque(_NUMBER_LIKE.finditer(reply), maxlen=1)
    return {FLEXIBLE: last[0][0] if last else "", STRICT: marked[1] if marked else ""}


def grade(check: FilteredNumber, reply: str) -> Grades:
    """Numbers are compared as text, so 18.00 is not 18. The flexible filter gives the grade."""
    found = extract(reply)
    right = {name: bool(number) and _comparable(number) == check.answer for name, number in found.items()}
    if right[FLEXIBLE]:
        flexible = PASSED
    elif found[FLEXIBLE]:
        flexible = Grade(Outcome.WRONG, f"expected {check.answer}, got {excerpt(found[FLEXIBLE])}")
    else:
        flexible = Grade(Outcome.WRONG, "the answer holds no number")
    return Grades(flexible, filters=right)
