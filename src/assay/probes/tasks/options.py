"""The flags of the tasks probe."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Struct

from assay.errors import InputError
from assay.settings import Count, Role, flag

_LARGEST_FRACTION = 0.25


class Options(Struct, frozen=True):
    suite: Annotated[
        tuple[str, ...],
        flag(
            "Score tasks: humaneval, mbpp, livecodebench, gsm8k, gsm8k-lm-eval, gsm8k-lm-eval-chat, math500, "
            "bfcl, starter, or your JSONL file.",
            "A,B",
        ),
    ] = ()
    data: Annotated[
        tuple[str, ...],
        flag(
            "A local copy of a data set, or its folder; write NAME=FILE if there are several. Repeatable.",
            "FILE",
            commas=False,
        ),
    ] = ()
    limit: Annotated[Count | None, flag("Take only the first N problems of each suite.", "N")] = None
    release: Annotated[
        str | None, flag("LiveCodeBench files: v6 (default), release_v6, v4_v6...", "NAME")
    ] = None
    since: Annotated[date | None, flag("LiveCodeBench: the first contest day.", "YYYY-MM-DD")] = None
    until: Annotated[date | None, flag("LiveCodeBench: the last contest day.", "YYYY-MM-DD")] = None
    difficulty: Annotated[tuple[str, ...], flag("LiveCodeBench: easy, medium, hard.", "A,B")] = ()
    prompt_template: Annotated[
        str | None, flag("Jinja template for each task's prompt, with {{ problem }} in it.", "FILE")
    ] = None
    system_prompt: Annotated[str | None, flag("System message sent with each task.", "TEXT")] = None
    sandbox: Annotated[
        Literal["auto", "bubblewrap", "landlock", "none"],
        flag("How generated code is confined. 'none' runs it with all your rights.", role=Role.CONNECTS),
    ] = "auto"
    margin: Annotated[
        float | str | None,
        flag(
            "Claim that task scores fell by less than this: 5, 5% and 0.05 are five points.",
            "POINTS",
            Role.JUDGES,
        ),
    ] = None
    acceptance_margin: Annotated[
        float, flag("How far acceptance length on tasks may move.", "TOKENS", Role.JUDGES, gt=0, le=100)
    ] = 0.05
    drafters: Annotated[
        Literal["auto", "same", "different"],
        flag(
            "Whether the arms share a drafter and draft length. Default: ask the servers.", role=Role.JUDGES
        ),
    ] = "auto"

    @property
    def margin_fraction(self) -> float | None:
        if self.margin is None:
            return None
        text = str(self.margin).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = 0.0
        if not 0 < number <= 50:
            raise InputError(
                f"--margin {text} is not between 0 and 50 points. Write five points as 5, 5% or 0.05."
            )
        if text.endswith("%") or number >= 1:
            return number / 100
        if number > _LARGEST_FRACTION:
            raise InputError(
                f"--margin {text} could mean two things. Write {number:g}% or {100 * number:g}%."
            )
        return number
