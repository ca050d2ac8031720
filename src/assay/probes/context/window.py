"""The edge of the context window: what fits is served whole, and what does not is refused."""

from collections.abc import Iterator

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed
from assay.probes.context.ladder import Ladder, cases
from assay.probes.context.overflow import counted_prompts, cutting_length, expected_tokens, was_cut
from assay.probes.framework import ArmView, Observation
from assay.records import Ask, Reply
from assay.traffic.documents import notebook

EDGE = "edge/"
_OVER, _OVERRUNS = f"{EDGE}over", f"{EDGE}overruns"
_LONGEST_REFUSAL_TESTED = 140_000
_ROOM_TOKENS = 64
_COUNT_ERROR = 0.05  # Assay estimates, a gateway may have another tokenizer, and servers reserve tokens.
_WELL_PAST = 1.25  # times a length: beyond any error of counting
_NEAR_SHARE = 0.98  # of the window
_INSIDE_SHARE = 0.92  # of the window: a refusal here is beyond any error of counting
_TOO_LONG_STATUSES = (400, 413, 422)
_TASK = "Describe the notebook at length."
_CUTS = (
    "The server cuts a long prompt instead of refusing it. Raise its context length, or turn off its "
    "truncation where it has such a setting."
)


def _correction(arm: ArmView) -> float:
    """The server's count over the estimate, on the longest rung. A lower one may be a cut, so is ignored."""
    rungs = [reply for reply in counted_prompts(arm) if not reply.key.startswith(EDGE)]
    if not rungs:
        return 1.0
    longest = max(rungs, key=expected_tokens)
    return max(1.0, (longest.usage.prompt_tokens or 0) / expected_tokens(longest))


async def send_edges(ladder: Ladder, reach: int) -> None:
    """A prompt that fills the window costs a whole prefill, so it is sent only within `reach`."""
    arm, scale, session = ladder.arm, ladder.scale, ladder.session
    window = arm.server.context_tokens
    if not window or not scale.measured:
        return
    correction = _correction(arm.view)

    async def send(name: str, tokens: float, budget: int, padding: int = 0) -> Reply:
        sentences = scale.sentences(tokens / correction)
        serial = session.fresh(arm.name, "edge")
        text = notebook(serial, sentences, padding=padding, canary=arm.server.canary) + _TASK
        tags = {"tokens": scale.tokens(sentences), "may_repeat": True}
        ask = ladder.mode.fit(arm, Ask.chat(text, max_tokens=budget, temperature=0), budget)
        return await arm.ask(EDGE + name, ask, tags=tags)

    if window <= _WELL_PAST * reach:
        near = _NEAR_SHARE * window - _ROOM_TOKENS
        reply = await send("near", near, 1)
        if reply.refused:
            await send("inside", _INSIDE_SHARE * window - _ROOM_TOKENS, 1)
        elif reply.usage.prompt_tokens:
            # Eight tokens are left: first ask for seven, and then for more than there is room for.
            padding = max(0, window - reply.usage.prompt_tokens - 8)
            await send("fits", near, 7, padding)
            await send("overruns", near, _ROOM_TOKENS, padding)
    if window <= max(reach, _LONGEST_REFUSAL_TESTED):
        await send("over", _WELL_PAST * window + 200, 1)


def observe(arm: ArmView) -> Iterator[Observation]:
    window, correction, cut_at = arm.server.context_tokens, _correction(arm), cutting_length(arm)
    for reply in (*cases(arm), *arm.replies(EDGE)):
        if reply.ok and expected_tokens(reply) and reply.usage.prompt_tokens:
            yield observed(reply, _served(reply, window, cut_at))
        elif not reply.ok and reply.key in (_OVER, _OVERRUNS):
            problem = f"a request too long for the window got no clean refusal: {reply.failure}"
            yield observed(reply, RIGHT if reply.refused else Wrong(problem, "broke"))
        elif reply.http_status in _TOO_LONG_STATUSES and window and expected_tokens(reply):
            yield observed(reply, _refused(reply, window, round(correction * expected_tokens(reply))))


def _served(reply: Reply, window: int | None, cut_at: int | None) -> Outcome:
    expected, counted = expected_tokens(reply), reply.usage.prompt_tokens or 0
    if reply.key == _OVER and window and counted > window:
        return Wrong(f"a prompt of {counted:,} tokens was served, in a stated window of {window:,}", "served")
    if was_cut(reply, cut_at):
        symptom = "cut beyond the window" if reply.key == _OVER else "cut"
        return Wrong(f"a prompt of about {expected:,} tokens was silently cut to {counted:,}", symptom, _CUTS)
    return RIGHT


def _refused(reply: Reply, window: int, tokens: int) -> Outcome:
    what = f"about {tokens:,} tokens were refused, in a window of {window:,}"
    if (1 + _COUNT_ERROR) * tokens + (reply.ask.token_limit or 0) < window:
        return Wrong(f"{what}: {reply.failure}", "refused")
    return Skipped(f"{what}, which with the reply is too near its edge to judge")


def read_whole(arm: ArmView) -> str:
    longest = max((reply.usage.prompt_tokens or 0 for reply in counted_prompts(arm)), default=0)
    return f"prompts of up to {longest:,} tokens are read whole"


def untested(arm: ArmView) -> str | None:
    """Why no over-long prompt was seen to be refused, if none was."""
    over, window = arm.reply(_OVER), arm.server.context_tokens
    if over is not None:
        return None if over.refused else "the server took an over-long prompt and did not count it"
    if not window:
        return "the server states no window, so no over-long prompt was sent"
    if not counted_prompts(arm):
        return "the server's token counts gave no way to size a prompt, so no over-long one was sent"
    return f"no prompt beyond the window of {window:,} tokens was sent, as that costs too much"
