"""Each server's peculiarities, one file a server."""

from assay.client.dialects.base import Dialect
from assay.client.dialects.registry import DIALECTS, dialect_named

__all__ = ["DIALECTS", "Dialect", "dialect_named"]
