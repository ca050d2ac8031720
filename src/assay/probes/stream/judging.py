"""Streamed text, length limits and usage."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Rule, Skipped, Wrong, observed, right_keys
from assay.oracles.equivalence import same_text
from assay.oracles.rules import streams
from assay.probes.framework import ArmView, Blame, Check, NoOptions, Observation, View, tally
from assay.probes.framework.stream_pairs import WHOLE, observe_pair, pairs
from assay.probes.framework.thinking import reasoned
from assay.probes.stream.stops import STOP, observe_stops
from assay.records import Breakdown, Ending, Finding, Reply

TEXT = Check(
    "stream.text",
    "streamed text equals the whole reply",
    "The streaming path loses or repeats text: at a tag, or in a tail that was held back and never "
    "released. Check the parsers and any proxy.",
    speculation_cause="It may also mishandle a step that holds several tokens.",
)
LIMIT = Check(
    "stream.limit",
    "a cut reply has max_tokens tokens and finish reason 'length'",
    "The limit is applied to chunks, not to tokens, or the finish reason is not passed on.",
    speculation_cause="It may be applied only after a whole draft: retry with speculation off.",
)
USAGE = replace(streams.USAGE, expected="usage is sent, matches the text, and is the same streamed and whole")
NEW_LIMIT = Check(
    "stream.max_completion_tokens",
    "max_completion_tokens limits a reply",
    "The server reads only max_tokens, so newer clients run without a limit.",
    Blame.EXTENSION,
)
_HIDDEN_TOKENS = 6  # an EOS, an empty reasoning block, trimmed whitespace
_MORE_WORDS = re.compile(r"\w* \w+ \w")


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    yield tally(view, TEXT, _text)
    yield tally(view, STOP, observe_stops)
    yield tally(view, LIMIT, _limits, _limit_claim(view.candidate))
    yield tally(view, USAGE, _usage, _usage_claim(view.candidate))
    yield tally(view, streams.CHOICES, partial(_by_rule, streams.gives_each_choice, "choices"))
    yield tally(view, NEW_LIMIT, _new_limit)
    yield tally(view, streams.ENVELOPE, partial(_by_rule, streams.whole_envelope, "text/"))


def _by_rule(rule: Rule, prefix: str, arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies(prefix):
        outcome = rule(reply) if reply.ok else Skipped(reply.failure)
        if outcome is not NOT_APPLICABLE:
            yield observed(reply, outcome)


def _text(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, "text/"):
        seen = observe_pair(arm, streamed, whole)
        if seen.problem or seen.skipped or seen.undecided or whole.text:
            yield seen


def _cut_at_limit(reply: Reply, uncut: str) -> Outcome:
    """`uncut` is the text of the same ask, given room to finish."""
    limit, tokens, text = reply.ask.token_limit or 0, reply.usage.completion_tokens, reply.text.strip()
    words = len(text.split())
    if reply.breakdown is Breakdown.CANCELLED:
        return Wrong(f"the stream ran far past its limit of {limit} tokens", "over")
    if not reply.ok:
        return Skipped(reply.failure)
    if words > limit + 1 or (tokens or 0) > limit:
        return Wrong(f"{words} words and {tokens} tokens for max_tokens {limit}", "over")
    if reply.ending is Ending.LIMIT:
        early = tokens is not None and tokens < limit
        return Wrong(f"cut at {tokens} tokens, with max_tokens {limit}", "under") if early else RIGHT
    mid_sentence = text[-1:].isalpha() and uncut.startswith(text) and _MORE_WORDS.match(uncut, len(text))
    if tokens in (None, limit) and mid_sentence:
        problem = f"cut by max_tokens {limit}, but with finish reason {reply.finish_reason!r}"
        return Wrong(problem, "finish-reason")
    return Skipped("the reply ended before its limit")


def _limits(arm: ArmView) -> Iterator[Observation]:
    whole = arm.reply(f"text/words{WHOLE}")
    uncut = whole.text.strip() if whole else ""
    return (
        observed(reply, _cut_at_limit(reply, uncut)) for pair in pairs(arm, "text/cut/") for reply in pair
    )


def _limit_claim(arm: ArmView) -> str | None:
    if any(reply.usage.completion_tokens for reply in arm.replies("text/cut/")):
        return None
    return "a cut reply has finish reason 'length' (the server counts no tokens)"


def _new_limit(arm: ArmView) -> Iterator[Observation]:
    return (observed(reply, _cut_at_limit(reply, "")) for reply in arm.replies("new-limit"))


def _same_usage(streamed: Reply, whole: Reply) -> Outcome:
    ours, theirs = streamed.usage, whole.usage
    if ours.completion_tokens is None or theirs.completion_tokens is None:
        return streams.sends_usage(whole) or (
            streams.sends_usage(streamed) if streamed.usage_asked else RIGHT
        )
    if ours.prompt_tokens != theirs.prompt_tokens:
        problem = f"prompt_tokens is {ours.prompt_tokens} streamed and {theirs.prompt_tokens} whole"
        return Wrong(problem, "prompt-tokens")
    # Under a grammar, one text can be made of different tokens.
    comparable = same_text(streamed, whole) is RIGHT and not whole.ask.is_constrained
    if comparable and abs(ours.completion_tokens - theirs.completion_tokens) > 1:
        counts = f"{ours.completion_tokens} tokens streamed and {theirs.completion_tokens} whole"
        return Wrong(f"one text has {counts}", "completion-tokens")
    return RIGHT


def _usage(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, "text/"):
        if streamed.ok and whole.ok:
            yield observed(streamed, _same_usage(streamed, whole), whole)
    plain, ids = arm.reply(f"text/plain{WHOLE}"), arm.tokenized("count")
    tokens = plain.usage.completion_tokens if plain else None
    if plain and ids and tokens is not None and plain.content.isascii() and not reasoned(plain):
        problem = f"completion_tokens is {tokens} for a text that the server splits into {len(ids)}"
        wrong = abs(tokens - len(ids)) > _HIDDEN_TOKENS
        yield Observation("count", (plain.id,), problem if wrong else None, symptom="text")


def _usage_claim(arm: ArmView) -> str:
    shown = ["usage is sent"]
    if "count" in right_keys(_usage(arm)):
        shown.append("matches the text")
    if any(streamed.usage.completion_tokens is not None for streamed, _ in pairs(arm, "text/")):
        shown.append("is the same streamed and whole")
    return " and ".join(shown)
