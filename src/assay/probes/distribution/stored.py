"""Reads what the probe stored on one arm. Both halves use it, so the judge sees what the collector saw."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from assay.client.dialects.scoring import LISTED, Position, Rescored
from assay.probes.distribution.prompts import PASSAGES
from assay.probes.framework import ArmView
from assay.records import Reply
from assay.stats.noise import Noise, self_disagreement
from assay.stats.sampler import Listed, Scores

SAMPLE, DRAW, GREEDY, CALIBRATION, PASSAGE = "sample/", "drill/", "greedy/", "calibration/", "passage/"
COUNTERS_BEFORE, COUNTERS_AFTER, COUNTERS_LAST = "counters/before", "counters/after", "counters/last"
RESCORED_PASSAGES, CALIBRATION_REPLIES = 2, 3
_LOST_BY_CHANCE, _LOST_SHARE = 2, 0.05  # More unspellable samples than these together could hide a fault.
_QUOTED_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class Text:
    prompt: list[int]
    tokens: list[int]  # those to be scored
    reply: Reply  # where they came from

    @property
    def ids(self) -> list[int]:
        return self.prompt + self.tokens

    def score_key(self, cold: bool = False) -> str:
        """Named by content, because arms are renamed when a saved run is copied."""
        digest = hashlib.sha256(f"{self.ids}{len(self.prompt)}".encode()).hexdigest()[:16]
        return f"{'again' if cold else 'score'}/{digest}"


@dataclass(frozen=True, slots=True)
class Scored:
    text: Text
    positions: list[Position]

    @property
    def scores(self) -> Scores:
        return Scores.of([position.listed for position in self.positions], LISTED)


def in_brackets(failure: str | None) -> str:
    return f" ({failure[:_QUOTED_CHARACTERS]})" if failure else ""


class Stored:
    def __init__(self, view: ArmView) -> None:
        self.view, self.name, self.scoring = view, view.name, view.dialect.scoring
        self.cut_short = "distribution" in view.record.cut
        self._unspellable: dict[str, bool] = {}

    def sample(self, key: str) -> Text | None:
        reply = self.view.reply(key)
        if reply is None:
            return None
        prompt, tokens = self.scoring.prompt_ids(reply), self.scoring.sampled(reply)
        return Text(prompt, tokens, reply) if prompt and tokens else None

    def texts(self, *prefixes: str) -> list[Text]:
        return list(filter(None, (self.sample(key) for prefix in prefixes for key in self.keys(prefix))))

    def keys(self, prefix: str) -> list[str]:
        """In the order sent, up to the first that a cut left out: how soon one ends depends on its tokens."""
        lost, keys = self.lost(prefix), sorted(self.view.keys(prefix))
        unbroken = [key for number, key in enumerate(keys) if int(key.removeprefix(prefix)) == number]
        return [key for key in unbroken if key not in lost]

    def lost(self, prefix: str) -> set[str]:
        """Samples that the server could not spell. A few are chance; more could hide a fault, so stay in."""
        keys = self.view.keys(prefix)
        for key in keys:
            if key not in self._unspellable:
                reply = self.view.reply(key)
                self._unspellable[key] = reply is not None and self.scoring.is_unspellable(reply)
        lost = {key for key in keys if self._unspellable[key]}
        return lost if len(lost) <= _LOST_BY_CHANCE + len(keys) * _LOST_SHARE else set()

    @property
    def passages(self) -> list[Text]:
        """As this arm tokenised them, up to the first that it did not."""
        texts = []
        for reply in filter(None, (self.view.reply(f"{PASSAGE}{number}") for number in range(len(PASSAGES)))):
            ids = self.scoring.tokenized(reply) or []
            if len(ids) < 2:
                break
            texts.append(Text(ids[:1], ids[1:], reply))
        return texts

    def rescored(self, text: Text, cold: bool = False) -> Rescored:
        return self.view.rescored(text.score_key(cold), text.prompt, text.tokens)

    def scores(self, text: Text) -> Scores | None:
        positions = self.rescored(text).positions
        return Scored(text, positions).scores if positions else None

    @property
    def untried(self) -> bool:
        """The run was cut before it showed whether this arm can score."""
        passages = self.passages
        pending = self.rescored(passages[0]).pending if passages else not self.view.keys(PASSAGE)
        return self.cut_short and pending

    def cannot_score(self) -> str | None:
        """Why this arm's scores cannot be used, if they cannot."""
        if not self.passages:
            return f"the {self.name} gives no token ids{self._failure(f'{PASSAGE}0')}"
        first = self.passages[0]
        scores = self.scores(first)
        if scores is None:
            return f"the {self.name} does not score a prompt{in_brackets(self.rescored(first).failure)}"
        if not scores.are_probabilities:
            return f"the {self.name}'s logprobs are not those of a distribution (is it returning logits?)"
        return None

    def no_ids(self, key: str) -> str:
        return f"the {self.name} returned no token ids{self._failure(key)}"

    def _failure(self, key: str) -> str:
        reply = self.view.reply(key)
        return in_brackets(reply.failure if reply else None)

    def reads_like(self, other: "Stored") -> bool:
        """Whether both give ids the same meaning. One may add a start token that the other omits."""
        pairs = [(a.ids, b.ids) for a, b in zip(self.passages, other.passages, strict=False)]
        return len(pairs) == len(PASSAGES) and all(a == b or a[1:] == b or a == b[1:] for a, b in pairs)

    @cached_property
    def noise(self) -> Noise:
        """How far the arm disagrees with itself: scoring twice, and decoding against prefill."""
        twice, decoded = [], []
        for text in self.passages[:RESCORED_PASSAGES]:
            twice += self._paired(text, self.rescored(text, cold=True).positions or ())
        for text in self.texts(CALIBRATION):
            decoded += self._paired(text, self.scoring.decoded(text.reply, text.tokens))
        return self_disagreement(twice, decoded, LISTED)

    def _paired(self, text: Text, second: Sequence[Position | None]) -> list[tuple[Listed, Listed]]:
        both = zip(self.rescored(text).positions or (), second, strict=False)
        return [(one.listed, other.listed) for one, other in both if other]

    @property
    def is_calibrated(self) -> bool:
        """Whether all that `noise` rests on was sent."""
        sampled = len(self.view.keys(CALIBRATION)) == CALIBRATION_REPLIES
        return sampled and not any(self.rescored(text).pending for text in self.texts(CALIBRATION))

    def coverage(self, subject: "Stored") -> int:
        """How many of `subject`'s replies this arm was asked to score."""
        asked = {key.rpartition("/")[0] for key in self.view.keys("score/")}
        return sum(text.score_key() in asked for text in subject.texts(SAMPLE, GREEDY))

    @property
    def speculates(self) -> bool:
        return bool(self.view.server.speculation.enabled) or self.view.counters(COUNTERS_BEFORE).has_drafted

    @property
    def drafts(self) -> int | None:
        """The tokens drafted while the samples were drawn. None if the server does not say."""
        view = self.view
        after = view.counters(COUNTERS_LAST if view.keys(COUNTERS_LAST) else COUNTERS_AFTER)
        return view.dialect.drafted_tokens(view.replies(SAMPLE), view.counters(COUNTERS_BEFORE), after)

    @property
    def drafted(self) -> bool | None:
        drafts = self.drafts
        return None if drafts is None else drafts > 0
