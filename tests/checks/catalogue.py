"""The ids of Assay's checks, read from its code."""

import ast
import gc
import importlib
import re
from functools import cache
from pathlib import Path

import assay
from assay.probes.framework import Check
from assay.probes.framework.registry import all_probes

SOURCE = Path(assay.__file__).parent
_AREAS_WITH_NO_PROBE = ("protocol", "run", "log", "curve")
_MATPLOTLIB_SETTINGS = {"text.color", "text.parse_math"}
_FILE_SUFFIXES = ("json", "jsonl", "yaml", "svg", "html")


def is_built_in(check):
    """Tests also judge probes of their own."""
    area, dot, _ = check.partition(".")
    return bool(dot) and (area in all_probes() or area in _AREAS_WITH_NO_PROBE)


def declared():
    """The id of every `Check`, whichever module or table holds it. Each of them can gate."""
    for path in SOURCE.rglob("*.py"):
        if re.search(r"\bCheck\(", path.read_text("utf-8")):
            parts = path.relative_to(SOURCE.parent).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return {found.id for found in gc.get_objects() if type(found) is Check and is_built_in(found.id)}


@cache
def spelt_out():
    """Every id that the source has as a string. Those of findings that are built by hand are among them."""
    strings = set()
    for path in SOURCE.rglob("*.py"):
        if SOURCE / "engine" not in path.parents:
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            strings |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    dotted = {text for text in strings if isinstance(text, str) and re.fullmatch(r"[a-z]+\.[a-z_]+", text)}
    dotted -= _MATPLOTLIB_SETTINGS
    return {text for text in dotted if is_built_in(text) and text.partition(".")[2] not in _FILE_SUFFIXES}
