"""Sends rounds of cold requests to the arms in alternation, and notes how busy the client was."""

import asyncio
import time
from collections.abc import Sequence
from itertools import count, product

from msgspec import Struct
from msgspec.structs import replace

from assay.probes.framework import Arm, Session
from assay.probes.framework.pilot import PILOT
from assay.probes.speed.options import Options
from assay.promptfiles.asks import prompt_ask
from assay.promptfiles.fields import SHAPES_THE_REPLY
from assay.promptfiles.notes import SET_BY_SPEED
from assay.records import Ask, Content, Request, Turn
from assay.stats.intervals import percentile
from assay.traffic.corpus import passage
from assay.traffic.player import each

_TASKS = {
    "prose": "{text}\n\nExplain the text above to a newcomer, at length and in your own words.",
    "code": "```python\n{text}\n```\n\nCopy the code above in full, changing nothing but typing mistakes.",
}
_FIRST_GUESS = {"prose": 3.5, "code": 2.5}  # characters a token, from below
_WARM_UP_TOKENS = 64
_TICK_S = 0.02
_WINDOW_USE = 0.8  # Passages differ in characters a token, so leave room.


class Round(Struct, frozen=True):
    """The note that closes a round. One cut short by a kill has none, and is sent afresh."""

    workload: str
    concurrency: int
    number: int
    prefix: str  # its requests' keys are this, then 0, 1, ...
    requests: int
    wall_s: float
    client_cpu_s: float
    client_lag_s: float  # how late the event loop woke, at the 90th percentile


def fitting_input_tokens(session: Session[Options]) -> int:
    """The default length shrinks to fit a small window. One that the user set is sent as it is."""
    options = session.options
    windows = [arm.server.context_tokens for arm in session.view.arms if arm.server.context_tokens]
    if not windows or "input_tokens" in session.settings.options:
        return options.input_tokens
    return max(1, min(options.input_tokens, int((min(windows) - options.output_tokens) * _WINDOW_USE)))


async def send_rounds(session: Session[Options], repeats: int, levels: Sequence[int]) -> None:
    """Rounds that are already stored are not sent again."""
    options = session.options
    characters = {
        (arm.name, workload): await _warm_up(session, arm, workload)
        for workload in options.workloads
        for arm in session.arms
    }
    for concurrency in levels:
        for arm in session.arms if concurrency > 1 else ():
            await _warm_up_batch(session, arm, concurrency)
        for number, (place, workload) in product(range(repeats), enumerate(options.workloads)):
            name = f"round/{concurrency}/{workload}/{number}"
            if all(arm.view.note(name) for arm in session.arms):
                continue
            # A, B then B, A, so that drift favours neither.
            async with session.uninterrupted():
                for arm in session.arms[:: -1 if (number + place) % 2 else 1]:
                    size = characters[arm.name, workload]
                    arm.note(name, await _round(session, arm, name, workload, concurrency, number, size))


def _request(
    session: Session[Options], arm: Arm, key: str, workload: str, characters: int, usual: Ask
) -> Request:
    """`usual` has the limits, and the seed, which also picks the text."""
    fresh = f"[{session.fresh(arm.name, key) % 16**8:08x}]\n"  # First, so that no cached prefix applies.
    choice = usual.seed or 0
    if workload != "prompts":
        text = _TASKS[workload].format(text=passage(workload, choice, characters))
        return arm.request(usual.but(turns=(Turn("user", fresh + text),)), evidence=False)
    prompt = session.prompts[choice % len(session.prompts)]
    if prompt.fields.keys() & SHAPES_THE_REPLY:
        usual = usual.but(ignore_eos=False)  # Nothing valid follows a finished call or schema.
    ask = prompt_ask(prompt, arm.settings, usual, without=SET_BY_SPEED)
    first, *rest = ask.turns
    content = (Content(fresh), *first.content) if isinstance(first.content, tuple) else fresh + first.text
    return arm.request(
        ask.but(turns=(replace(first, content=content, omit_content=False), *rest)), evidence=False
    )


async def _warm_up(session: Session[Options], arm: Arm, workload: str) -> int:
    """Returns the passage length that gives the wanted prompt length, going by the server's own count."""
    pilot = arm.view.of_probe(PILOT).reply("first")
    overhead = ((pilot and pilot.usage.prompt_tokens) or 0) + 16  # the template, the task and the prefix
    wanted = max(8, fitting_input_tokens(session) - overhead)
    guess = int(wanted * (1 if arm.server.canary else _FIRST_GUESS.get(workload, 0)))  # A canary reads bytes.
    key = f"warm-up/{workload}"
    short = Ask(max_tokens=min(_WARM_UP_TOKENS, session.options.output_tokens), seed=session.seed(key))
    reply = await arm.send(key, _request(session, arm, key, workload, guess, short))
    counted = (reply.usage.prompt_tokens or 0) - overhead
    return int(wanted * min(8.0, max(1.0, guess / counted))) if counted > 0 else guess


async def _warm_up_batch(session: Session[Options], arm: Arm, concurrency: int) -> None:
    """Servers compile or capture a graph at the first use of a batch size."""

    async def send(slot: int) -> None:
        key, workload = f"warm-up/{concurrency}/{slot}", session.options.workloads[0]
        await arm.record(
            key, _request(session, arm, key, workload, 100, Ask(max_tokens=4, seed=session.seed(key)))
        )

    await each(range(concurrency), send, concurrency)


async def _round(
    session: Session[Options],
    arm: Arm,
    name: str,
    workload: str,
    concurrency: int,
    number: int,
    characters: int,
) -> Round:
    size = max(concurrency, session.options.round_requests or 0)
    attempts = (f"{name}/{attempt}/" for attempt in count())
    prefix = next(p for p in attempts if not any(arm.view.exchange(f"{p}{slot}") for slot in range(size)))
    full_length = Ask(max_tokens=session.options.output_tokens, ignore_eos=arm.accepts("ignore_eos"))

    async def send(slot: int) -> None:
        key, usual = f"{prefix}{slot}", full_length.but(seed=session.seed(name, slot))
        await arm.record(key, _request(session, arm, key, workload, characters, usual))

    lags: list[float] = []
    watcher = asyncio.ensure_future(_watch_lag(lags))
    started, cpu_started = time.perf_counter(), time.thread_time()
    try:
        await each(range(size), send, concurrency)
    finally:
        watcher.cancel()
    wall_s, cpu_s = time.perf_counter() - started, time.thread_time() - cpu_started
    return Round(workload, concurrency, number, prefix, size, wall_s, cpu_s, percentile(lags or [0.0], 0.9))


async def _watch_lag(lags: list[float]) -> None:
    while True:
        due = time.perf_counter() + _TICK_S
        await asyncio.sleep(_TICK_S)
        lags.append(max(0.0, time.perf_counter() - due))
