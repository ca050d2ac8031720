"""What each field of an entry is for, and the type that a request field must have."""

import json
import math
import re
from typing import Any

import msgspec

from assay.promptfiles.entries import Entry

# Where an entry has several of a kind, the first counts.
PROMPT_FIELDS = ("messages", "prompt", "content", "conversations", "conversation", "turns")
SYSTEM_FIELDS = ("system", "system_prompt")
ID_FIELDS = ("id", "custom_id", "question_id", "prompt_id")

# They describe a row of a data set or a log, and a strict server would refuse them.
LABELS = frozenset(
    """
    answer category comment completion dataset description difficulty domain expected extra_headers headers
    idx index label lang multiturn name note notes output reference response solution source split src_id
    sub_category subject tag tags target task task_id timestamp title topic
    """.split()  # noqa: SIM905
)

_WORD_OR_JSON = "tool_choice function_call stop reasoning_effort verbosity cache_salt grammar guided_regex"
_NAMES_BY_TYPE: dict[Any, str] = {
    float: "temperature top_p min_p typical_p presence_penalty frequency_penalty repetition_penalty "
    "repeat_penalty",
    int: "max_tokens max_completion_tokens min_tokens top_k seed n top_logprobs thinking_token_budget",
    bool: "stream logprobs parallel_tool_calls ignore_eos skip_special_tokens add_generation_prompt "
    "continue_final_message include_stop_str_in_output",
    list: "tools functions stop_token_ids guided_choice",
    dict: "response_format logit_bias stream_options chat_template_kwargs structured_outputs guided_json "
    "json_schema prediction extra_body",
    Any: _WORD_OR_JSON,
}
REQUEST_FIELDS = {name: kind for kind, names in _NAMES_BY_TYPE.items() for name in names.split()}
"""These are sent from any format. A request body may hold others too."""

SHAPES_THE_REPLY = frozenset(
    {"tools", "functions", "response_format", "structured_outputs", "json_schema", "grammar"}
    | {"guided_json", "guided_regex", "guided_choice"}
)

_WANTED = {
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a JSON list",
    dict: "a JSON object",
}
_DECIMAL_COMMA = re.compile(r"(-?\d),(\d+)")  # No sampling value reaches a thousand.


def typed(entry: Entry, name: str, value: Any, kind: Any) -> Any:
    """The value as the type that it should have. A table's cell, or an export, gives any value as text."""
    if kind is Any:
        return _word_or_json(value)
    try:
        return _converted(value, kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        shown = repr(value)[:60]
        raise entry.error(f"has {shown} for {name!r}. Give {_WANTED[kind]}.") from None


def _converted(value: Any, kind: Any) -> Any:
    if isinstance(value, str) and kind in (list, dict):
        value = json.loads(value)
    elif isinstance(value, str):
        value = value.strip().lower()
        if kind is float:
            value = _DECIMAL_COMMA.sub(r"\1.\2", value)
    converted = msgspec.convert(value, kind, strict=False)
    if kind is float and not math.isfinite(converted):
        raise ValueError(value)
    return converted


def _word_or_json(value: Any) -> Any:
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value  # A stop string such as "[END]".
