"""Chooses the few replies that show a reviewer how the arms differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from assay.client.reply import parse
from assay.evidence.run import Run
from assay.oracles.equivalence import shared_length
from assay.records import BASELINE, CANDIDATE, Finding, Kind, Reply
from assay.report.exchanges import Marked, shown_answer

SAMPLED = "sampled, so chance alone makes replies differ"
_SHOWN = 3
_READ = 300  # of each probe's requests, so that a long run is reported as quickly as a short one
_WITH_PLAIN_PROMPTS = ("completion", "tasks")
_BEFORE, _AFTER, _MARKED, _PROMPT = 100, 220, 24, 200  # characters
_WORD_SO_FAR, _REST_OF_WORD = re.compile(r"\w*\Z"), re.compile(r"\A\w*")


@dataclass(frozen=True, slots=True)
class Example:
    prompt: str
    baseline: Marked | None  # None in a check
    candidate: Marked
    sampled: bool  # so two healthy servers would differ too


@dataclass(frozen=True, slots=True)
class Examples:
    title: str
    remark: str
    shown: list[Example]


def examples(run: Run, problems: Sequence[Finding]) -> Examples | None:
    """Replies that a failure cites come first, then those at temperature 0, where chance plays no part."""
    exchanges = (run.exchanges.by_id(name) for finding in problems for name in finding.exchanges)
    # A speed request's prompt is filler, and its reply is cut at a set length.
    cited = [(e.probe, e.key) for e in exchanges if e and e.arm == CANDIDATE and e.probe != "speed"]
    if BASELINE not in run.manifest.arms:
        replies = (_reply(run, CANDIDATE, *place) for place in cited)
        shown = _first_few(_example(None, reply) for reply in replies if reply)
        return Examples("Replies in question", "", shown) if shown else None
    plain = [(probe, key) for probe in _WITH_PLAIN_PROMPTS for key in _keys(run, probe)]
    questioned = list(_pairs(run, list(dict.fromkeys(cited))))
    others = _pairs(run, [place for place in plain if place not in cited])
    pairs = questioned + sorted(others, key=lambda pair: not pair[1].ask.is_greedy)
    if not pairs:
        return None
    differing = [(theirs, ours) for theirs, ours in pairs if _whole(theirs) != _whole(ours)]
    if not differing:
        return Examples("Replies", f"All {len(pairs)} pairs of replies that were read are identical.", [])
    remark = f"{len(differing)} of {len(pairs)} pairs of replies differ; the first difference is marked. "
    if differing[0] in questioned:
        remark += "Those that a check above questions come first."
    else:
        remark += "Other wording alone is no fault, since rounding can tip a close choice."
    return Examples("Replies that differ", remark, _first_few(_example(*pair) for pair in differing))


def _keys(run: Run, probe: str) -> list[str]:
    return sorted(run.exchanges.keys(probe, CANDIDATE))[:_READ]


def _reply(run: Run, arm: str, probe: str, key: str) -> Reply | None:
    exchange = run.exchanges.get(probe, arm, key)
    if exchange is None or exchange.throttled or exchange.request.kind is Kind.CONTROL:
        return None
    reply = parse(exchange)
    return reply if _prompt(reply) else None


def _pairs(run: Run, places: list[tuple[str, str]]) -> Iterator[tuple[Reply, Reply]]:
    for place in places:
        theirs, ours = _reply(run, BASELINE, *place), _reply(run, CANDIDATE, *place)
        # An adaptive probe may send each arm another prompt under one key.
        if theirs and ours and (theirs.ask.turns, theirs.ask.prompt) == (ours.ask.turns, ours.ask.prompt):
            yield theirs, ours


def _first_few(candidates: Iterator[Example]) -> list[Example]:
    by_prompt: dict[str, Example] = {}
    for example in candidates:
        by_prompt.setdefault(example.prompt, example)
    return list(islice(by_prompt.values(), _SHOWN))


def _prompt(reply: Reply) -> str:
    """Its end, which is where a prompt with examples or a document has its question."""
    asked = [turn.text for turn in reply.ask.turns if turn.role == "user"]
    text = asked[-1] if asked else reply.ask.prompt
    if not isinstance(text, str):
        return ""
    return text if len(text) <= _PROMPT else "…" + text[-_PROMPT:]


def _visible(reply: Reply) -> str:
    answer = shown_answer(reply).lstrip("\n") if reply.choices else ""
    if reply.failure:
        return f"{answer} [broken: {reply.failure}]".lstrip()
    return answer if answer.strip() else "[no visible answer]"


def _whole(reply: Reply) -> str:
    return f"[reasoning: {reply.reasoning}] {_visible(reply)}" if reply.reasoning else _visible(reply)


def _example(theirs: Reply | None, ours: Reply) -> Example:
    if theirs is None:
        return Example(_prompt(ours), None, _around(_visible(ours), None), False)
    read = _whole if _visible(theirs) == _visible(ours) else _visible
    one, other = read(theirs), read(ours)
    at = shared_length(one, other)
    at -= len(_WORD_SO_FAR.findall(one[:at][-_MARKED // 2 :])[0])
    return Example(_prompt(ours), _around(one, at), _around(other, at), not ours.ask.is_greedy)


def _around(text: str, at: int | None) -> Marked:
    """A stretch of `text` with the first difference marked, or with none, its start."""
    if at is None:
        return Marked(_cut(text, _BEFORE + _AFTER), "", "")
    before = text[:at] if at <= _BEFORE else "…" + text[at - _BEFORE : at]
    end = at + _MARKED
    end += len(_REST_OF_WORD.findall(text[end : end + _MARKED // 2])[0])
    return Marked(before, text[at:end] or "[ends here]", _cut(text[end:], _AFTER))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
