"""`assay serve`: the exact reference engine."""

import logging
import os
import signal
from pathlib import Path
from typing import Any

import click

from assay.cli.values import above_zero
from assay.engine import scripted
from assay.engine.config import EngineConfig
from assay.engine.requirements import for_serving, require_extra
from assay.errors import InputError

_DEFAULT = EngineConfig("")
_POSITIVE = click.IntRange(min=1)


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {name.replace("-", "_"): text for name, text in (value.split("=", 1) for value in values)}


def _rates(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.strip("[] ").split(",")))
    except ValueError:
        raise click.BadParameter("write it as numbers with commas between, such as 0.9,0.7,0.4.") from None


def _list_faults(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
    if wanted:
        from assay.engine.faults import catalogue

        for name, fault in sorted(catalogue().items()):
            click.echo(f"{name:30} {fault.summary}")
        ctx.exit()


def _require_signatures(options: dict[str, Any], public_key: str) -> None:
    """Before anything in the folders is parsed or loaded."""
    from assay.evidence.seal import check_seal

    if not public_key or options["chat_template"]:
        raise InputError(
            "--require-signature needs a public key, and no --chat-template from outside the folder."
        )
    for folder in (options["model"], *(name for name in [options["draft"]] if name not in (None, "ngram"))):
        if not Path(folder).expanduser().is_dir():
            raise InputError(
                f"--require-signature needs a signed folder, and {folder} is not a folder. Download it."
            )
        if problems := check_seal(folder, public_key).problems:
            raise InputError(
                f"{folder} fails its signature: {'; '.join(problems[:6])}. Fetch it again, or have it signed."
            )


def _choice(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names, case_sensitive=False), "default": names[0]}


@click.command("serve", context_settings={"show_default": True})
@click.argument("model")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")
@click.option("--api-key", envvar="ASSAY_SERVE_API_KEY", show_envvar=True, help="Require this bearer token.")
@click.option("--served-model-name", "served_name", help="The model's id on the wire, if not MODEL.")
@click.option(
    "--draft", metavar="ngram|MODEL", help="Speculate with prompt lookup, a small model or a trained drafter."
)
@click.option(
    "--draft-tokens",
    type=click.IntRange(1, 64),
    metavar="K",
    help="The longest draft, if not the drafter's own.",
)
@click.option(
    "--draft-option",
    "draft_options",
    multiple=True,
    callback=_pairs,
    metavar="NAME=VALUE",
    help="A setting of the drafter.",
)
@click.option(
    "--verification",
    **_choice("compact", "dense"),
    help="Reject over the top-k only, or over the vocabulary.",
)
@click.option(
    "--synthetic-acceptance-length", type=float, help="Pin the acceptance length, for speed runs only."
)
@click.option(
    "--synthetic-acceptance-rates", callback=_rates, metavar="R,R,...", help="Pin each slot's rate instead."
)
@click.option(
    "--dtype",
    **_choice("auto", "float32", "bfloat16", "float16"),
    help="auto: float32 on a CPU, bfloat16 on CUDA.",
)
@click.option("--device", **_choice("auto", "cpu", "cuda"))
@click.option("--threads", type=_POSITIVE, help="CPU threads, if not one for each core.")
@click.option("--implementation", **_choice("auto", "lean", "transformers"), help="Whose forward pass runs.")
@click.option(
    "--max-model-len", type=click.IntRange(min=2), help="The context, if not the longest that fits."
)
@click.option("--kv-cache-dtype", **_choice("auto", "fp8"), help="fp8 stores keys and values as E4M3.")
@click.option(
    "--kv-cache-gib",
    default=_DEFAULT.kv_cache_gib,
    callback=above_zero,
    help="KV memory for running requests.",
)
@click.option(
    "--prefix-cache-tokens",
    type=click.IntRange(min=0),
    default=_DEFAULT.prefix_cache_tokens,
    help="0 turns the prefix cache off.",
)
@click.option("--max-running", type=_POSITIVE, default=_DEFAULT.max_running, help="Sequences in one batch.")
@click.option(
    "--max-queued",
    type=click.IntRange(min=0),
    default=_DEFAULT.max_queued,
    help="Sequences that may wait; more get 429.",
)
@click.option("--chat-template", metavar="FILE", help="Use this template instead of the model's.")
@click.option(
    "--strict-template", is_flag=True, help="Refuse a template without marks instead of deriving them."
)
@click.option(
    "--tool-format",
    metavar="hermes|qwen3-xml|glm",
    help="How calls are written, if not as the template shows.",
)
@click.option(
    "--require-signature",
    "public_key",
    metavar="PUBLIC_KEY",
    help="Load only folders signed by this key (see `assay seal`). Implies --strict-template.",
)
@click.option("--grammar-backend", metavar="llguidance|xgrammar", default=_DEFAULT.grammar_backend)
@click.option("--fault", metavar="ID", help="Plant a known fault, to see whether an audit catches it.")
@click.option(
    "--list-faults",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_faults,
    help="List them and exit.",
)
def command(host: str, port: int, api_key: str | None, public_key: str | None, **options: Any) -> None:
    """Serve MODEL, a hub name or a folder, on the exact reference engine.

    \b
    Example:
      assay serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000 --draft ngram
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # OpenMP's threads wait by spinning for milliseconds, which stalls two engines that share the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if public_key is not None:
        _require_signatures(options, public_key)
        options["strict_template"] = True
    extra = "scripted" if options["model"] in scripted.NAMES else "engine"
    require_extra(extra, "assay serve", for_serving(options["model"], options["grammar_backend"]))
    from assay.engine.api.server import claim, listening
    from assay.engine.assembly import assemble, load

    logging.basicConfig(format="%(levelname)s %(message)s")
    config = EngineConfig(**options)
    with claim(host, port) as listener:
        click.echo(f"Loading {config.model}", err=True)
        engine = assemble(config, load(config))
        signal.signal(signal.SIGTERM, lambda *_: engine.scheduler.stop())
        with listening(engine, listener, api_key) as url:
            if config.synthetic:
                click.echo(
                    "WARNING Synthetic acceptance is on: the text does not follow the model.", err=True
                )
            click.echo(f"KV cache size: {engine.scheduler.capacity:,} tokens", err=True)
            click.echo(f"Serving {config.name} at {url}", err=True)
            engine.scheduler.run()
