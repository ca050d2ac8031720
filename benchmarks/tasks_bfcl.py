"""Holds Assay's BFCL checker against bfcl-eval's, on the published answers and on near misses made from them.

    python -m venv /tmp/bfcl && /tmp/bfcl/bin/pip install --no-deps bfcl-eval==2026.3.23
    python benchmarks/tasks_bfcl.py /tmp/bfcl/lib/python3.11/site-packages

It exits with 1 if the two give different verdicts on any calls.
"""

import argparse
import copy
import importlib
import json
import random
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from assay.suites import calls
from assay.suites.catalog import load_suite

OTHER_VALUES = (None, True, False, 0, 1, 0.0, "", "x", [], {}, [1], ["x"], [{}])


def their_checker(packages):
    """The checker reads one flag from a table of models, whose import needs every provider's SDK."""
    sys.path.append(str(packages))
    models = {"model": SimpleNamespace(underscore_to_dot=True)}
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    checker = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")

    def accepts(row, answer, category, made):
        output = [{name: arguments} for name, arguments in made]
        return checker.ast_checker(
            row["function"], output, answer, checker.Language.PYTHON, category, "model"
        )["valid"]

    return accepts


def rows_by_id(folder, category):
    lines = (folder / f"BFCL_v4_{category}.json").read_text().splitlines()
    return {row["id"]: row for row in map(json.loads, lines)}


def chosen(option, choose):
    """A value out of an answer, in which every dict lists the right values of each key."""
    if isinstance(option, list):
        return [chosen(item, choose) for item in option]
    if not isinstance(option, dict):
        return option
    picks = {
        key: choose(values) if isinstance(values, list) else values
        for key, values in option.items()
        if values != []
    }
    return {key: chosen(pick, choose) for key, pick in picks.items() if pick != ""}


def published(answer, choose):
    return [
        [name.replace(".", "_"), chosen(values, choose)] for call in answer for name, values in call.items()
    ]


def nearby(value, rng):
    """A value that differs a little, in type, spelling, order or size."""
    options = [rng.choice(OTHER_VALUES), json.dumps(value), [value]]
    if isinstance(value, bool):
        options += [not value, int(value)]
    elif isinstance(value, int | float):
        options += [float(value), int(value), value + 1, -value, bool(value)]
    elif isinstance(value, str):
        options += [
            value.upper(),
            f" {value}.",
            value.replace(" ", "_"),
            value[:-1],
            f"{value}!",
            f"{value}\n",
        ]
        options += [value.replace("'", '"'), "-".join(value)]
    elif value:
        key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
        changed, shorter = copy.copy(value), copy.copy(value)
        changed[key] = nearby(value[key], rng)
        del shorter[key]
        longer = value | {"extra": 1} if isinstance(value, dict) else [*value, value[0]]
        options += [changed] * 4 + [shorter, longer, list(value)[::-1]]
    return rng.choice(options)


def near_miss(made, row, rng):
    call = rng.choice(made)
    kind = rng.choice(["value"] * 8 + ["declared", "name", "drop", "repeat", "shuffle", "swap"])
    if kind == "value" and call[1]:
        key = rng.choice(list(call[1]))
        call[1][key] = nearby(call[1][key], rng)
    elif kind == "declared":
        names = [name for function in row["function"] for name in function["parameters"]["properties"]]
        call[1][rng.choice([*names, "extra"])] = rng.choice(OTHER_VALUES)
    elif kind == "name":
        call[0] = rng.choice([call[0].upper(), *(function["name"] for function in row["function"])])
    elif kind == "drop" and call[1]:
        del call[1][rng.choice(list(call[1]))]
    elif kind == "repeat":
        made = rng.choice([[*made, call], made[1:], [call] * len(made)])
    elif kind == "swap":
        other = rng.choice(made)
        call[1], other[1] = other[1], call[1]
    rng.shuffle(made)
    return made


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("packages", type=Path, help="the folder that holds bfcl_eval")
    parser.add_argument("--misses", type=int, default=100, help="near misses for each problem")
    given = parser.parse_args()
    data, theirs, rng = given.packages / "bfcl_eval" / "data", their_checker(given.packages), random.Random(0)
    tasks = [task for task in load_suite("bfcl", [data]).tasks if task.check.expected]
    categories = {task.category for task in tasks}
    rows = {category: rows_by_id(data, category) for category in categories}
    answers = {category: rows_by_id(data / "possible_answer", category) for category in categories}
    counts = Counter()
    for task in tasks:
        row, answer = rows[task.category][task.id], answers[task.category][task.id]["ground_truth"]
        first = published(answer, lambda values: next((value for value in values if value != ""), ""))
        misses = (near_miss(published(answer, rng.choice), row, rng) for _ in range(given.misses))
        texts = {json.dumps(made): "near miss" for made in misses} | {json.dumps(first): "published"}
        for text, kind in texts.items():
            ours = "right" if calls.grade(task.check, text).passed else "wrong"
            try:
                other = "right" if theirs(row, answer, task.category, json.loads(text)) else "wrong"
            except (AttributeError, TypeError):
                other = "raises"
            counts[kind, ours, other] += 1
            if {ours, other} != {"wrong", "raises"} and (
                ours != other or (kind, ours) == ("published", "wrong")
            ):
                print(f"{task.id} ({kind}): Assay {ours}, bfcl-eval {other}: {text[:200]}")
    for (kind, ours, other), count in sorted(counts.items()):
        print(f"{count:6} {kind}: Assay {ours}, bfcl-eval {other}")
    sys.exit(any((ours == "right") != (other == "right") for _, ours, other in counts))


if __name__ == "__main__":
    main()
