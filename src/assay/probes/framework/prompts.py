"""The released import path of `read_prompts`."""

from assay.promptfiles.entries import MAX_PROMPTS as MAX_PROMPTS
from assay.promptfiles.read import read_prompts as read_prompts
