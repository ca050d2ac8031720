"""Takes the code out of a chat reply. It is parsed here, and run only in the sandbox."""

import ast
import builtins
import re
import textwrap
import warnings

from assay.suites.tasks import Contest, PythonTests, Reference, Task

_FENCE = re.compile(
    r"(?:^[ \t]*+|(?<=[:.] ))(?:```++|~~~++)[ \t]*+([\w+#-]*+)[ \t]*+$|(?<!`)```++[ \t]*+$", re.MULTILINE
)
_CODE_START = re.compile(r"^(?:def|class|import|from|@)\b", re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_MAX_CODE_CHARS = 200_000
_MAX_REPAIRS = 50


def extract_code(task: Task, answer: str) -> str:
    answer = answer.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(task.check, Contest):
        # As LiveCodeBench does: whatever lies between the last two lines that hold a fence.
        lines = answer.split("\n")
        fences = [number for number, line in enumerate(lines) if "```" in line]
        return "\n".join(lines[fences[-2] + 1 : fences[-1]]) if len(fences) > 1 else ""
    assert isinstance(task.check, Reference | PythonTests)
    return _function_code(answer, task.check.entry_point)


def parse(code: str) -> ast.Module | None:
    if len(code) > _MAX_CODE_CHARS:
        return None
    try:
        return _parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def _function_code(answer: str, entry_point: str) -> str:
    """The last block that defines the function, after what earlier blocks define, without demonstrations."""
    blocks = [textwrap.dedent(block) for block in _FENCE.split(answer)[2::4]] or [_unfenced(answer)]
    parsed = [(block, tree) for block in blocks if (tree := parse(block))]
    defining = [i for i, (_, tree) in enumerate(parsed) if _defines(tree, entry_point)]
    if not defining:
        # Run as it is, so that its own error becomes the reason for the grade.
        return next((block for block in blocks if entry_point in block), blocks[0])
    block, tree = parsed.pop(defining[-1])
    kept = [(block, node) for node in _without_demonstration(tree, entry_point)]
    others = [(text, node) for text, other in parsed for node in other.body if _binds(node)]
    for _ in range(_MAX_REPAIRS):
        missing = _free_names([node for _, node in kept])
        helper = next((pair for pair in reversed(others) if _binds(pair[1]) & missing), None)
        if helper is None:
            break
        kept.insert(0, helper)
    return "\n".join(_source(*pair) for pair in kept)


def _unfenced(answer: str) -> str:
    """From the first line that looks like code, for as long as it parses."""
    if parse(answer) or not (start := _CODE_START.search(answer)):
        return answer
    lines = answer[start.start() :][:_MAX_CODE_CHARS].split("\n")
    for _ in range(_MAX_REPAIRS):
        try:
            _parse("\n".join(lines))
            return "\n".join(lines)
        except SyntaxError as error:
            lines = lines[: min(error.lineno or 1, len(lines)) - 1]
        except (ValueError, RecursionError, MemoryError):
            break
    return answer


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, use)}


def _defines(tree: ast.Module, entry_point: str) -> bool:
    if entry_point:
        return any(entry_point in _binds(node) for node in tree.body if not isinstance(node, _IMPORTS))
    return any(isinstance(node, _DEFINITIONS) for node in tree.body)


def _binds(node: ast.stmt) -> set[str]:
    if isinstance(node, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    return _names(node, ast.Store) if isinstance(node, ast.Assign | ast.AnnAssign) else set()


def _outside_names(node: ast.stmt) -> set[str]:
    """The names that a statement reads and does not set itself."""
    parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    return _names(node, ast.Load) - _names(node, ast.Store) - parameters


def _free_names(nodes: list[ast.stmt]) -> set[str]:
    return set().union(*map(_outside_names, nodes)).difference(*map(_binds, nodes))


def _without_demonstration(tree: ast.Module, entry_point: str) -> list[ast.stmt]:
    """Drops top-level code that prints, asserts, reads input or tries the function out."""
    definitions = [node for node in tree.body if isinstance(node, _DEFINITIONS)]
    own = {node.name for node in definitions}
    needed = _free_names(list(definitions)) - vars(builtins).keys() | {entry_point}
    dropped = {"print", "input", "__name__", "exit", "unittest", "doctest", entry_point}
    kept: list[ast.stmt] = []
    for node in tree.body:
        reads, writes = _names(node, ast.Load), _names(node, ast.Store)
        demonstrates = reads & dropped or (reads & own and not (reads | writes) & needed)
        if isinstance(node, _DEFINITIONS + _IMPORTS) or entry_point in _binds(node):
            kept.append(node)
        elif isinstance(node, ast.Assert) or demonstrates:
            dropped |= writes
        else:
            kept.append(node)
    return kept


def _source(block: str, node: ast.stmt) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    lines = block.encode(errors="replace").split(b"\n")[first - 1 : node.end_lineno]
    lines[-1] = lines[-1][: node.end_col_offset]
    return b"\n".join(lines)[node.col_offset :].decode(errors="replace")
