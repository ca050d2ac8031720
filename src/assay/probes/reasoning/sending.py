"""A trivial question under each setting of reasoning, and a small puzzle under each of its controls."""

import re
from typing import Any

from assay.probes.framework import Arm, NoOptions, Session
from assay.probes.framework.stream_pairs import StreamPairs
from assay.probes.framework.thinking import TRIVIAL, Mode, thinking_mode, thought
from assay.probes.reasoning.controls import template_has_switch
from assay.records import Ask, Kind
from assay.scenarios import Step

_TRIVIAL, _TRIVIAL_TOKENS = Ask.chat(TRIVIAL, seed=1), 32
_PUZZLE, _PUZZLE_TOKENS = Ask.chat("What is 17 + 26?", seed=1, temperature=0), 48
_CUTS = (16, 11, 6)  # tokens, which end inside reasoning
_BUDGETS = (2, 5, 8, 11)
_PAST_BUDGET_TOKENS = 64  # A server may add a closing phrase of its own.
_EFFORT_TOKENS = 512
_NOT_A_NUMBER: Any = "some"


async def collect(session: Session[NoOptions]) -> None:
    await session.each_arm(lambda arm: _collect(session, arm))


async def _collect(session: Session[NoOptions], arm: Arm) -> None:
    # The prompt under each switch, by a route that the chat route's faults do not touch.
    for name, on in (("on", True), ("off", False)):
        if request := arm.bare_rendering(Ask.chat(TRIVIAL, thinking=on)):
            await arm.send(f"render/{name}", request)
    mode = await thinking_mode(arm, insist="reasoning" in session.settings.probes)
    if mode:
        await _send_settings(arm, mode)
        await _send_puzzles(
            arm, mode.fit(arm, _PUZZLE, _PUZZLE_TOKENS), 3 if session.settings.thorough else 1
        )
    elif template_has_switch(arm.view):
        await arm.ask("answer/off", _TRIVIAL.but(thinking=False, max_tokens=_TRIVIAL_TOKENS))


async def _send_settings(arm: Arm, mode: Mode) -> None:
    ask = Mode(thinks=True).fit(arm, _TRIVIAL, _TRIVIAL_TOKENS)
    off = ask.but(thinking=False, opens_reasoning=False)
    steps = (
        Step("answer/off-whole", off.but(stream=False)),
        Step("answer/off", off),
        Step("answer/on", ask.but(thinking=True, opens_reasoning=mode.opens)),
        Step("answer/default", ask, Kind.NATURAL),
        Step("answer/none", ask.but(reasoning_effort="none", opens_reasoning=False)),
    )
    await arm.play(steps)


async def _send_puzzles(arm: Arm, puzzle: Ask, repeats: int) -> None:
    pairs = StreamPairs(arm)
    whole = await pairs.send("puzzle", puzzle)
    if whole.usage.reasoning_tokens is not None:
        await arm.tokenize("count", whole.reasoning)
    for limit in _CUTS[:repeats]:
        await pairs.send(f"cut/{limit}", puzzle.but(max_tokens=limit))
    if early_words := re.findall(r"[a-z]{4,}", thought(whole))[:4]:
        await arm.ask("stop", puzzle.but(stop=(early_words[-1],)))
    for effort in ("low", "high"):
        key, ask = f"effort/{effort}", puzzle.but(reasoning_effort=effort, max_tokens=1)
        reply = await arm.ask(key, ask)
        if rendering := arm.rendering(ask):
            await arm.send(f"{key}/render", rendering)
        elif reply.ok and not (reply.prompt_text or reply.prompt_token_ids):
            await arm.ask(f"{key}/whole", ask.but(max_tokens=_EFFORT_TOKENS))
    if arm.dialect.thinking_budget_field:
        # Only a server that knows the field can object to its value.
        invalid = puzzle.but(thinking_budget=_NOT_A_NUMBER, max_tokens=1, stream=False)
        await arm.ask("budget-known", invalid, Kind.CONTROL)
        for number, budget in enumerate(size + turn for turn in range(repeats) for size in _BUDGETS):
            ask = puzzle.but(thinking_budget=budget, max_tokens=budget + _PAST_BUDGET_TOKENS)
            await arm.ask(f"budget/{budget}", ask.but(stream=number % 2 == 0), tags={"budget": budget})
