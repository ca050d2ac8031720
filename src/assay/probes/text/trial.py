"""Feeds the stored replies to the test. Both halves use it, so the judge sees what the collector saw."""

from collections import defaultdict, deque

from assay.probes.framework import ArmView
from assay.probes.text.prompts import PROMPTS
from assay.records import Reply
from assay.stats.text_test import PLACES, TextTest, word_at, words_of

SAMPLE = "sample/"
_LOST_BY_CHANCE, _LOST_SHARE = 2, 0.05  # More failed pairs than these together could hide a difference.
_GREEDY_REPEATS = 0.97  # No sampler begins its replies to these prompts alike so often.


def key_of(turn: int) -> str:
    return f"{SAMPLE}{turn:07d}"


def samples_of(arm: ArmView) -> int:
    """Up to the first that a cut left out: how soon a reply ends depends on what it says."""
    stored = set(arm.keys(SAMPLE))
    return next(turn for turn in range(len(stored) + 1) if key_of(turn) not in stored)


def prompt_of(reply: Reply) -> int:
    return int(reply.tags["prompt"])


class Trial:
    def __init__(self, baseline: ArmView, candidate: ArmView, alpha: float, margin: float | None) -> None:
        self.test, self.margin = TextTest(len(PROMPTS), alpha), margin
        self.turns = 0
        self.lost: list[Reply] = []  # of each pair that was left out, the reply that failed
        self.examples: dict[tuple[int, str, int, str], str] = {}  # ids, by prompt, arm, place and word
        self._arms = (baseline, candidate)
        self._unpaired: dict[int, tuple[deque[Reply], ...]] = defaultdict(lambda: (deque(), deque()))

    def catch_up(self, turns: int) -> None:
        """Two saved runs may have taken the prompts in different orders, so a reply can wait for its pair."""
        while self.turns < turns:
            replies = [arm.reply(key_of(self.turns)) for arm in self._arms]
            if not all(replies):
                return
            self.turns += 1
            for side, reply in enumerate(filter(None, replies)):
                queues = self._unpaired[prompt_of(reply)]
                queues[side].append(reply)
                if all(queues):
                    self._add(queues[0].popleft(), queues[1].popleft())

    def _add(self, theirs: Reply, ours: Reply) -> None:
        if not (theirs.ok and ours.ok):
            self.lost.append(theirs if ours.ok else ours)
            return
        # Where the limits differ, a reply can be relied on for only one character a token of the lower.
        limits = {reply.ask.token_limit or 0 for reply in (theirs, ours)}
        length = min(limits) if len(limits) > 1 else None
        words = [words_of(reply.answer[:length]) for reply in (theirs, ours)]
        self.test.add(prompt_of(ours), *words)
        for reply, said in zip((theirs, ours), words, strict=True):
            for place in range(PLACES):
                self.examples.setdefault((prompt_of(ours), reply.arm, place, word_at(said, place)), reply.id)

    @property
    def is_broken(self) -> bool:
        return len(self.lost) > _LOST_BY_CHANCE + _LOST_SHARE * self.turns

    @property
    def never_vary(self) -> tuple[bool, ...]:
        """Of the baseline, and of the candidate."""
        return tuple(rate > _GREEDY_REPEATS for rate in self.test.places[0].repeat_rates() or (0, 0))

    @property
    def is_decided(self) -> bool:
        if self.is_broken:
            return True
        if not self.test.has_surveyed:
            return False
        if all(self.never_vary):
            return True
        low, high = self.test.interval()
        return self.test.flagged if self.margin is None else not low <= self.margin < high
