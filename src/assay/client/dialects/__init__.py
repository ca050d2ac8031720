"""Each server's peculiarities, one file a server."""

from assay.client.dialects.base import Dialect
from assay.client.dialects.llamacpp import LlamaCpp
from assay.client.dialects.ollama import Ollama
from assay.client.dialects.sglang import Sglang
from assay.client.dialects.vllm import Engine, Vllm

__all__ = ["DIALECTS", "Dialect", "dialect_named"]

DIALECTS: tuple[Dialect, ...] = (Vllm(), Engine(), Sglang(), LlamaCpp(), Ollama())


def dialect_named(name: str) -> Dialect:
    return next((dialect for dialect in DIALECTS if dialect.name == name), Dialect())
