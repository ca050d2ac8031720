"""A curve file in either InferenceX layout: model, thinking mode, draft length, acceptance length."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from assay.curves.header import MODES, Header, Mode, read_header
from assay.errors import InputError
from assay.userfiles import read_text
from assay.yamlfile import Node, fold, parse_yaml

MAX_DRAFT_TOKENS = 256
_MAX_BYTES = 256 * 2**10
_LENGTH = re.compile(r"[-+]?[0-9]{1,6}(\.[0-9]{0,20})?")


class NotOnCurve(InputError):
    """The curve has no value for a mode or a draft length. Values are never interpolated."""


@dataclass(frozen=True, slots=True)
class Curve:
    path: str
    model: str
    lengths: dict[str, dict[int, Decimal]]  # by mode, then by draft length; exactly as written
    header: Header
    source: str | None
    collection: dict[str, Mode]  # the later layout's block; empty in the older one

    def require_mode(self, mode: str) -> None:
        if mode not in self.lengths:
            other = next(iter(self.lengths)).removeprefix("thinking_")
            raise NotOnCurve(
                f"{self.path} has no {mode} values. Collect that mode, or use --thinking {other}."
            )

    def length(self, mode: str, draft_tokens: int) -> Decimal:
        self.require_mode(mode)
        if draft_tokens not in self.lengths[mode]:
            known = ", ".join(map(str, self.lengths[mode]))
            raise NotOnCurve(f"{self.path} has no {mode} value for K={draft_tokens}. Use one of K={known}.")
        return self.lengths[mode][draft_tokens]

    def mode(self, name: str) -> Mode:
        """All that the file says of how a mode was requested."""
        if name in self.collection:
            return self.collection[name]
        described = self.header.modes.get(name, Mode())
        return Mode(described.chat_template_kwargs, self.header.sampling | described.sampling)


def mode_name(word: str) -> str:
    name = "thinking_" + fold(word).removeprefix("thinking_")
    if name not in MODES:
        raise InputError(f"No thinking mode {word!r}. Use on or off.")
    return name


def load_curve(path: str | Path) -> Curve:
    return parse_curve(read_text(path, "curve", _MAX_BYTES), str(path))


def parse_curve(text: str, path: str) -> Curve:
    root = parse_yaml(text, path)
    top = root.mapping("a curve")
    reserved = {fold(key): node for key, node in top.items() if fold(key) in ("source_run", "collection")}
    models = [key for key in top if fold(key) not in reserved]
    if len(models) != 1:
        raise (top[models[1]] if models else root).error(
            f"a curve holds one model, and this file has {len(models)} top-level names. "
            "Write `MODEL:`, then `thinking_on:` under it, then `K: AL` under that."
        )
    modes = top[models[0]].fields(f"the model {models[0]!r}", MODES)
    lengths = {mode: values for mode, node in modes.items() if (values := _read_lengths(node, mode))}
    if not lengths:
        raise top[models[0]].error("the model has no values. Add `thinking_on:` with `K: AL` lines.")
    header = read_header(text)
    source = reserved.get("source_run")
    block = reserved["collection"].fields("collection") if "collection" in reserved else {}
    return Curve(
        path=path,
        model=models[0],
        lengths=lengths,
        header=header,
        source=source.text("source_run") if source and not source.is_null else header.source,
        collection=_read_modes(block["modes"]) if "modes" in block else {},
    )


def _read_lengths(mode_node: Node, mode: str) -> dict[int, Decimal]:
    lengths: dict[int, Decimal] = {}
    for key, node in mode_node.mapping(mode).items():
        if not re.fullmatch(r"[0-9]{1,4}", key.strip()) or not 1 <= int(key) <= MAX_DRAFT_TOKENS:
            raise node.error(
                f"{key!r} is not a draft length. Use a whole number from 1 to {MAX_DRAFT_TOKENS}."
            )
        if int(key) in lengths:
            raise node.error(f"K={int(key)} is given twice. Keep one.")
        value = node.text(f"K={key}").strip()
        if not _LENGTH.fullmatch(value):
            raise node.error(f"{value!r} is not an acceptance length. Write a number such as 2.99.")
        lengths[int(key)] = Decimal(value)
    return dict(sorted(lengths.items()))


def _read_modes(modes: Node) -> dict[str, Mode]:
    read = {}
    for name, node in modes.fields("collection.modes", MODES).items():
        fields = node.fields(name)
        kwargs, sampling = (
            {key: item.plain() for key, item in fields[part].mapping(part).items()} if part in fields else {}
            for part in ("chat_template_kwargs", "sampling")
        )
        read[name] = Mode(kwargs or None, {fold(key): value for key, value in sampling.items()})
    return read
