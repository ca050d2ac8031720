"""Sends the ladder of lengths and the prompts at the window's edge, and words what they showed."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from assay.probes.context import ladder, window
from assay.probes.framework import Arm, Blame, Check, Session, View, tally
from assay.probes.framework.canary import left_to_state, on_a_canary
from assay.probes.framework.thinking import quiet_mode
from assay.records import Finding, Status
from assay.settings import Settings, flag

_USUAL_REACH, _THOROUGH_REACH, _BLIND_REACH = 9000, 141_000, 4400
_FILLED_SHARE = 0.95  # of a window; the estimate of a prompt's tokens may be a few per cent out
RETRIEVAL = Check(
    "context.retrieval",
    "a planted code is found at every length",
    "Attention goes wrong at some prompt lengths: a real window smaller than the prompt and its reply, a "
    "kernel or chunk boundary, or a sliding window or RoPE setting. Check the context length, and retry "
    "with another attention backend.",
    excusable=True,
)
AGAINST_BASELINE = Check(
    "context.baseline",
    "long prompts are read as well as the baseline reads them",
    "The candidate loses precision with length. Suspect its KV cache type, RoPE scaling or attention kernel.",
    Blame.SAMPLED,
    share=1.0,
)
WINDOW = Check(
    "context.window",
    "a prompt within the window is read whole, and a longer one is refused",
    "The server truncates prompts, or its real window is not the one it states. Check its context length, "
    "how it is divided among slots, and any auto-truncate or context-shift setting.",
)


class Options(Struct, frozen=True):
    context_tokens: Annotated[
        Annotated[int, Meta(ge=512, le=2_000_000)] | None,
        flag("Longest prompt to retrieve from. Default: 9,000, or 141,000 with --thorough.", "N"),
    ] = None


def _reach(view: View[Options]) -> int:
    """Equal on both arms, so that their cases pair."""
    windows = [arm.server.context_tokens for arm in view.arms if arm.server.context_tokens]
    usual = _THOROUGH_REACH if view.settings.thorough else _USUAL_REACH if windows else _BLIND_REACH
    return min([view.options.context_tokens or usual, *(int(_FILLED_SHARE * size) - 100 for size in windows)])


async def collect(session: Session[Options]) -> None:
    reach = _reach(session.view)

    async def run(arm: Arm) -> None:
        lengths = ladder.Ladder(session, arm, await quiet_mode(arm))
        await (lengths.measure(reach) if on_a_canary(session.view) else lengths.send(reach))
        await window.send_edges(lengths, reach)

    await session.each_arm(run)


def typical_tokens(settings: Settings, options: Options) -> tuple[int, int]:
    """The lengths double, so all of them add up to twice the longest."""
    reach = options.context_tokens or (_THOROUGH_REACH if settings.thorough else _USUAL_REACH)
    return reach * (24 if settings.thorough else 6), 200


def judge(view: View[Options]) -> Iterator[Finding]:
    if on_a_canary(view):
        yield from left_to_state(view, "state.reference, which needs a reference", RETRIEVAL)
    else:
        yield _with_reach(view, tally(view, RETRIEVAL, ladder.retrieval, claim=f"{RETRIEVAL.expected} tried"))
        if view.baseline:
            yield tally(view, AGAINST_BASELINE, ladder.every_miss)
    yield _window(view)


def _window(view: View[Options]) -> Finding:
    """Only a refusal of an over-long prompt earns a pass: shorter prompts cannot show truncation."""
    whole, untested = window.read_whole(view.candidate), window.untested(view.candidate)
    finding = tally(view, WINDOW, window.observe, claim=f"{whole}, and one beyond the window is refused")
    if untested is None or finding.status not in (Status.PASS, Status.SKIPPED):
        return finding
    summary = f"{untested}; {whole}" if finding.status is Status.PASS else untested
    figures = finding.figures | {"smallest_rate_seen": None, "not_measured": untested}
    return replace(finding, status=Status.SKIPPED, summary=summary, figures=figures)


def _with_reach(view: View[Options], finding: Finding) -> Finding:
    """A model that fades before the last length earns no pass: a gradual fault would look the same."""
    longest, fades_at = ladder.reading(view.candidate, cut=bool(view.cut))
    finding = replace(finding, figures=finding.figures | {"read_up_to_tokens": longest, "fades_at": fades_at})
    if finding.status not in (Status.PASS, Status.SKIPPED):
        return finding
    if fades_at is None:
        reached = f", up to {longest:,} tokens" if longest else ""
        return replace(finding, summary=finding.summary + reached)
    reads = f"reads {longest:,} tokens but fades by" if longest else "misses the code even at"
    cliff = "no cliff found in time" if view.cut else "no cliff; only `assay compare` can tell more"
    summary = f"beyond the model: it {reads} {fades_at:,} tokens, with {cliff}"
    return replace(finding, status=Status.SKIPPED, summary=summary)
