"""Whether the code in a reply parses. Nothing is run."""

import ast
import json
import re
import textwrap
import warnings

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Rule, Wrong
from assay.records import Ending, Reply

_FENCED = re.compile(r"^[ \t]*```[ \t]*(\w*)[^\n]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_LANGUAGES = {"python": "python", "python3": "python", "py": "python", "json": "json"}
_MAX_CHARACTERS = 200_000
CODE_PARSES = Check(
    "completion.code",
    "code in a reply parses",
    "Wrong tokens are being sampled or lost. Run the distribution and stream probes.",
    Blame.SAMPLED,
)


def code_blocks(reply: Reply) -> list[tuple[str, str]]:
    """Each whole fenced block in a language that can be checked, or the bare answer if code was asked for."""
    asked = _LANGUAGES.get(reply.tags.get("language") or "")
    answer = reply.answer[:_MAX_CHARACTERS]
    blocks = [
        (_LANGUAGES.get(label.lower()) if label else asked, code) for label, code in _FENCED.findall(answer)
    ]
    if asked and "```" not in answer and reply.ending is Ending.STOP:
        blocks = [(asked, answer)]
    return [(language, code) for language, code in blocks if language and not code.lstrip().startswith(">>>")]


def syntax_error(reply: Reply) -> Wrong | None:
    for language, code in code_blocks(reply):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(textwrap.dedent(code)) if language == "python" else json.loads(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return Wrong(f"its {language} does not parse ({getattr(error, 'msg', error)})")
    return RIGHT


# A weak model breaks this too, so it is not among the rules for every reply.
CODE_RULE = Rule(CODE_PARSES, lambda reply: syntax_error(reply) if code_blocks(reply) else NOT_APPLICABLE)
