"""What an arm can be given as: a URL, a saved run, or a `Target`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from assay.client.masking import KnownKeys, command_keys, environment_keys, public_url
from assay.client.secrets import keys_of
from assay.errors import RunError
from assay.evidence.run import is_run
from assay.settings import Settings

_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d+(/.*)?|localhost(/.*)?")
_PINNED_LENGTHS = (
    "SGLANG_SIMULATE_ACC_LEN",
    "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS",
    "LLAMA_ARG_SPEC_SYNTH_LEN",
)


@dataclass(frozen=True, slots=True)
class Target:
    """A live server, with what its launcher knows about it."""

    url: str
    label: str = ""
    settings: Settings | None = None  # its own, where they differ from the run's in what is under study
    command: tuple[str, ...] = ()  # how Assay launched it; such a server is never reached through a proxy
    env: Mapping[str, str] = field(default_factory=dict)  # read for pinned acceptance, and not stored
    log: Path | None = None
    keys: tuple[str, ...] = field(default=(), repr=False)  # further keys that it holds, to be masked


Source = str | Path | Target


def resolve(source: Source) -> Target | Path:
    """A live target, or the folder of a saved run."""
    if isinstance(source, Target):
        return source
    name = str(source).strip()
    folder = Path(name).expanduser()
    if "://" not in name and is_run(folder):
        return folder
    if "://" in name or _HOST.fullmatch(name):
        return Target(name)
    raise RunError(
        f"{public_url(name)!r} is neither a URL nor a saved run. "
        "Give http://HOST:PORT, or the folder that --out named."
    )


def known_keys(settings: Settings, targets: Iterable[Target]) -> KnownKeys:
    """Every key that a run knows of. Text from a server is masked with them as it enters the run."""
    keys = keys_of(settings)
    for target in targets:
        keys += keys_of(target.settings or settings, [target.url])
        keys += [*target.keys, *command_keys(target.command), *environment_keys(target.env)]
    return KnownKeys(keys)


def pinned_by_launch(target: Target) -> str | None:
    """The launch setting that fakes acceptance, if there is one."""
    if rates := target.env.get("LLAMA_ARG_SPEC_SYNTH_RATES", "").strip():
        return f"LLAMA_ARG_SPEC_SYNTH_RATES={rates}"
    for name in _PINNED_LENGTHS:
        if re.fullmatch(r"\+?0*[1-9][\d.]*|\+?0*\.\d*[1-9]\d*", target.env.get(name, "").strip()):
            return f"{name}={target.env[name]}"
    pattern = r"synthetic[-_]acceptance[-_]\w+|spec-decode-acceptance-\w+|spec-synth-\w+"
    return found[0] if (found := re.search(pattern, " ".join(target.command))) else None
