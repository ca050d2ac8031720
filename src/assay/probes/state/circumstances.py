"""The circumstances in which a reply is generated, and which of them a run tries at which depths."""

from enum import StrEnum
from typing import NamedTuple

from assay.probes.framework import ArmView
from assay.probes.framework.causes import speculates

_REPLY_TOKENS, _LONG_REPLY_TOKENS = 16, 192
_DEPTHS = (200, 1200, 4500, 17_000)  # Each but the first lies just past a usual size of chunk or window.
_ROOM_TOKENS = 64  # of the window, for a reply and what is added to it
_USUAL_WINDOW_TOKENS = 2048  # of a server that does not state its own
_LEAST_DEPTH = 64
ROWS = 4  # of a batch


class Circumstance(StrEnum):
    COLD = "cold"
    REPLY_HIT = "reply-hit"
    PROMPT_HIT = "prompt-hit"
    PARTIAL_HIT = "partial-hit"
    EVICTED = "evicted"
    BATCH = "batch"
    LONG = "long"
    REJECTED_DRAFT = "rejected-draft"
    ALONE = "alone"  # the control of BATCH: as many prompts, one at a time


HITS = (Circumstance.REPLY_HIT, Circumstance.PROMPT_HIT, Circumstance.PARTIAL_HIT, Circumstance.EVICTED)
CONTROL_OF = dict.fromkeys((*HITS, Circumstance.REJECTED_DRAFT), Circumstance.COLD)
CONTROL_OF[Circumstance.BATCH] = Circumstance.ALONE


class Case(NamedTuple):
    """Cases of one group share a prompt, and its cold reply fills the cache for the others."""

    group: str
    depth: int  # tokens of prompt
    circumstance: Circumstance

    @property
    def key(self) -> str:
        return f"{self.group}/{self.depth}/{self.circumstance}"

    @property
    def reply_keys(self) -> list[str]:
        rows = ROWS if self.circumstance in (Circumstance.BATCH, Circumstance.ALONE) else 1
        return [f"{self.key}/{row}" for row in range(rows)]

    @property
    def reply_tokens(self) -> int:
        return _LONG_REPLY_TOKENS if self.circumstance is Circumstance.LONG else _REPLY_TOKENS

    @property
    def counter_keys(self) -> tuple[str, str]:
        return f"{self.key}/before", f"{self.key}/after"

    @property
    def control(self) -> "Case":
        return self._replace(circumstance=CONTROL_OF[self.circumstance])


def plan(arm: ArmView) -> list[list[Case]]:
    """Groups of cases, the cheapest first. A canary costs so little that it gets more, and deeper."""
    extent = arm.server.canary + arm.settings.thorough
    fitting = (min(depth, window(arm) - _ROOM_TOKENS) for depth in _DEPTHS[: 2 + extent])
    depths = sorted(depth for depth in set(fitting) if depth > _LEAST_DEPTH)
    groups = []
    for number in range(1 + extent):
        for place, depth in enumerate(depths[: len(depths) - number]):
            wanted = [Circumstance.COLD, *HITS[: len(HITS) if place <= extent else 2]]
            groups.append([Case(str(number), depth, circumstance) for circumstance in wanted])
            if place <= min(extent, 1) and arm.server.slots != 1:
                groups.append([Case(str(number), depth, Circumstance.BATCH)])
            if place == 0 and speculates(arm):
                groups.append([Case(str(number), depth, Circumstance.REJECTED_DRAFT)])
            if place == 0 and depth + _LONG_REPLY_TOKENS < window(arm):
                groups.append([Case(str(number), depth, Circumstance.LONG)])
    return groups


def window(arm: ArmView) -> int:
    return arm.server.context_tokens or _USUAL_WINDOW_TOKENS


def all_cases(arm: ArmView) -> list[Case]:
    return [case for group in plan(arm) for case in group]
