"""The user's prompts, as probes use them."""

from assay.promptfiles.entries import MAX_PROMPTS
from assay.promptfiles.read import read_prompts

__all__ = ["MAX_PROMPTS", "read_prompts"]
