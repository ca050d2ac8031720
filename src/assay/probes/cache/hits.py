"""Evidence that the cache was really used, and that `cache_salt` keeps callers apart."""

from collections.abc import Iterable, Iterator
from typing import Any

from assay.client.dialects.base import dig
from assay.client.metrics import samples, total
from assay.probes.cache.reuse import LONG
from assay.probes.framework import Arm, ArmView, Observation, Session
from assay.probes.framework.documents import notebook
from assay.records import Kind, Reply

_HIT_COUNTERS = ("prefix_cache_hits_total", "cached_tokens_total", "prompt_tokens_cached_total")
_SALTS = ("first", "first", "second")
SALT_IGNORED = (
    "The server does not keep its cache apart by cache_salt, so timing shows one caller what another has "
    "sent. Give each tenant its own server, or turn the prefix cache off."
)


def cached_tokens(reply: Reply) -> int | None:
    counted = reply.usage.cached_tokens
    counted = dig(reply.body, "timings", "cache_n") if counted is None else counted
    return counted if isinstance(counted, int) else None


def _mostly_cached(reply: Reply) -> bool:
    return 2 * (cached_tokens(reply) or 0) > (reply.usage.prompt_tokens or float("inf"))


async def read_counters(arm: Arm, when: str) -> None:
    if arm.dialect.owners:
        await arm.get(f"counters/{when}", "/metrics")


def _counted_hits(arm: ArmView, start: str, end: str) -> float | None:
    pages = [reply.body if (reply := arm.reply(f"counters/{when}")) else None for when in (start, end)]
    for name in _HIT_COUNTERS:
        before, after = (total(samples(page, name), name) for page in pages)
        if before is not None and after is not None:
            return after - before
    return None


def _cold_replies(arm: ArmView) -> list[Reply]:
    return [reply for reply in arm.replies(LONG) if reply.ok and reply.key.endswith("/cold")]


def warm_replies(arm: ArmView, group: str) -> list[Reply]:
    return [reply for reply in arm.replies(group) if reply.ok and "/warm" in reply.key]


def evidence(arm: ArmView) -> str | None:
    """What shows that the long prompts hit the cache: usage, else counters, else time to first token."""
    cold, warm = _cold_replies(arm), warm_replies(arm, LONG)
    if hits := sum(map(_mostly_cached, warm)):
        return f"{hits} of {len(warm)} repeated prompts hit the cache, by their usage"
    if not cold or not warm or any(cached_tokens(reply) for reply in warm):
        return None
    counted = _counted_hits(arm, "start", "end")
    if counted is not None:
        enough = counted > (cold[0].usage.prompt_tokens or float("inf"))
        return f"{counted:,.0f} tokens hit the cache, by the server's counters" if enough else None
    slow, fast = ([reply.timing.first_token_s for reply in group if reply.timing] for group in (cold, warm))
    if len(slow) > 1 and fast and 3 * max(fast) < min(slow) and min(slow) > 0.02:
        return f"repeats start within {max(fast) * 1e3:.0f} ms, and new ones after {min(slow) * 1e3:.0f}"
    return None


def none_hit(arm: ArmView, repeats: Iterable[Reply]) -> bool:
    """Known only where usage has been seen to count hits."""
    hit = [_mostly_cached(reply) for reply in repeats if reply.ok]
    return bool(hit) and not any(hit) and any(map(_mostly_cached, arm.replies(LONG)))


def phantom_hits(arm: ArmView) -> Iterator[Observation]:
    """One is let pass: a request that was cut short by an interruption is sent again on resuming."""
    cold = _cold_replies(arm)
    phantoms = [reply for reply in cold if _mostly_cached(reply) and (cached_tokens(reply) or 0) > 600]
    for reply in cold:
        problem = f"{cached_tokens(reply)} tokens of a prompt never sent before came from the cache"
        yield Observation(
            reply.key, (reply.id,), problem if len(phantoms) > 1 and reply in phantoms else None
        )


async def send_salted(session: Session[Any], arm: Arm) -> None:
    sentences = 120 if (arm.server.context_tokens or 4096) > 2000 else 45
    text = notebook(session.fresh(arm.name, "salt"), sentences) + "Describe the notebook."
    for number, salt in enumerate(_SALTS):
        await read_counters(arm, f"salt{number}")
        request = arm.chat(text, kind=Kind.TRIAL, max_tokens=1, cache_salt=f"assay-{salt}-caller")
        await arm.send(f"salt/{number}", request)
    await read_counters(arm, f"salt{len(_SALTS)}")


def salt(arm: ArmView) -> Iterator[Observation]:
    replies = list(arm.replies("salt/"))
    if len(replies) < len(_SALTS):
        return
    seen = Observation("salt", (replies[0].id, replies[2].id))
    if failure := next((reply.failure for reply in replies if not reply.ok), None):
        yield seen._replace(skipped=f"cache_salt is refused: {failure}")
        return
    same, other = (
        cached_tokens(replies[i]) or _counted_hits(arm, f"salt{i}", f"salt{i + 1}") or 0 for i in (1, 2)
    )
    half = (replies[0].usage.prompt_tokens or 0) / 2
    if not half or same < half:
        yield seen._replace(skipped="no hit was reported even under the same salt")
    elif other >= half:
        problem = f"cache_salt is ignored: {other:,.0f} tokens hit under another salt"
        yield seen._replace(problem=problem, cause=SALT_IGNORED)
    else:
        yield seen
