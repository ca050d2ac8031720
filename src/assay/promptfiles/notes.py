"""Says what became of each field of a prompt file, so that none is dropped in silence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from assay.evidence.manifest import Manifest, Prompt
from assay.promptfiles.precedence import fields_to_send, overridden
from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.settings import Settings

_NAMES_SHOWN = 12
_NAME_CHARACTERS = 60
# A speed round must be streamed, and must make one reply of --output-tokens for each request.
SET_BY_SPEED = (
    *("max_tokens", "max_completion_tokens", "min_tokens", "ignore_eos"),
    *("n", "seed", "stream", "stream_options"),
)


def prompt_findings(manifest: Manifest) -> Iterator[Finding]:
    prompts = manifest.prompts
    for name in (BASELINE, CANDIDATE):
        if name in manifest.arms:
            yield from _flags_that_won(name, prompts, manifest.arms[name].settings)
    if unsent := Counter(name for prompt in prompts for name in prompt.unsent):
        summary = f"in the prompt file and not sent: {_counted(unsent, prompts)}"
        yield Finding("run.prompts_unsent", CANDIDATE, Status.INFO, summary, {"unsent": dict(unsent)})
    settings = manifest.arms[CANDIDATE].settings if CANDIDATE in manifest.arms else manifest.settings
    if fields := Counter(name for prompt in prompts for name in fields_to_send(prompt, settings)):
        summary = f"the prompts set {_counted(fields, prompts)}; {_users(manifest, fields)}"
        yield Finding("run.prompts_fields", CANDIDATE, Status.INFO, summary, {"fields": dict(fields)})


def all_but_messages(prompts: Iterable[Prompt]) -> str:
    """What a command that takes only the messages leaves out. Empty if that is nothing."""
    return _listed(dict.fromkeys(name for prompt in prompts for name in (*prompt.fields, *prompt.unsent)))


def _flags_that_won(arm: str, prompts: Sequence[Prompt], settings: Settings) -> Iterator[Finding]:
    replaced = Counter(pair for prompt in prompts for pair in overridden(prompt, settings).items())
    if replaced:
        summary = _listed(
            f"{flag} replaces {name} in {count} of {len(prompts)} prompts"
            for (name, flag), count in replaced.items()
        )
        figures = {"overridden": {name: count for (name, _), count in replaced.items()}}
        yield Finding("run.prompts_overridden", arm, Status.INFO, summary, figures)


def _users(manifest: Manifest, fields: Counter[str]) -> str:
    uses = ["completion sends them"] if "completion" in manifest.probes else []
    if manifest.probes == ("load",):
        uses.append("the soak sends them")
    if "speed" in manifest.probes and "prompts" in manifest.settings.options.get("workloads", ()):
        own = _listed(name for name in fields if name in SET_BY_SPEED)
        uses.append(f"speed sets its own {own}, so that rounds compare" if own else "speed sends them")
    if not uses:
        return "no built-in probe of this run sends your prompts: add completion to --probes"
    return "; ".join(uses)


def _counted(names: Counter[str], prompts: Sequence[Prompt]) -> str:
    return _listed(
        f"{name[:_NAME_CHARACTERS]} ({count} of {len(prompts)})" for name, count in names.most_common()
    )


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _NAMES_SHOWN} more" if len(every) > _NAMES_SHOWN else ""
    return ", ".join(every[:_NAMES_SHOWN]) + more
