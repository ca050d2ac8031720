"""The single-turn Python categories of the Berkeley Function Calling Leaderboard, version 4.

The data are by the Gorilla project at UC Berkeley, under Apache-2.0.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from assay.errors import InputError
from assay.suites.bfcl_matching import PYTHON_TYPES
from assay.suites.download import Source, fetch
from assay.suites.folders import find_file, one_folder
from assay.suites.messages import read_messages
from assay.suites.rows import BadRow, build_tasks, digest_of, read_rows, text_field
from assay.suites.tasks import AllowedCall, Calls, Recipe, Row, Task

NAME = "bfcl"
RECIPE = Recipe()
_HOME = (
    "https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/"
    "berkeley-function-call-leaderboard/bfcl_eval/data"
)
_ANSWER_FOLDER = "possible_answer"
QUESTION_SHA256 = {
    "simple_python": "82dd63ba502eb2520c6b5d1d9a5c4b590e03ff261565175561f6228a367d1991",
    "multiple": "aef168155ebd74b7ac2401198b201343bc7d16d7a3d7e0d4e6d8ee82c6969b2a",
    "parallel": "19f51a82eff42e5d62541aa500115a056eb78f437c2ba1f10415fd7c8e5dda84",
    "parallel_multiple": "8863ea8433239f55c5f016154cf0830853c89f693c6ea270396a2fa121960579",
    "irrelevance": "2b6ed4c2e992cdcf5f1678a701851f944bef7550ee026ed1ddb89efed5be01a6",
}
# Irrelevance has no answers: making no call is right.
_ANSWER_SHA256 = {
    "simple_python": "90cd5bc653690ee8e459b5b3f3fc9458606f7f3fcbf795bb51b7dc581f8c86dc",
    "multiple": "244e00ce9395df948bcafc7bee64e8f9c87ef70887587d83cae45b13699f3047",
    "parallel": "8a6aa19c1adddc6a5a2f7e40f9dbf30cc7e95815e7b830c90589ab318229e0f0",
    "parallel_multiple": "5ebf24f458c1f16300c05505d83d6f0a1b68b79be273a033febd0d4f840507e3",
}
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_ADVICE = f"The {NAME} suite reads the files of {_HOME}"

Answer = list[dict[str, dict[str, list[Any]]]]  # Each call: its function, then each parameter's right values.


class _Parameters(Struct):
    type: Literal["dict", "object"]
    properties: dict[str, dict[str, Any]]
    required: list[str] = []


class _Function(Struct):
    name: str
    parameters: _Parameters


def load(paths: Sequence[Path]) -> list[Task]:
    """The categories take turns, so that --limit keeps some of each."""
    folder = one_folder(paths, NAME, f"the BFCL_v4 files and {_ANSWER_FOLDER}/") if paths else None
    categories = []
    for category, sha256 in QUESTION_SHA256.items():
        file = _file(folder, "", category, sha256)
        answers = None
        if category in _ANSWER_SHA256:
            answers = _answers(_file(folder, f"{_ANSWER_FOLDER}/", category, _ANSWER_SHA256[category]))
        tasks = build_tasks(read_rows(file, "data file"), partial(_task, category, answers), _ADVICE)
        if not tasks:
            raise InputError(f"The data file {file} has no rows. Fetch it again.")
        categories.append(tasks)
    return [task for task in chain.from_iterable(zip_longest(*categories)) if task]


def _file(folder: Path | None, inside: str, category: str, sha256: str) -> Path:
    if folder is None:
        return fetch(Source(f"{_HOME}/{inside}BFCL_v4_{category}.json", sha256), whole_folder=True)
    return find_file(folder / inside, f"BFCL_v4_{category}")


def _answers(path: Path) -> dict[str, Answer]:
    answers = {}
    for place, row in read_rows(path, "answer file"):
        try:
            answers[text_field(row, "id").strip()] = msgspec.convert(row.get("ground_truth"), Answer)
        except BadRow as error:
            raise InputError(f"{place} {error}. {_ADVICE}") from None
        except msgspec.ValidationError as error:
            raise InputError(f"{place} has a bad 'ground_truth': {error}. {_ADVICE}") from None
    return answers


def _task(category: str, answers: dict[str, Answer] | None, row: Row, index: int) -> Task:
    task_id = text_field(row, "id").strip()
    turns = row.get("question")
    if not isinstance(turns, list) or len(turns) != 1:
        raise BadRow("has a 'question' that is not a list of one turn")
    messages = read_messages(turns[0])
    try:
        functions = msgspec.convert(row.get("function"), list[_Function])
    except msgspec.ValidationError as error:
        raise BadRow(f"has a bad 'function': {error}") from None
    if answers is not None and not answers.get(task_id):
        raise BadRow(f"has no answer in {_ANSWER_FOLDER}/ for {task_id}")
    answer = answers[task_id] if answers else []
    calls = (_allowed(name, values, functions) for call in answer for name, values in call.items())
    return Task(
        task_id,
        str(messages[-1].get("content")),
        "",
        Calls(tuple(calls)),
        digest_of(messages, row["function"], answer),
        prompt=messages,
        tools=tuple(map(_tool, row["function"])),
        recipe=RECIPE,
        category=category,
    )


def _allowed(name: str, values: dict[str, list[Any]], functions: list[_Function]) -> AllowedCall:
    function = next((function for function in functions if function.name == name), None)
    if function is None:
        raise BadRow(f"does not offer {name!r}, which its answer calls")
    for parameter, schema in function.parameters.properties.items():
        for part in (schema, schema.get("items", schema)):
            if not isinstance(part, dict) or str(part.get("type")) not in PYTHON_TYPES:
                raise BadRow(f"gives {parameter!r} a type that is none of {', '.join(PYTHON_TYPES)}")
    parameters = function.parameters
    return AllowedCall(_tool_name(name), values, parameters.properties, tuple(parameters.required))


def _tool_name(name: str) -> str:
    """OpenAI's API allows no dot in a name."""
    return name.replace(".", "_")


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    renamed = {"name": _tool_name(function["name"]), "parameters": _json_schema(function["parameters"])}
    return {"type": "function", "function": function | renamed}


def _json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = dict(schema)
    if str(schema.get("type")) in _JSON_TYPES:
        converted["type"] = _JSON_TYPES[schema["type"]]
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if isinstance(schema.get("properties"), dict):
        converted["properties"] = {name: _json_schema(part) for name, part in schema["properties"].items()}
    return converted
