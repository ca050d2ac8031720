"""The `assay` command. Subcommands load on use, and only here does an error become an exit code."""

import importlib
import os
import sys

import click

from assay.errors import AssayError, explained
from assay.records import printable

COULD_NOT_RUN = 2
INTERRUPTED = 130

_COMMANDS = {
    "demo": "See a pass, two planted faults caught, and a reproducer.",
    "check": "Audit one server: is it right?",
    "compare": "Compare two servers or saved runs: is the second worse?",
    "soak": "Put a server under load, and judge every reply.",
    "fuzz": "Send generated requests, to find the faults that nobody listed.",
    "explain": "Say what a check asks, how, and what usually causes its failure.",
    "shrink": "Reduce a failure to the smallest scenario that shows it, and a script.",
    "bisect": "Find the build, commit or flag that brings a failure, or mends it.",
    "run": "Launch and audit a matrix of servers from a plan.",
    "judge": "Judge a saved run again, offline.",
    "replay": "Send a stored request again, or play a scenario.",
    "report": "Render a saved run as HTML, Markdown or JUnit XML.",
    "seal": "Record the digests of a run or model folder, and sign them.",
    "verify": "Check a sealed folder.",
    "score": "Score a file of samples on a task suite.",
    "curve": "Collect, check, export and lint acceptance-length curves.",
    "template": "Audit, mark and render chat templates.",
    "canary": "Write a tiny model that shows any corrupt state in a server.",
    "serve": "Serve a model on the exact reference engine.",
    "train-drafter": "Distil a small drafter from a model's own outputs.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"assay.cli.{cmd_name.replace('-', '_')}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (KeyboardInterrupt, click.Abort):
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except (AssayError, OSError) as error:
            click.echo(f"Error: {printable(explained(error))}", err=True)
            ctx.exit(COULD_NOT_RUN)
        except Exception as error:
            # Python's own exit code for a crash is 1, which would read as "the server failed".
            if os.environ.get("ASSAY_DEBUG"):
                raise
            click.echo(
                f"Error: Assay itself failed ({type(error).__name__}: {printable(str(error))}). "
                "Set ASSAY_DEBUG=1 for the traceback, and please report it.",
                err=True,
            )
            ctx.exit(COULD_NOT_RUN)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="llm-assay", prog_name="assay")
def cli() -> None:
    """Tells you whether a faster LLM server still gives the right answers.

    \b
    Example:
      assay compare http://127.0.0.1:8000 http://127.0.0.1:8001

    Exit codes: 0 pass, 1 fail, 2 could not run, 3 inconclusive.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    cli(prog_name="assay")
