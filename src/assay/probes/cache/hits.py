"""Evidence that the cache was really used, and that `cache_salt` keeps callers apart."""

from collections.abc import Iterator
from typing import Any

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed
from assay.probes.cache.reuse import LONG, counter_keys, warm_replies
from assay.probes.framework import Arm, ArmView, Observation, Session
from assay.probes.framework.cache_hits import counted_hits, tokens_from_cache
from assay.records import Ask, Reply
from assay.traffic.documents import notebook

_SALTS = ("first", "first", "second")
_LONGEST_TEMPLATE_TOKENS = 600  # which even a new prompt may find in the cache
_SOONER, _SHORTEST_PREFILL_S = 3, 0.02  # A first token shows a hit only by more than any jitter.
SALT_IGNORED = (
    "The server does not keep its cache apart by cache_salt, so timing shows one caller what another has "
    "sent. Give each tenant its own server, or turn the prefix cache off."
)


def _mostly_cached(reply: Reply) -> bool:
    return 2 * (reply.usage.cached_tokens or 0) > (reply.usage.prompt_tokens or float("inf"))


def _cold_replies(arm: ArmView, group: str) -> list[Reply]:
    return [reply for reply in arm.replies(group) if reply.ok and reply.key.endswith("/cold")]


def evidence(arm: ArmView, group: str) -> str | None:
    """What shows that repeated prompts hit the cache: usage, else counters, else time to first token."""
    cold, warm = _cold_replies(arm, group), warm_replies(arm, group)
    if hits := sum(map(_mostly_cached, warm)):
        return f"{hits} of {len(warm)} repeated prompts hit the cache, by their usage"
    if not cold or any(reply.usage.cached_tokens for reply in warm):
        return None
    counted = counted_hits(arm, *counter_keys(group))
    if counted is not None:
        enough = counted > (cold[0].usage.prompt_tokens or float("inf"))
        return f"{counted:,.0f} tokens hit the cache, by the server's counters" if enough else None
    slow, fast = ([reply.timing.first_token_s for reply in some if reply.timing] for some in (cold, warm))
    if len(slow) > 1 and fast and min(slow) > max(_SOONER * max(fast), _SHORTEST_PREFILL_S):
        return f"repeats start within {max(fast) * 1e3:.0f} ms, and new ones after {min(slow) * 1e3:.0f}"
    return None


def none_hit(arm: ArmView, repeats: list[Reply]) -> bool:
    """Known only where usage has been seen to count hits."""
    return not any(map(_mostly_cached, repeats)) and any(map(_mostly_cached, arm.replies()))


def phantom_hits(arm: ArmView) -> Iterator[Observation]:
    """One is let pass: a request that was cut short by an interruption is sent again on resuming."""
    cold = _cold_replies(arm, LONG)
    phantoms = [
        one
        for one in cold
        if _mostly_cached(one) and (one.usage.cached_tokens or 0) > _LONGEST_TEMPLATE_TOKENS
    ]
    for reply in cold:
        problem = f"{reply.usage.cached_tokens} tokens of a prompt never sent before came from the cache"
        yield observed(reply, Wrong(problem) if len(phantoms) > 1 and reply in phantoms else RIGHT)


async def send_salted(session: Session[Any], arm: Arm) -> None:
    sentences = 120 if (arm.server.context_tokens or 4096) > 2000 else 45
    text = notebook(session.fresh(arm.name, "salt"), sentences, canary=arm.server.canary)
    text += "Describe the notebook."
    async with session.uninterrupted():
        for number, salt in enumerate(_SALTS):
            await arm.read_counters(f"counters/salt{number}")
            await arm.ask(f"salt/{number}", Ask.chat(text, max_tokens=1, cache_salt=f"assay-{salt}-caller"))
        await arm.read_counters(f"counters/salt{len(_SALTS)}")


def salt(arm: ArmView) -> Iterator[Observation]:
    replies = list(arm.replies("salt/"))
    if len(replies) == len(_SALTS):
        yield observed(replies[0], _kept_apart(arm, replies), replies[2])._replace(key="salt")


def _kept_apart(arm: ArmView, replies: list[Reply]) -> Outcome:
    if failure := next((reply.failure for reply in replies if not reply.ok), None):
        return Skipped(f"cache_salt is refused: {failure}")
    same = tokens_from_cache(arm, replies[1], "counters/salt1", "counters/salt2")
    other = tokens_from_cache(arm, replies[2], "counters/salt2", "counters/salt3")
    half = (replies[0].usage.prompt_tokens or 0) / 2
    if not half or (same or 0) < half:
        return Skipped("no hit was reported even under the same salt")
    if other is None and not replies[1].usage.cached_tokens:
        return Skipped("the counters were not read again")
    if other and other >= half:
        return Wrong(f"cache_salt is ignored: {other:,.0f} tokens hit under another salt", cause=SALT_IGNORED)
    return RIGHT
