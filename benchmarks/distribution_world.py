"""A simulated server for distribution_simulate.py: recorded real logits, sampled rightly or wrongly.

Replies follow the recorded texts, and each position's token is drawn afresh. The bets and the
schedule are the probe's own.
"""

import copy
import json

import numpy as np

from assay.probes.distribution import schedule
from assay.stats import allocation, bets, learner, repeats, verifiers
from assay.stats.ledger import Ledger
from assay.stats.sampler import Sampler, Scores, normalised, support

LISTED = 20  # logprobs that the reference returns
LENGTH = schedule.REPLY_TOKENS
BONUS_SHARE = 0.1  # tokens that follow a wholly accepted draft, and so escape a faulty verifier


class Recording:
    def __init__(self, folder):
        described = json.loads((folder / "replies.json").read_text())
        self.replies, edges = described["replies"], described["edges"]
        self.ids = np.load(folder / "ids.npy")
        self.counts = np.concatenate(
            [np.ones(edges[0]), np.diff(edges)]
        )  # tokens that each column stands for
        self.models = {
            name: np.load(folder / f"{name}.npy").astype(float) - np.log(self.counts)
            for name in ("target", "drafter", "other", "bf16")
        }

    def judged_by(self, model):
        """The same recording with `model` as the reference, and the old reference as "fp32"."""
        other, width = copy.copy(self), self.ids.shape[1]
        order = np.argsort(-self.models[model][:, :width], 1, kind="stable")
        models = self.models | {"target": self.models[model], "fp32": self.models["target"]}
        other.ids = np.take_along_axis(self.ids, order, 1)
        other.models = {
            name: np.column_stack([np.take_along_axis(logits, order, 1), logits[:, width:]])
            for name, logits in models.items()
        }
        return other

    def scores(self, model, rows):
        logprobs = self.models[model][rows, : self.ids.shape[1]]
        order = np.argsort(-logprobs, 1, kind="stable")[:, :LISTED]
        return Scores(np.take_along_axis(self.ids[rows], order, 1), np.take_along_axis(logprobs, order, 1))

    def probs(self, logits, sampler):
        """What a correct sampler draws from, by column."""
        order = np.argsort(-logits, 1, kind="stable")
        ranked, counts = np.take_along_axis(logits, order, 1), self.counts[order]
        weights = counts * np.exp((ranked - ranked[:, :1]) / sampler.temperature)
        if sampler.top_k:
            weights[:, sampler.top_k :] = 0
        weights = normalised(weights)
        weights = normalised(weights * (weights.cumsum(1) - weights < sampler.top_p))
        return np.take_along_axis(weights, order.argsort(1), 1)

    def ngram_drafts(self):
        """One-hot drafts from the latest match of three tokens or two, a rule that no bet uses."""
        drafts = np.zeros(self.models["target"].shape)
        for index, reply in enumerate(self.replies):
            text = reply["prompt"] + reply["tokens"]
            for step, at in enumerate(range(len(reply["prompt"]), len(text))):
                matches = (
                    j
                    for n in (3, 2)
                    for j in range(at - 1, n - 1, -1)
                    if text[j - n : j] == text[at - n : at]
                )
                if (found := next(matches, None)) is not None:
                    row = index * LENGTH + step
                    drafts[row, : self.ids.shape[1]] = self.ids[row] == text[found]
        return drafts


class Auditor:
    """The probe's side of the table, worked out once for every recorded position."""

    def __init__(self, recording, sibling, noise):
        self.noise, self.with_sibling = noise, sibling is not None
        self.pools, self.choices = [[] for _ in schedule.KINDS], {}
        numbers = {kind.name: number for number, kind in enumerate(schedule.KINDS)}
        for index, reply in enumerate(recording.replies):
            rows, kind = slice(index * LENGTH, (index + 1) * LENGTH), schedule.KINDS[numbers[reply["kind"]]]
            scores, text = recording.scores("target", rows), reply["prompt"] + reply["tokens"]
            table = bets.table(scores, kind.sampler, noise, text, sibling and recording.scores(sibling, rows))
            features = learner.features(scores, table.support.core, text) if kind.learns else None
            self.pools[numbers[kind.name]].append((rows, table, features))
            tokens = np.array(reply["tokens"])
            core, outcomes = support(scores, repeats.SAMPLER, noise).core, scores.outcomes(tokens)
            self.choices[rows.start] = [
                (merit, rows.start + at, outcomes[at - 1], core[at])
                for merit, at in repeats.best_choices(scores, tokens, noise)
            ]

    def audit(self, server, rng, budget, alpha, repeat_noise=None):
        """`server(sampler, rows)` gives the cumulative distributions to draw from. Returns the ledger."""
        ledger = Ledger(len(self.pools), self.noise, self.with_sibling)
        queues, met = [[] for _ in self.pools], set()
        for kinds in schedule.rounds(ledger, budget, alpha):
            for kind in kinds:
                queues[kind] = queues[kind] or rng.permutation(len(self.pools[kind])).tolist()
                rows, table, features = self.pools[kind][queues[kind].pop()]
                met.add(rows.start)
                cumulative = server(schedule.KINDS[kind].sampler, rows)
                ledger.settle(
                    kind, table, (rng.random((LENGTH, 1)) > cumulative[:, :LISTED]).sum(1), features
                )
        choices = sorted((one for start in met for one in self.choices[start]), key=lambda choice: -choice[0])
        ledger.choices = [repeats.RepeatedChoice(core, repeat_noise or self.noise) for *_, core in choices]
        for turns in allocation.repeat_rounds(ledger, budget, alpha):
            for index, draws in turns:
                _, row, lead, _ = choices[index]
                before, here = server(repeats.SAMPLER, slice(row - 1, row + 1))[:, :LISTED]
                reached = (np.searchsorted(before, rng.random(draws)) == lead).sum()
                ledger.choices[index].settle(draws, np.searchsorted(here, rng.random(reached)))
                ledger.tokens += draws * repeats.DRAW_TOKENS
        return ledger


def faults(recording):
    """For each fault, its distribution at every recorded position as a function of the sampler asked for."""
    target, drafter, ngram = recording.models["target"], recording.models["drafter"], recording.ngram_drafts()
    best_draft = np.eye(target.shape[1])[drafter.argmax(1)]
    best = np.eye(target.shape[1])[target.argmax(1)]

    def p(s, **changes):
        return recording.probs(
            target, Sampler(**{"temperature": s.temperature, "top_k": s.top_k, "top_p": s.top_p} | changes)
        )

    def verifier(rule, drafts=None):
        def emitted(s):
            right = p(s)
            wrong = rule(right, recording.probs(drafter, s) if drafts is None else drafts)
            wrong = BONUS_SHARE * right + (1 - BONUS_SHARE) * wrong
            wrong[::LENGTH] = right[::LENGTH]  # prefill gives the first token
            return wrong

        return emitted

    def lenient(factor):
        return lambda right, q: verifiers.lenient(right, q, factor)

    return {
        "accept 2x": verifier(lenient(2)),
        "accept 1.25x": verifier(lenient(1.25)),
        "redraw from target": verifier(verifiers.redrawn),
        "temperature 1.1x": lambda s: p(s, temperature=s.temperature * 1.1),
        "temperature 0.9x": lambda s: p(s, temperature=s.temperature * 0.9),
        "top-p ignored": lambda s: p(s, top_p=1.0),
        "top-k ignored": lambda s: p(s, top_k=0),
        "greedy verify": verifier(lambda right, q: best),
        "shared random numbers": verifier(verifiers.coupled),
        "wrong token, 1%": lambda s: 0.99 * p(s) + 0.01 * normalised(recording.counts),
        "accept 2x, greedy drafter": verifier(lenient(2), best_draft),
        "accept 1.25x, greedy drafter": verifier(lenient(1.25), best_draft),
        "accept 2x, n-gram drafter": verifier(lenient(2), ngram),
        "accept 1.25x, n-gram drafter": verifier(lenient(1.25), ngram),
    }
