"""Holds each pin of a recipe to the curve's value at that draft length."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from assay.curves.checks import rounded
from assay.curves.file import Curve, NotOnCurve
from assay.curves.recipes import pins
from assay.curves.recipes.in_shell import uses_in_shell
from assay.curves.recipes.in_yaml import uses_in_yaml
from assay.curves.recipes.pins import Use
from assay.errors import InputError
from assay.records import Finding, Status, excerpt
from assay.userfiles import read_text

_MAX_BYTES = 2**20
_YAML_SUFFIXES = (".yaml", ".yml", ".json")


def lint_recipe(path: str | Path, curve: Curve, mode: str = "thinking_on", entry: str = "*") -> list[Finding]:
    curve.require_mode(mode)
    text, file = read_text(path, "recipe", _MAX_BYTES), Path(path)
    try:
        is_yaml = file.suffix.lower() in _YAML_SUFFIXES
        uses = dict.fromkeys(uses_in_yaml(text, file, entry) if is_yaml else uses_in_shell(text))
    except RecursionError as error:
        raise InputError(f"The recipe {path} is nested too deeply to follow. Simplify it.") from error
    findings = _distinct(_judge(use, curve, mode, f"{path}:{use.pin.line}") for use in _settled(list(uses)))
    return findings or [Finding("curve.pin", str(path), Status.SKIPPED, "pins no acceptance length")]


def _settled(uses: list[Use]) -> list[Use]:
    """A pair is beyond doubt if one sure path has it, or if its pin meets no other draft length."""
    sure = {(use.pin, use.depths) for use in uses if not use.doubt}
    partners = Counter(pin for pin, _ in {(use.pin, use.depths) for use in uses})
    settled = (
        replace(use, doubt=None)
        if use.depths and (partners[use.pin] == 1 or (use.pin, use.depths) in sure)
        else use
        for use in uses
    )
    return sorted(settled, key=lambda use: use.pin.line)


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    return list({(finding.arm, finding.summary): finding for finding in findings}.values())


def _judge(use: Use, curve: Curve, mode: str, where: str) -> Finding:
    def say(status: Status, summary: str, **figures: object) -> Finding:
        if status is Status.FAIL and use.doubt:
            status, summary = Status.INCONCLUSIVE, f"{summary}, but {use.doubt}"
        return Finding("curve.pin", where, status, summary, {"setting": use.pin.name, **figures})

    name, value = use.pin.name, _value(use)
    if value is None:
        shown = "is not set in this file" if pins.UNKNOWN in use.pin.value else f"is {excerpt(use.pin.value)}"
        return say(Status.INCONCLUSIVE, use.doubt if name == "recipe" and use.doubt else f"{name} {shown}")
    depth = next(iter(use.depths)) if len(use.depths) == 1 else None
    if depth is None:
        known = ", ".join(map(str, sorted(k for k in use.depths if k is not None)))
        why = f"could be any of {known}" if len(use.depths) > 1 and known else "is not set in this file"
        return say(Status.INCONCLUSIVE, f"{name} is {value}, and the draft length {why}")
    if name.startswith("synthetic") and use.method not in (None, "synthetic") and use.method.isalpha():
        return say(
            Status.FAIL, f"{name} has no effect with {pins.METHOD} {use.method}; set that to synthetic"
        )
    fitting = [depth, *(k for k in use.also_right if k)]
    if name in pins.RATES:
        given = use.pin.value.count(",") + 1
        if not (fitting := [k for k in fitting if k == given]):
            return say(Status.FAIL, f"{name} needs a rate for each of {depth} draft tokens, and has {given}")
    for k in fitting:
        length = curve.lengths[mode].get(k)
        if length is not None and _agrees(name, value, length, k):
            summary = f"{name} {value} at K={k} is the curve's {length}"
            return say(Status.PASS, summary, draft_tokens=k, pinned=float(value))
    try:
        wanted = _wanted(name, curve.length(mode, depth), depth)
    except NotOnCurve:
        summary = f"{name} is {value} at K={depth}, where the curve has no {mode} value"
        return say(Status.FAIL, summary, draft_tokens=depth, pinned=float(value))
    summary = f"{name} is {value} at K={depth}; the curve wants {wanted}"
    return say(Status.FAIL, summary, draft_tokens=depth, pinned=float(value), wanted=float(wanted))


def _value(use: Use) -> Decimal | None:
    if use.pin.name not in pins.RATES:
        return pins.number(use.pin.value)
    rates = [pins.number(rate) for rate in use.pin.value.strip("[]").split(",")]
    return None if None in rates else 1 + sum((rate for rate in rates if rate), Decimal(0))


def _wanted(name: str, length: Decimal, depth: int) -> Decimal:
    if name == pins.RATE:
        return round((length - 1) / depth, 4)
    return length - 1 if name == pins.ACCEPTED_TOKENS else length


def _agrees(name: str, value: Decimal, length: Decimal, depth: int) -> bool:
    # A rate is a quotient, so it agrees if it gives the curve's two decimals back.
    if name == pins.RATE:
        return rounded(float(1 + value * depth)) == length
    return value == _wanted(name, length, depth)
