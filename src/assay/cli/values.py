"""Reads the kinds of flag value that several commands take."""

import json
import math
from typing import Any

import click

from assay.errors import InputError


def json_object(flag: str, text: str) -> dict[str, Any]:
    advice = """Write it like '{"enable_thinking": false}'."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{flag} needs a JSON object ({error}). {advice}") from error
    if not isinstance(value, dict):
        raise InputError(f"{flag} needs a JSON object. {advice}")
    return value


def assignments(flag: str, entries: tuple[str, ...]) -> dict[str, str]:
    parts = [entry.partition("=") for entry in entries]
    if not all(name.strip() and sign for name, sign, _ in parts):
        raise InputError(f"{flag} needs NAME=VALUE.")
    return {name.strip(): value for name, _, value in parts}


def above_zero(ctx: click.Context, param: click.Parameter, value: float) -> float:
    """A callback, because click's FloatRange lets nan through."""
    if not 0 < value < math.inf:
        raise click.BadParameter("it must be a number above 0.")
    return value
