"""Decides between a prompt's own fields and the user's flags. A flag that was given wins."""

from typing import Any

from assay.evidence.manifest import Prompt
from assay.settings import Settings, flag_name

LIMITS = ("max_tokens", "max_completion_tokens")
TEMPLATE_KWARGS = "chat_template_kwargs"
_SAMPLING = ("temperature", "top_p", "top_k")
_DEFAULT_PROFILE = Settings().profile


def overridden(prompt: Prompt, settings: Settings) -> dict[str, str]:
    """The flag that replaces each of the prompt's fields, where the two differ."""
    flags = _flags(settings)
    replaced = {
        name: flags[name][0]
        for name, value in prompt.fields.items()
        if name in flags and flags[name][1] != value
    }
    kwargs = _template_flags(settings)
    for name, value in prompt.fields.get(TEMPLATE_KWARGS, {}).items():
        if name in kwargs and kwargs[name][1] != value:
            replaced[f"{TEMPLATE_KWARGS}.{name}"] = kwargs[name][0]
    return replaced


def fields_to_send(prompt: Prompt, settings: Settings) -> dict[str, Any]:
    """The prompt's fields that no flag sets. Template arguments are merged one by one."""
    if not prompt.fields:
        return {}
    flags = _flags(settings)
    fields = {name: value for name, value in prompt.fields.items() if name not in flags}
    if TEMPLATE_KWARGS in fields:
        given = {name: value for name, (_, value) in _template_flags(settings).items()}
        fields[TEMPLATE_KWARGS] = fields[TEMPLATE_KWARGS] | given
    return fields


def _flags(settings: Settings) -> dict[str, tuple[str, Any]]:
    """For each request field that the user set: the flag, and its value."""
    flags: dict[str, tuple[str, Any]] = {}
    if settings.profile != _DEFAULT_PROFILE:
        flags |= {name: ("--profile", settings.sampling.get(name)) for name in _SAMPLING}
    for name in (*_SAMPLING, "reasoning_effort"):
        if getattr(settings, name) is not None:
            flags[name] = (flag_name(name), getattr(settings, name))
    if settings.max_tokens is not None:
        flags |= dict.fromkeys(LIMITS, ("--max-tokens", settings.max_tokens))
    if settings.seeds:
        flags["seed"] = ("--seeds", None)  # Each request's seed is derived from them.
    extra = {name: value for name, value in settings.extra_body.items() if name != TEMPLATE_KWARGS}
    if "max_completion_tokens" in extra:
        extra["max_tokens"] = extra["max_completion_tokens"]
    return flags | {name: ("--extra-body", value) for name, value in extra.items()}


def _template_flags(settings: Settings) -> dict[str, tuple[str, Any]]:
    flags = {
        name: (flag_name(TEMPLATE_KWARGS), value) for name, value in settings.chat_template_kwargs.items()
    }
    extra = settings.extra_body.get(TEMPLATE_KWARGS)
    if isinstance(extra, dict):
        flags |= {name: ("--extra-body", value) for name, value in extra.items()}
    return flags
