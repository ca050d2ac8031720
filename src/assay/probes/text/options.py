"""The flags of the text probe."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from assay.probes.text.prompts import REPLY_TOKENS
from assay.settings import Role, Settings, flag

USUAL_MARGIN = 0.2
# Of each arm. Showing two arms to be close takes more replies than telling them apart.
_USUAL_REPLIES, _CLAIM_REPLIES, _THOROUGH_REPLIES = 1000, 3000, 5000
_PROMPT_TOKENS = 40  # with a chat template


class Options(Struct, frozen=True):
    expect: Annotated[
        Literal["same", "close"],
        flag("Whether the candidate is the same model, or only close to it (quantised).", role=Role.JUDGES),
    ] = "same"
    max_text_shift: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        flag(
            "Show the arms' text to be close: no word's share moves by more than this, on average "
            f"over the prompts. With --expect close, the default is {USUAL_MARGIN}.",
            "SHARE",
            Role.JUDGES,
        ),
    ] = None
    text_replies: Annotated[
        Annotated[int, Meta(ge=64, le=500_000)] | None,
        flag(
            f"Most short replies from each arm. Default: {_USUAL_REPLIES} (with a margin: {_CLAIM_REPLIES}; "
            f"--thorough: {_THOROUGH_REPLIES}).",
            "N",
            Role.SETS_UP,
        ),
    ] = None

    @property
    def margin(self) -> float | None:
        """None if the arms are expected to be the same."""
        return self.max_text_shift or (USUAL_MARGIN if self.expect == "close" else None)


def is_asked_for(settings: Settings, options: Options) -> bool:
    return "text" in settings.probes or bool(options.max_text_shift or options.text_replies)


def most_replies(settings: Settings, options: Options) -> int:
    usual = _USUAL_REPLIES if options.margin is None else _CLAIM_REPLIES
    return options.text_replies or (_THOROUGH_REPLIES if settings.thorough else usual)


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    """As a stand-in it is seldom needed, and states its own cost when it is."""
    replies = most_replies(settings, options) if is_asked_for(settings, options) else 1
    return replies * _PROMPT_TOKENS, replies * REPLY_TOKENS
