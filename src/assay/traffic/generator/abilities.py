"""What the generator must know of a server, so that every request that it makes is valid there."""

from enum import Enum, auto
from math import prod

from msgspec import Struct

from assay.traffic.documents import MOST_TOKENS_A_SENTENCE
from assay.traffic.generator.conversations import DEFINITION_PLACES
from assay.traffic.generator.dimensions import TOKEN_IDS, Case, values_of, without_neutral

_PLAIN_CASE_TOKENS = 200  # a short conversation with a tool, and its reply
_USABLE_SHARE = 0.8  # of the window; lengths are estimates, and some servers share one window among slots
_LIGHT_SHARE, _BACKGROUND_SHARE = 0.125, 0.5  # Three light cases and a long reply fit in a shared window.
_MOST_REPEATED_TOKENS = 1000
_OTHER_SIZES = {"reply_tokens", "limit"}  # which set the length that a crossing needs for itself


class Company(Enum):
    """What may run while a case is first played. A suspect is always examined alone."""

    ANY = auto()
    BACKGROUND = auto()  # It is a long reply, which the others need not wait for.
    LONG_REPLY = auto()  # Nothing else may start while it plays.
    NONE = auto()


class Reasoning(Struct, frozen=True):
    """How to ask for reasoning, or for none."""

    switch: bool | None = None
    opens: bool | None = None
    room_tokens: int = 0  # to think in, before the answer


class Abilities(Struct, frozen=True, kw_only=True):
    window_tokens: int
    lacks: dict[str, str] = {}  # what a value may need, and why this server cannot give it
    quiet: Reasoning = Reasoning()
    thinking: Reasoning = Reasoning()
    tags: tuple[str, ...] = ()  # the names of the model's own markup, such as "think"
    words: tuple[str, ...] = ()  # each is one token, with its leading space
    word_ids: tuple[int, ...] = ()
    added_tokens: int = 0  # that the server puts around a prompt of text, such as BOS
    sentence_tokens: float = MOST_TOKENS_A_SENTENCE  # of a notebook
    canary: bool = False
    adapters: tuple[str, ...] = ()

    def allows(self, case: Case) -> bool:
        if any(value.needs in self.lacks for value in values_of(case)):
            return False
        if "crosses" in case and case.keys() & _OTHER_SIZES:
            return False
        rules_out_tools = case.get("call", "").endswith("named") or case.get("tools") == "forbidden"
        if rules_out_tools and case.get("place") in DEFINITION_PLACES:
            return False  # A server may hide from the model a tool that it may not call, as SGLang does.
        if self.needs_ids(case) and (TOKEN_IDS in self.lacks or case.get("prompt") in ("echoed", "list")):
            return False
        return tokens_at_once(case) <= _USABLE_SHARE * self.window_tokens

    def needs_ids(self, case: Case) -> bool:
        """No text makes a prompt as short as this."""
        return "prompt_tokens" in case and int(case["prompt_tokens"]) <= self.added_tokens

    def company(self, case: Case) -> Company:
        share = tokens_at_once(case) / self.window_tokens
        if "before" in case or "beside" in case:
            return Company.LONG_REPLY if share <= _LIGHT_SHARE else Company.NONE
        if "reply_tokens" in case and share <= _BACKGROUND_SHARE:
            return Company.BACKGROUND
        return Company.ANY if share <= _LIGHT_SHARE else Company.NONE


def has_control(case: Case) -> bool:
    """Whether its reply is repeatable, and cheap enough to ask for again in the plainest way."""
    plain = without_neutral(case)
    return "sampling" not in plain and tokens_at_once(plain) <= _MOST_REPEATED_TOKENS


def tokens_at_once(case: Case) -> int:
    values = values_of(case)
    return (_PLAIN_CASE_TOKENS + sum(one.tokens for one in values)) * prod(one.copies for one in values)
