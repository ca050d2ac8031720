"""`logit_bias` at its extremes: one token is forced, and one that the model wants is banned, everywhere."""

from assay.oracles.rules.sampling import BAN, BIAS
from assay.probes.framework import ArmView
from assay.probes.sampling.experiment import Experiment, Reading, Sender
from assay.records import Reply, excerpt

_WORDS = ("water", "house", "light", "world", "night", "river", "paper", "story", "table", "music", "road")
_TOKENS = 16
_ORDINARY_TOKEN = 1100  # past the special tokens and bytes of common vocabularies


def _word(attempt: int) -> str:
    return _WORDS[attempt % len(_WORDS)]


def repetition_task(attempt: int) -> str:
    """Repetition that any model takes up, and that any drafter predicts."""
    word = _word(attempt)
    return f"{' '.join([word] * 12)}\n\nGo on like that: write the word {word} 60 times, separated by spaces."


async def _token_of(sender: Sender, word: str) -> int | None:
    ids = await sender.arm.tokenize(f"tokenize/{word}", f"{word} {word} {word}")
    return ids[-1] if ids and len(ids) >= 3 and ids[-1] == ids[-2] else None


async def _send_forced(sender: Sender, attempt: int) -> None:
    token = await _token_of(sender, _word(attempt))
    bias = {token or _ORDINARY_TOKEN + attempt: -BAN}
    # A model left alone would never begin by repeating itself here.
    await sender.send(f"force/{attempt}", "What is a harbour?", _TOKENS, {"token": token}, logit_bias=bias)


def _read_forced(arm: ArmView, reply: Reply) -> Reading:
    if not reply.text.strip("\ufffd"):
        return Reading((reply,), unclear="the forced token has no text of its own")
    squeezed = "".join(reply.text.split())
    period = (squeezed * 2).find(squeezed, 1)
    if period <= len(squeezed) // (_TOKENS // 2):
        return Reading((reply,))
    gave = excerpt(reply.text, 50)
    return Reading((reply,), f"logit_bias +100 on one token should give that token alone, and gave {gave}")


async def _send_banned(sender: Sender, attempt: int) -> None:
    word, task = _word(attempt), repetition_task(attempt)
    if (token := await _token_of(sender, word)) is None:
        return
    tags, bias = {"token": token, "word": word}, {token: BAN}
    await sender.send(f"unbanned/{attempt}", task, _TOKENS)
    reply = await sender.send(f"ban/{attempt}", task, _TOKENS, tags, logit_bias=bias)
    if reply.token_ids is None and f" {word}" in reply.text:
        # Other tokens can spell the same word, and only logprobs show which were used.
        await sender.scored(f"{reply.key}/scored", task, _TOKENS, 1, tags=tags, logit_bias=bias)


def _read_banned(arm: ArmView, first: Reply, unbanned: Reply) -> Reading:
    banned, replies = arm.reply(f"{first.key}/scored") or first, (first, unbanned)
    word = f" {banned.tags['word']}"
    if banned.token_ids is None:
        times = sum(entry.token == word for entry in banned.logprobs or ())
    else:
        times = banned.token_ids.count(banned.tags["token"])
    if times:
        return Reading((banned,), f"{word!r} was banned with logit_bias -100 and came {times} times", 0)
    if word not in unbanned.text:
        return Reading(replies, unclear="the model does not want the banned word")
    if word in banned.text and banned.token_ids is None and not banned.logprobs:
        return Reading(replies, skipped="the server shows neither token ids nor logprobs")
    return Reading(replies)


_BAN_KEYS = ("ban/{}", "unbanned/{}")
EXPERIMENTS = (
    Experiment("banning a token", BIAS, _send_banned, _BAN_KEYS, _read_banned, "logit_bias bans a token"),
    Experiment(
        "forcing a token", BIAS, _send_forced, ("force/{}",), _read_forced, "logit_bias forces a token"
    ),
)
