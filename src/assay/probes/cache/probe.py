"""Sends the short prompts first, and lets no check pass that the cache played no part in."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from assay.probes.cache import hits, markers, reuse
from assay.probes.framework import Arm, Blame, Check, NoOptions, Session, View, tally
from assay.probes.framework.canary import left_to_state, on_a_canary
from assay.probes.framework.rerun import with_rerun
from assay.probes.framework.thinking import quiet_mode
from assay.records import Ask, Finding, Reply, Status

_NO_HITS = "no cache hit was seen in usage, counters or timing; turn on the prefix cache and its reporting"
_NOT_THESE = "other prompts hit the cache, but these did not; they may not fill a block, or not fit"
_NOT_REPEATED = "no prompt was sent a second time"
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


async def collect(session: Session[NoOptions]) -> None:
    rounds = 8 if session.settings.thorough else 1

    async def run(arm: Arm) -> None:
        mode = await quiet_mode(arm)
        scored = await arm.ask("logprobs", Ask.chat("Name a colour.", max_tokens=1, logprobs=reuse.LISTED))
        documents = reuse.Documents(session, arm, mode, scored.ok)
        if on_a_canary(session.view):
            await hits.send_salted(session, arm)
            await documents.round(reuse.LONG, 0)
            return
        await documents.run(reuse.ONE_TOKEN, 2 * rounds)
        await markers.Callers(session, arm, mode).run()
        await hits.send_salted(session, arm)
        async with session.uninterrupted():
            await documents.round(reuse.LONG, 0)
            await documents.branch()
        await documents.run(reuse.LONG, rounds)

    await session.each_arm(run)


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    """A replayed prompt is no longer cold, so each failure's command sends fresh ones."""
    return (found if view.candidate.saved else with_rerun(found, view) for found in _findings(view))


def _findings(view: View[NoOptions]) -> Iterator[Finding]:
    arm = view.candidate
    of_long = hits.evidence(arm, reuse.LONG)
    of_any = of_long or hits.evidence(arm, reuse.ONE_TOKEN)

    def needing_hits(finding: Finding, repeats: list[Reply], shown: str | None) -> Finding:
        if finding.status is not Status.PASS or (shown and repeats and not hits.none_hit(arm, repeats)):
            return finding
        why = _NOT_THESE if of_any else _NO_HITS
        return replace(finding, status=Status.SKIPPED, summary=why if repeats else _NOT_REPEATED)

    def worded(check: Check) -> Check:
        """A cache that may be off is not blamed."""
        return check if of_any else dataclasses.replace(check, cause=_WITHOUT_HITS, speculation_cause="")

    counted = tally(view, HITS, hits.phantom_hits)
    if counted.status is Status.PASS:
        counted = replace(counted, summary=of_long or "")
    yield needing_hits(counted, reuse.warm_replies(arm, reuse.LONG), of_long)
    if on_a_canary(view):
        yield from left_to_state(view, "state.cache_hit", REUSE, FIRST_TOKEN, MARKERS)
    else:
        for check, group, shown in ((REUSE, reuse.LONG, of_long), (FIRST_TOKEN, reuse.ONE_TOKEN, of_any)):
            finding = tally(view, worded(check), partial(reuse.observe, group=group))
            finding = replace(finding, figures=finding.figures | reuse.figures(arm, group))
            yield needing_hits(finding, reuse.warm_replies(arm, group), shown)
        kept_apart = tally(view, worded(MARKERS), markers.observe, markers.claim(arm))
        yield needing_hits(kept_apart, markers.later_rounds(arm), of_any)
    yield tally(view, SALT, hits.salt)
