"""Finds the dialects: Assay's own, and those that other packages give as `assay.dialects` entry points."""

from functools import cache

from assay.client.dialects.base import Dialect
from assay.client.dialects.dynamo import Dynamo
from assay.client.dialects.litellm import LiteLlm
from assay.client.dialects.llamacpp import LlamaCpp
from assay.client.dialects.mlx import MlxLm
from assay.client.dialects.ollama import Ollama
from assay.client.dialects.sglang import Sglang
from assay.client.dialects.tensorrt import TensorRt
from assay.client.dialects.vllm import Engine, Vllm
from assay.errors import UnknownName
from assay.plug_ins import plug_ins

DIALECTS: tuple[Dialect, ...] = (
    Vllm(),
    Engine(),
    Sglang(),
    LlamaCpp(),
    Ollama(),
    LiteLlm(),
    TensorRt(),
    Dynamo(),
    MlxLm(),
)


@cache
def all_dialects() -> dict[str, Dialect]:
    """Other packages' come first, since a fork often answers as the server that it came from."""
    own = (*DIALECTS, Dialect())
    added = plug_ins("assay.dialects", Dialect, own, lambda dialect: dialect.name)
    return {dialect.name: dialect for dialect in (*added, *own)}


def dialect_named(name: str) -> Dialect:
    """Plain OpenAI for one that is not installed, so that a run can be judged anywhere."""
    return all_dialects().get(name) or Dialect()


def chosen_dialect(name: str) -> Dialect:
    """The one that --dialect names, in any letter case."""
    for known, dialect in all_dialects().items():
        if known.lower() == name.strip().lower():
            return dialect
    raise UnknownName("dialect", name, all_dialects())
