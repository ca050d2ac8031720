"""Names the missing extra before anything is downloaded or loaded."""

from collections.abc import Iterable
from importlib.metadata import version
from importlib.util import find_spec

from assay.engine import scripted
from assay.errors import MissingExtra

FOR_WEIGHTS = ("torch", "safetensors")


def for_serving(model: str, grammar_backend: str = "llguidance") -> list[str]:
    """The scripted models run without PyTorch, and the other grammar backend has an extra of its own."""
    modules = [] if model in scripted.NAMES else list(FOR_WEIGHTS)
    if grammar_backend == "llguidance":
        modules.append("llguidance")
    return modules


def require_extra(extra: str, purpose: str, modules: Iterable[str]) -> None:
    """For an extra that builds models. Imports none of the modules, as PyTorch takes seconds."""
    problems = [f"{module} is not installed" for module in modules if find_spec(module) is None]
    # Like transformers, the engine and the canary use calls that 1.0 removed.
    if not version("tokenizers").startswith("0."):
        problems.append(f"tokenizers is {version('tokenizers')}, not 0.x")
    if problems:
        raise MissingExtra.naming(extra, purpose, "; ".join(problems))
