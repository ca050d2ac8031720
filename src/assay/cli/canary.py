import click

from assay.engine.requirements import require_extra


@click.command("canary")
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="A new or empty folder.")
@click.option(
    "--like",
    metavar="MODEL",
    help="Shrink this architecture: a config.json, a model folder or a hub name. Default: a dense Llama.",
)
@click.option(
    "--gguf", is_flag=True, help="Also write DIR/canary.gguf for llama.cpp, and a Modelfile for Ollama."
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Of the weights. Default: 0."
)
@click.option(
    "--adapters",
    type=int,
    default=0,
    metavar="N",
    help="Also write N LoRA adapters: PEFT folders DIR/adapter-1 and on, and with --gguf DIR/adapter-1.gguf.",
)
def command(out: str, like: str | None, gguf: bool, seed: int, adapters: int) -> None:
    """Write a tiny model with random weights, whose next token depends sharply on its whole context.

    \b
    Example:
      assay canary --out canary --like Qwen/Qwen3-30B-A3B --gguf
      llama-server -m canary/canary.gguf --port 8080 &
      assay check http://127.0.0.1:8080
    """
    require_extra("canary", "assay canary", ["safetensors", "gguf"] if gguf else ["safetensors"])
    from assay.canary.checkpoint import write_shape
    from assay.canary.shape import Shape, shape_like

    shape = Shape() if like is None else shape_like(like)
    folder = write_shape(out, shape, gguf=gguf, seed=seed, adapters=adapters)
    beside = f" and {adapters} adapter{'s' * (adapters > 1)}" if adapters else ""
    click.echo(f"Wrote a {shape.model_type} canary{beside} to {click.format_filename(folder)}.")
    click.echo(f"It has {', '.join(shape.traits)}.")
