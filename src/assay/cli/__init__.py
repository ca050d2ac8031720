"""The `assay` command. `app` lists the subcommands, and each has a module of its name."""

from assay.cli.app import COULD_NOT_RUN, INTERRUPTED, cli, main

__all__ = ["COULD_NOT_RUN", "INTERRUPTED", "cli", "main"]
