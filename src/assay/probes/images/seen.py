"""Whether each picture reaches the model at all. It needs no skill: another picture must change the reply."""

from collections.abc import Iterator
from typing import NamedTuple

from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Undecided, Wrong, observation_of
from assay.oracles.influence import CLEAR_GAP, are_identical, gap, has_logprobs
from assay.probes.framework import ArmView
from assay.probes.framework.ranking import logprobs_to_ask
from assay.probes.images import answers, order
from assay.probes.images.asking import Asker
from assay.records import Content, Reply, Turn
from assay.traffic.pictures import colours_named

SEEN = Check(
    "images.seen",
    "every picture of a request reaches the model",
    "The server, a gateway or the chat template leaves pictures out, or the encoder's output is lost or is "
    "taken from another picture. Check that the vision weights are loaded, and the limit on images a prompt.",
)


class _Change(NamedTuple):
    """Each is the colours of one request's pictures."""

    what: str
    before: tuple[str, ...]
    after: tuple[str, ...]


_ALONE = _Change("a lone picture", ("red",), ("blue",))
_FIRST = _Change("the first of two pictures", ("red", "green"), ("blue", "green"))
_SECOND = _Change("the second of two pictures", ("red", "green"), ("red", "blue"))
_EXCHANGED = _Change("the order", ("red", "green"), ("green", "red"))
_QUESTION = "Which colours do you see? Name them, and write nothing else."


def _key(colours: tuple[str, ...], shown: int | None = None) -> str:
    return f"seen/{'-'.join(colours)}" + ("" if shown is None else f"/only{shown}")


def _tells_colours(arm: ArmView) -> bool:
    return len(answers.known_colours(arm)) > 1


async def send(asker: Asker) -> None:
    arm = asker.arm
    logprobs = await logprobs_to_ask(arm)

    async def send_one(colours: tuple[str, ...], shown: int | None = None) -> Reply:
        """With `shown`, only so many pictures are left in the same text, to count its tokens."""
        key, ask = _key(colours, shown), asker.ask("seen", colours, _QUESTION).but(logprobs=logprobs)
        if shown is not None:
            ask = ask.but(turns=(_with_only(ask.turns[0], ask.images[:shown]),), max_tokens=1)
        return await arm.ask(key, arm.alone(ask, str(asker.session.fresh(key))))

    if not _tells_colours(arm.view):
        for colours in (_ALONE.before, _ALONE.after):
            await send_one(colours)
        await send_one(_ALONE.before, shown=0)
    pair = await send_one(_FIRST.before)
    if not pair.ok:
        return
    for change in (_FIRST, _SECOND):
        await send_one(change.after)
    if has_logprobs(pair) and isinstance(order.outcome(arm.view), Skipped):
        await send_one(_EXCHANGED.after)
    if any(isinstance(_outcome(arm.view, change), Skipped) for change in (_FIRST, _SECOND)):
        for shown in (0, 1):
            await send_one(_FIRST.before, shown)


def _with_only(turn: Turn, images: list[str]) -> Turn:
    pieces = turn.content if isinstance(turn.content, tuple) else (Content(turn.text),)
    return Turn(turn.role, tuple(piece for piece in pieces if piece.image_url in (None, *images)))


def _prompt_tokens(arm: ArmView, colours: tuple[str, ...], shown: int | None = None) -> int | None:
    reply = arm.reply(_key(colours, shown))
    return reply.usage.prompt_tokens if reply and reply.ok else None


def _adds_no_tokens(arm: ArmView, change: _Change) -> bool:
    """A server may leave all pictures out of its count, so one of two is lost only if the other counts."""
    without, whole = _prompt_tokens(arm, change.before, 0), _prompt_tokens(arm, change.before)
    if not (without and whole):
        return False
    if change is _ALONE:
        return whole == without
    return without < whole == _prompt_tokens(arm, change.before, 1)


def _outcome(arm: ArmView, change: _Change) -> Outcome:
    before, after = arm.reply(_key(change.before)), arm.reply(_key(change.after))
    if failure := next((reply.failure for reply in (before, after) if reply and reply.failure), None):
        return Skipped(failure)
    if before is None or after is None:
        return Skipped("not sent")
    if are_identical(before, after):
        return Wrong(f"when {change.what} changes, the reply and all its logprobs stay exactly the same")
    newly_named = colours_named(after.answer) - colours_named(before.answer)
    if newly_named & (set(change.after) - set(change.before)) or (gap(before, after) or 0) > CLEAR_GAP:
        return RIGHT
    if before.answer == after.answer and _adds_no_tokens(arm, change):
        added = "the picture" if change is _ALONE else "a second picture"
        return Wrong(
            f"when {change.what} changes, the reply stays the same, and {added} adds no prompt token"
        )
    return Skipped(f"beyond the model: {change.what} makes no clear difference to its reply")


def _observation(arm: ArmView, change: _Change) -> Observation:
    replies = (arm.reply(_key(colours)) for colours in (change.before, change.after))
    return observation_of(change.what, tuple(reply.id for reply in replies if reply), _outcome(arm, change))


def observe(arm: ArmView) -> Iterator[Observation]:
    first = answers.first_replies(arm)
    if not any(reply.ok for reply in first):
        why, sent = answers.why_too_few_colours(arm), [one.id for one in first if not one.request.unsendable]
        yield observation_of(_ALONE.what, tuple(sent), Undecided(why) if sent else why)
        return
    shown_alone = Observation(_ALONE.what, tuple(reply.id for reply in first))
    yield shown_alone if _tells_colours(arm) else _observation(arm, _ALONE)
    yield from (_observation(arm, change) for change in (_FIRST, _SECOND))


def observe_order(arm: ArmView) -> Iterator[Observation]:
    """A server that sorts two pictures gives one reply for either order. So does one that loses both."""
    yield order.observation(arm)
    exchanged = _observation(arm, _EXCHANGED)
    if exchanged.problem and not any(seen.problem for seen in observe(arm)):
        yield exchanged
