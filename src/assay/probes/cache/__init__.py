"""The prefix cache: reused state gives the answers that fresh state gives, and only to its owner."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from assay.probes.cache import hits, markers, reuse
from assay.probes.framework import Arm, Blame, Check, NoOptions, Probe, Session, View, tally
from assay.probes.framework.rerun import with_rerun
from assay.probes.framework.thinking import quiet_mode
from assay.records import Finding, Kind, Reply, Status

_NO_HITS = "no cache hit was seen in usage, counters or timing; turn on the prefix cache and its reporting"
_TOO_SHORT = "long prompts hit the cache, but these did not; they may be shorter than one block"
_CORRUPT = (
    "Reused KV state is wrong: a cache tier read before it has loaded, or memory reused after an abort. "
    "Retry with the prefix cache off."
)
_WITH_SPECULATION = "Prefix caching and speculation may also clash: retry with speculation off."
_WITHOUT_HITS = (
    "No cache hit was seen, so state may be left in a reused slot or by an abort. Restart the server, and "
    "retry with one request at a time."
)
HITS = Check(
    "cache.hits",
    "repeated prompts hit the cache, and new ones do not",
    "The cache matches prompts that differ, or its count of cached tokens is false. Check its block keys.",
)
REUSE = Check(
    "cache.reuse",
    "a long prompt gets the same answer warm as cold",
    _CORRUPT,
    speculation_cause=_WITH_SPECULATION,
)
FIRST_TOKEN = Check(
    "cache.first_token",
    "a one-token reply matches its priming request",
    _CORRUPT,
    speculation_cause=_WITH_SPECULATION,
)
MARKERS = Check(
    "cache.markers",
    "each caller gets its own marker back, across rounds, slots and cancellations",
    "State leaks between requests: a reused slot, memory freed by an abort, or a cache entry served to the "
    "wrong prompt. Treat it as a privacy fault, and retry with the prefix cache off.",
)
SALT = Check(
    "cache.salt",
    "another cache_salt gets no hit",
    hits.SALT_IGNORED,
    Blame.EXTENSION,
)


async def _takes_logprobs(arm: Arm) -> bool:
    request = arm.chat("Name a colour.", kind=Kind.TRIAL, max_tokens=1, logprobs=True, top_logprobs=5)
    return (await arm.send("logprobs", request)).ok


async def collect(session: Session[NoOptions]) -> None:
    rounds = 8 if session.settings.thorough else 1
    for arm in session.arms:
        mode, scored = await quiet_mode(arm), await _takes_logprobs(arm)
        again = reuse.Reuse(session, arm, mode)
        await hits.read_counters(arm, "start")
        await again.round(reuse.LONG, 0, scored)
        await hits.read_counters(arm, "end")
        await again.branch()
        await again.run(reuse.LONG, rounds, scored)
        await again.run(reuse.ONE_TOKEN, 2 * rounds, scored)
        await markers.send(session, arm, mode)
        await hits.send_salted(session, arm)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    """A replayed prompt is no longer cold, so each failure's command sends fresh ones."""
    return (found if view.candidate.saved else with_rerun(found, view) for found in _findings(view))


def _findings(view: View[NoOptions]) -> Iterator[Finding]:
    shown = hits.evidence(view.candidate)

    def needing_hits(finding: Finding, repeats: Iterable[Reply] = ()) -> Finding:
        if finding.status is not Status.PASS or (shown and not hits.none_hit(view.candidate, repeats)):
            return finding
        return replace(finding, status=Status.SKIPPED, summary=_TOO_SHORT if shown else _NO_HITS)

    def worded(check: Check) -> Check:
        """A cache that may be off is not blamed."""
        return check if shown else dataclasses.replace(check, cause=_WITHOUT_HITS, speculation_cause="")

    counted = tally(view, HITS, hits.phantom_hits)
    yield needing_hits(replace(counted, summary=shown or "") if counted.status is Status.PASS else counted)
    for check, group in ((REUSE, reuse.LONG), (FIRST_TOKEN, reuse.ONE_TOKEN)):
        finding = tally(view, worded(check), partial(reuse.observe, group=group))
        gap = reuse.largest_gap(view.candidate, group)
        figures = {"largest_probability_gap": gap, "harmless_gap": reuse.HARMLESS_GAP}
        reason = {"not_measured": "the server gave no logprobs"} if gap is None else {}
        warm = hits.warm_replies(view.candidate, group)
        yield needing_hits(replace(finding, figures=finding.figures | figures | reason), warm)
    kept_apart = tally(view, worded(MARKERS), markers.observe, markers.claim(view.candidate))
    yield needing_hits(kept_apart, markers.later_rounds(view.candidate))
    yield tally(view, SALT, hits.salt)


PROBE = Probe(name="cache", collect=collect, judge=judge, options=NoOptions, order=65, weight=0.5)
