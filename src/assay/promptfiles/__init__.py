"""Reads the files that `--prompts` names. docs/prompts.md lists the formats."""
