import click

from assay.engine.requirements import require_extra


@click.command("canary")
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="The folder to write.")
@click.option("--gguf", is_flag=True, help="Also write DIR/canary.gguf, for llama.cpp and Ollama.")
def command(out: str, gguf: bool) -> None:
    """Write a tiny model with random weights, whose next token depends sharply on its whole context."""
    require_extra("canary", "assay canary", ["safetensors", "gguf"] if gguf else ["safetensors"])
    from assay.canary.checkpoint import write_canary

    click.echo(f"Wrote a canary to {write_canary(out, gguf=gguf)}.")
