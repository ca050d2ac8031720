"""`logit_bias` at its extremes: one token is forced, and one that the model wants is banned, everywhere."""

from assay.probes.framework import ArmView, Check
from assay.probes.framework.parting import said
from assay.probes.sampling.experiment import CERTAIN, Bench, Experiment, Reading, fetch, unusable
from assay.records import Reply, excerpt

WORDS = ("water", "house", "light", "world", "night", "river", "paper", "story")
_TOKENS = 16
_ORDINARY_TOKEN = 1100  # past the special tokens and bytes of common vocabularies
BIAS = Check(
    "sampling.logit_bias",
    "logit_bias forces and bans a token at every position",
    "The bias is accepted and never applied.",
    speculation_cause="Or it is skipped for speculated tokens: retry with speculation off.",
)


def word_for(attempt: int) -> str:
    return WORDS[attempt % len(WORDS)]


def chant(word: str) -> str:
    """Repetition that any model takes up, and that any drafter predicts."""
    return f"{' '.join([word] * 12)}\n\nGo on like that: write the word {word} 60 times, separated by spaces."


async def _token_of(bench: Bench, word: str) -> int | None:
    ids = await bench.arm.tokenize(f"tokenize/{word}", f"{word} {word} {word}")
    return ids[-1] if ids and len(ids) >= 3 and ids[-1] == ids[-2] else None


async def _send_forced(bench: Bench, attempt: int) -> None:
    token = await _token_of(bench, word_for(attempt))
    bias = {str(token or _ORDINARY_TOKEN + attempt): 100}
    # A model left alone would never begin by repeating itself here.
    await bench.send(
        f"force/{attempt}", "What is a harbour?", _TOKENS, logit_bias=bias, tags={"token": token}
    )


def _one_piece(text: str) -> bool:
    squeezed = "".join(text.split())
    return not squeezed or 0 < (squeezed * 2).find(squeezed, 1) <= len(squeezed) // (_TOKENS // 2)


def _read_forced(arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"force/{attempt}")):
        return None
    reply = replies[0]
    if not reply.ok or (_one_piece(said(reply)) and said(reply)):
        return unusable(replies) or Reading(replies)
    if not said(reply).strip("\ufffd"):
        return Reading(replies, unclear="the forced token has no text of its own")
    problem = (
        f"logit_bias +100 on one token should give that token alone, and gave {excerpt(said(reply), 50)}"
    )
    return Reading(replies, problem)


async def _send_banned(bench: Bench, attempt: int) -> None:
    word = word_for(attempt)
    if (token := await _token_of(bench, word)) is None:
        return
    tags = {"token": token, "word": word}
    await bench.send(f"unbanned/{attempt}", chant(word), _TOKENS)
    reply = await bench.send(f"ban/{attempt}", chant(word), _TOKENS, logit_bias={str(token): -100}, tags=tags)
    if reply.token_ids is None and f" {word}" in said(reply):
        # Other tokens can spell the same word, and only logprobs show which were used.
        await bench.scored(
            f"ban/{attempt}/scored", chant(word), _TOKENS, 1, logit_bias={str(token): -100}, tags=tags
        )


def _uses_banned(reply: Reply) -> int:
    if reply.token_ids is not None:
        return reply.token_ids.count(reply.tags["token"])
    return sum(entry.token == f" {reply.tags['word']}" for entry in reply.logprobs or ())


def _read_banned(arm: ArmView, attempt: int) -> Reading | None:
    if not (replies := fetch(arm, f"ban/{attempt}", f"unbanned/{attempt}")):
        return None
    if failed := unusable(replies):
        return failed
    banned = arm.reply(f"ban/{attempt}/scored") or replies[0]
    word = f" {banned.tags['word']}"
    if times := _uses_banned(banned):
        return Reading((banned,), f"{word!r} was banned with logit_bias -100 and came {times} times", CERTAIN)
    if word not in said(replies[1]):
        return Reading(replies, unclear="the model does not want the banned word")
    if word in said(banned) and banned.token_ids is None and not banned.logprobs:
        return Reading(replies, skipped="the server shows neither token ids nor logprobs")
    return Reading(replies)


EXPERIMENTS = (
    Experiment("forcing a token", BIAS, _send_forced, _read_forced, "logit_bias forces a token"),
    Experiment("banning a token", BIAS, _send_banned, _read_banned, "logit_bias bans a token"),
)
