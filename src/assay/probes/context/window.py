"""The edge of the context window: what fits is served whole, and what does not is refused."""

from collections.abc import Iterator

from assay.probes.context.ladder import Ladder, cases
from assay.probes.framework import ArmView, Observation
from assay.probes.framework.documents import notebook
from assay.records import Reply

EDGE = "edge/"
_LONGEST_REFUSAL_TESTED = 140_000
_ROOM_TOKENS = 64
_KEPT_SHARE = 0.9  # of the expected tokens; the estimate is good to about 1%
_TASK = "Describe the notebook at length."


async def send_edges(ladder: Ladder, reach: int) -> None:
    """A prompt that fills the window costs a whole prefill, so it is sent only within `reach`."""
    arm, scale, session = ladder.arm, ladder.scale, ladder.session
    window = arm.server.context_tokens
    if not window or not scale.measured:
        return

    async def send(name: str, tokens: float, budget: int, padding: int = 0) -> Reply:
        sentences = scale.sentences(tokens)
        text = notebook(session.fresh(arm.name, "edge"), sentences, padding=padding) + _TASK
        tags = {"tokens": scale.tokens(sentences), "may_repeat": True}
        request = ladder.mode.chat(arm, text, budget, max_tokens=budget, temperature=0, tags=tags)
        return await arm.send(EDGE + name, request)

    if window <= 1.25 * reach:
        near = 0.98 * window - _ROOM_TOKENS
        if spent := (await send("near", near, 1)).usage.prompt_tokens:
            # Eight tokens are left: first ask for seven, and then for more than there is room for.
            await send("fits", near, 7, max(0, window - spent - 8))
            await send("overruns", near, _ROOM_TOKENS, max(0, window - spent - 8))
    if window <= max(reach, _LONGEST_REFUSAL_TESTED):
        await send("over", 1.25 * window + 200, 1)


def observe(arm: ArmView) -> Iterator[Observation]:
    window = arm.server.context_tokens
    for reply in (*cases(arm), *arm.replies(EDGE)):
        expected, counted = reply.tags["tokens"], reply.usage.prompt_tokens
        cited = (reply.id,)
        if reply.ok and reply.key == f"{EDGE}over" and window and counted and counted > window:
            problem = f"a prompt of {counted:,} tokens was served, in a stated window of {window:,}"
            yield Observation(reply.key, cited, problem)
        elif reply.ok and expected and counted:
            problem = f"a prompt of about {expected:,} tokens was silently cut to {counted:,}"
            yield Observation(reply.key, cited, problem if counted < _KEPT_SHARE * expected else None)
        elif reply.key in (f"{EDGE}over", f"{EDGE}overruns"):
            broke = not reply.ok and not reply.refused
            problem = f"a request too long for the window got no clean refusal: {reply.failure}"
            yield Observation(reply.key, cited, problem if broke else None)
        elif (
            reply.http_status in (400, 413, 422)
            and window
            and expected
            and (reply.request.token_limit or 0) + expected < window
        ):
            problem = f"about {expected:,} tokens were refused, in a window of {window:,}: {reply.failure}"
            yield Observation(reply.key, cited, problem)
