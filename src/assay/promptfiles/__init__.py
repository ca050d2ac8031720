"""Reads the files that `--prompts` names. docs/reference/prompts.md lists the formats."""
