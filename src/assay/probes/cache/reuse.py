"""Cold against warm: the same greedy request must get the same probabilities from reused state.

Kernels differ between a whole prefill and a resumed one, so some gap is harmless. A twin, which is the cold
request with another serial number, shows how much: it is a larger disturbance than any rounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from assay.probes.framework import Arm, ArmView, Observation, Session, controlled, send_controlled
from assay.probes.framework.causes import guess
from assay.probes.framework.documents import MOST_TOKENS_A_SENTENCE, missed, notebook, six_digits
from assay.probes.framework.parting import parting, probability_gap, said
from assay.probes.framework.thinking import Mode
from assay.records import Kind, Reply, Request

LONG, ONE_TOKEN, BRANCH = "long/", "token/", "branch"
HARMLESS_GAP = 0.15
_GROSS_GAP = 0.5
_TWIN_MARGIN = 2.0
_PROOF = 3.0  # in documents; one that differs only in text that was wrong anyway counts for less
_WEAK_PROOF = 0.375
_EXTRA_ROUNDS = 6
_ANSWER_TOKENS = 48
_UNSTABLE_PROMPT = guess("The chat template holds something that changes, such as the time. Render it twice.")
_BOTH = "What is the sentinel, and what is the checksum? Reply with the two values only."
_OPEN = "Which one word would make a good title for this text? Give only that word."
_SHELF = (
    "What is the shelf code? Reply with the number only.",
    "Which is the shelf code? Give only the number.",
)


@dataclass(frozen=True)
class Reuse:
    session: Session[Any]
    arm: Arm
    mode: Mode

    def _notebook(self, name: str, sentences: int, twin: bool = False) -> tuple[str, list[str]]:
        """The text, and its sentinel, checksum and shelf code."""
        seed = self.session.seed(name)
        codes = [self.session.marker(name), six_digits(seed), six_digits(seed // 7)]
        shift = seed % 30 / 100
        facts = {
            0.05 + shift: f"The sentinel is {codes[0]}.",
            0.45 + shift / 3: f"The shelf code is {codes[2]}.",
            0.65 + shift: f"The checksum is {codes[1]}.",
        }
        return notebook(self.session.fresh(self.arm.name, name, twin), sentences, facts, order=seed), codes

    @property
    def _long_sentences(self) -> int:
        windows = [arm.server.context_tokens or 4096 for arm in self.session.view.arms]
        tokens = min(8000 if self.session.settings.thorough else 2800, min(windows) - 500)
        return max(8, tokens // MOST_TOKENS_A_SENTENCE)

    async def send(self, name: str, turn: str, scored: bool = True) -> Reply:
        """`name` says which document; `turn` is cold, twin, or warm and a number."""
        fields: dict[str, Any] = {"kind": Kind.TRIAL, "temperature": 0, "seed": 1}
        if scored:
            fields |= {"logprobs": True, "top_logprobs": 5}
        if name.startswith(LONG):
            text, codes = self._notebook(name, self._long_sentences, turn == "twin")
            tags = {"codes": codes[:2]}
            request = self.mode.chat(self.arm, text + _BOTH, _ANSWER_TOKENS, tags=tags, **fields)
        else:
            sentences = min(self._long_sentences, 24 + self.session.seed(name) % 32)
            text, _ = self._notebook(name, sentences, turn == "twin")
            request = self.mode.chat(self.arm, text + _OPEN, 1, max_tokens=1, tags={"codes": []}, **fields)
        return await self.arm.send(f"{name}/{turn}", request)

    async def round(self, group: str, number: int, scored: bool) -> None:
        """A, B, A, B, A. The last has no logprobs, since asking for them can change the server's path."""
        first, second = f"{group}{number}A", f"{group}{number}B"
        for name, turn in ((first, "cold"), (second, "cold"), (first, "warm1"), (second, "warm1")):
            await self.send(name, turn, scored)
        await self.send(first, "warm2", scored=False)
        if group == ONE_TOKEN:
            await self.send(first, "warm3", scored)  # Straight after itself, with nothing evicted.

    async def run(self, group: str, rounds: int, scored: bool) -> None:
        """Twins and more rounds are sent only while something looks wrong."""
        for number in range(rounds + _EXTRA_ROUNDS):
            await self.round(group, number, scored)
            pairs = list(_documents(self.arm.view, group))
            if not any(pair.gap > HARMLESS_GAP for pair in pairs):
                if number + 1 >= rounds:
                    return
                continue
            for pair in pairs:
                await self.send(pair.name, "twin", scored)
            pairs = list(_documents(self.arm.view, group))
            proof = sum(pair.weight for pair in _beyond_noise(pairs))
            if proof >= _PROOF or (not proof and number + 1 >= max(rounds, 2)):
                return

    async def branch(self) -> None:
        """A new question on a cached document resumes in mid-prompt. Its control is the cold one."""

        def ask(attempt: int, warm: bool) -> Request:
            text, codes = self._notebook(
                f"{BRANCH}{attempt}" if attempt else f"{LONG}0B", self._long_sentences
            )
            question = _SHELF[(attempt + warm) % 2]
            fields = {"kind": Kind.TRIAL, "temperature": 0, "tags": {"codes": codes[2:]}}
            return self.mode.chat(self.arm, text + question, _ANSWER_TOKENS, **fields)

        await send_controlled(self.arm, BRANCH, lambda i: ask(i, True), lambda i: ask(i, False), missed)


class _Pair(NamedTuple):
    name: str
    cold: Reply
    warm: Reply  # the one that differs most
    gap: float
    weight: float
    twin_gap: float | None


def _gap(cold: Reply, other: Reply) -> tuple[float, float]:
    """How far apart two replies are, from 0 to 1, and what that weighs as proof."""
    scored, parted = probability_gap(cold, other) or 0.0, parting(cold, other)
    if parted is None:
        return scored, 1.0
    if parted.lead is not None:
        return max(scored, parted.lead / 2), 1.0
    if scored > HARMLESS_GAP:
        return scored, 1.0
    if cold.tags["codes"] and not missed(cold):
        return (1.0 if missed(other) else scored), 1.0
    return 1.0, _WEAK_PROOF


def _documents(arm: ArmView, group: str) -> Iterator[_Pair]:
    for key in arm.keys(group):
        name, _, turn = key.rpartition("/")
        cold = arm.reply(key) if turn == "cold" else None
        warm = [reply for reply in arm.replies(f"{name}/warm") if reply.ok] if cold else []
        if cold and cold.ok and warm:
            worst = max(warm, key=lambda reply: _gap(cold, reply))
            twin = arm.reply(f"{name}/twin")
            yield _Pair(
                name, cold, worst, *_gap(cold, worst), _gap(cold, twin)[0] if twin and twin.ok else None
            )


def _noise(pairs: list[_Pair]) -> float:
    """The median twin, since one twin in several may by chance take another path altogether."""
    gaps = sorted(pair.twin_gap for pair in pairs if pair.twin_gap is not None)
    return gaps[len(gaps) // 2] if gaps else 0.0


def _beyond_noise(pairs: list[_Pair]) -> list[_Pair]:
    usual = _noise(pairs)
    return [
        pair for pair in pairs if pair.gap > max(HARMLESS_GAP, _TWIN_MARGIN * max(usual, pair.twin_gap or 0))
    ]


def _described(pair: _Pair) -> str:
    parted = parting(pair.cold, pair.warm)
    change = f"says {parted.quoted}" if parted else f"moves a token's probability by {pair.gap:.2f}"
    tokens = pair.cold.usage.prompt_tokens
    return f"the same prompt{f' of {tokens:,} tokens' if tokens else ''}, sent again, {change}"


def observe(arm: ArmView, group: str) -> Iterator[Observation]:
    pairs = list(_documents(arm, group))
    odd = _beyond_noise(pairs)
    proved = sum(pair.weight for pair in odd) >= _PROOF
    # A few steady documents must not earn a pass when most moved for a reason that is not known.
    mostly_unsteady = 2 * sum(pair.gap > HARMLESS_GAP for pair in pairs) > len(pairs)
    for pair in pairs:
        seen = Observation(pair.name, (pair.cold.id, pair.warm.id))
        if pair.cold.prompt_token_ids and pair.warm.prompt_token_ids not in (
            None,
            pair.cold.prompt_token_ids,
        ):
            problem = "one request was given two different lists of prompt token ids"
            yield seen._replace(problem=problem, symptom="prompt ids", cause=_UNSTABLE_PROMPT)
        elif pair in odd and proved:
            yield seen._replace(problem=_described(pair), symptom="differs")
        elif pair in odd and pair.weight == 1 and pair.gap > _GROSS_GAP:
            yield seen._replace(undecided=f"{_described(pair)}, too rarely to be sure; add --thorough")
        elif pair.gap > HARMLESS_GAP or mostly_unsteady:
            yield seen._replace(skipped="the model is too unsteady to tell reuse from noise")
        elif not said(pair.cold).strip() and probability_gap(pair.cold, pair.warm) is None:
            yield seen._replace(skipped="the replies hold neither text nor logprobs to compare")
        else:
            yield seen
    if group == LONG and arm.exchange(BRANCH):
        yield controlled(arm, BRANCH, missed)._replace(symptom="resumed")


def largest_gap(arm: ArmView, group: str) -> float | None:
    """By logprobs alone. None if the server gave none."""
    gaps = (probability_gap(pair.cold, pair.warm) for pair in _documents(arm, group))
    return max((gap for gap in gaps if gap is not None), default=None)
