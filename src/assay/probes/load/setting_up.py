"""Fits the traffic to the servers: their window, their reasoning, their tools and their tokenizer."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import msgspec
from msgspec import Struct

from assay.probes.framework import Arm, Session
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.thinking import quiet_mode
from assay.probes.load.options import Options
from assay.probes.load.stages import Stage, plan, sessions_of
from assay.promptfiles.asks import prompt_ask
from assay.records import Ask, Kind
from assay.traffic.agents import FIRST_COUNT, Agents
from assay.traffic.load import Filler, Traffic
from assay.traffic.media import NO_MEDIA, Media, media_of
from assay.traffic.own_prompts import OwnPrompts
from assay.traffic.trace_files import read_trace
from assay.traffic.trace_replay import Scale, TraceReplay

SETUP, TRACE = "setup", "trace"  # notes
_USUAL_WINDOW_TOKENS = 8192  # of a server that does not state its own
# The first count must last in time, while the document travels, and in steps, while it is read in chunks.
_LASTING_S, _FEWEST_NUMBERS, _FEWEST_TOKENS_A_NUMBER = 0.75, 40, 2
_MOST_NUMBERS, _ROOM_FOR_THE_MOST_TOKENS = 300, 16_384  # A fast server soon finishes fewer.
_MEASURED_WORDS = (12, 252)
_TOOL_STEPS = (16, 17)  # in the first session of agents that has tools: the call, and the turn after it


class Setup(Struct, frozen=True):
    stages: list[Stage]
    window: int | None
    tools: bool
    tokens_a_word: float = 1.0
    template_tokens: int = 0
    first_count: int = FIRST_COUNT
    media: Media = NO_MEDIA


class TraceFacts(Struct, frozen=True):
    requests: int
    hit_rate_allowed: float
    too_long: int  # requests that were cut to fit the window
    fitting_scale: float  # the --length-scale at which none would be

    @property
    def warning(self) -> str:
        scale = f"{0.95 * self.fitting_scale:.2g}"  # Rounding must not take it over.
        return (
            f"{self.too_long:,} of the trace's {self.requests:,} requests exceed the server's window, so "
            f"their prompts are cut to fit. With --length-scale {scale} all would fit."
        )


@dataclass(frozen=True)
class Source:
    """Writes the traffic. Each `attempt` has the same lengths and other words, which no cache has seen."""

    session: Session[Options]
    setup: Setup
    usual: Ask
    canary: bool

    @cached_property
    def _filler(self) -> Filler:
        return Filler(self.canary, self.setup.tokens_a_word)

    def agents(self, attempt: int = 0) -> Agents:
        setup, window = self.setup, self.setup.window or _USUAL_WINDOW_TOKENS
        seed = self.session.fresh(attempt)
        return Agents(seed, self._filler, self.usual, window, setup.tools, setup.media, setup.first_count)

    def traffic(self, attempt: int = 0) -> Traffic:
        session, setup, options = self.session, self.setup, self.session.options
        if options.trace:
            scale = Scale(options.time_scale, options.length_scale, setup.window, setup.template_tokens)
            holds_on = self.canary and all(arm.accepts("ignore_eos") for arm in session.arms)
            usual = self.usual.but(ignore_eos=holds_on)  # A canary would end long before the trace's lengths.
            return TraceReplay(session.fresh(attempt), self._filler, usual, read_trace(options.trace), scale)
        if has_own_prompts(session.settings.prompts, options):
            is_free = session.settings.temperature is None and session.settings.profile == "general"
            usual = Ask(seed=self.usual.seed, temperature=self.usual.temperature if is_free else None)
            return OwnPrompts([prompt_ask(prompt, session.settings, usual) for prompt in session.prompts])
        return self.agents(attempt)


def has_own_prompts(prompts: str | None, options: Options) -> bool:
    """The short load keeps to its agents, whose answers are known."""
    return bool(prompts) and options.is_soak


async def set_up(session: Session[Options]) -> dict[str, Source]:
    """By arm. The sources differ at most in how reasoning is switched off."""
    canary = any(arm.server.canary for arm in session.arms)
    usual = {arm.name: await _usual_ask(session, arm) for arm in session.arms}
    first = session.arms[0]
    if (noted := first.view.note(SETUP)) is None:
        setup = await _measure(session, usual, canary)
    else:
        setup = msgspec.convert(noted, Setup)
    for arm in session.arms:
        if arm.view.note(SETUP) is None:
            arm.note(SETUP, setup)
    return {name: Source(session, setup, ask, canary) for name, ask in usual.items()}


async def _usual_ask(session: Session[Options], arm: Arm) -> Ask:
    """Greedy, so that a reply can be held to its control. Its limit is the room to reason."""
    ask = Ask(temperature=None if arm.server.fixed_temperature else 0, seed=session.seed())
    mode = await quiet_mode(arm)
    fitted = mode.fit(arm, ask, 0)
    return fitted.but(max_tokens=(fitted.max_tokens or arm.server.budget_tokens) if mode.thinks else 0)


async def _measure(session: Session[Options], usual: dict[str, Ask], canary: bool) -> Setup:
    servers = [arm.server for arm in session.view.arms]
    window = min(filter(None, (server.context_tokens for server in servers)), default=None)
    stages = plan(session.settings, session.options, session.view.candidate.server.slots)
    if session.options.trace:
        return Setup(stages, window, False, *await _count_tokens(session.arms[0], usual, canary))
    tools = not canary and not has_own_prompts(session.settings.prompts, session.options)
    for arm in session.arms if tools else ():
        agents = Source(session, Setup(stages, window, True), usual[arm.name], canary).agents(attempt=-1)
        for number in _TOOL_STEPS:  # The `tools` probe judges a server that cannot do this even when idle.
            tools = tools and (await arm.ask(f"tools/{number}", agents.step(number).ask, Kind.CONTROL)).ok
    first_count = max(map(_lasting_count, session.arms))
    if session.options.is_soak:  # It has time for the usual count, however slow the server.
        first_count = max(first_count, FIRST_COUNT)
    return Setup(stages, window, tools, first_count=first_count, media=media_of(servers, session.settings))


def _lasting_count(arm: Arm) -> int:
    """So many numbers are still being written when the longest document has arrived and been read."""
    pilot = arm.view.of_probe(PILOT).reply("first")
    if not (pilot and pilot.timing):
        return FIRST_COUNT
    most = _MOST_NUMBERS if (arm.server.context_tokens or 0) >= _ROOM_FOR_THE_MOST_TOKENS else FIRST_COUNT
    tokens = (pilot.usage.completion_tokens or FIRST_COUNT) - 1
    tokens_per_s = tokens / (pilot.timing.last_token_s - pilot.timing.first_token_s or pilot.elapsed_s)
    return min(max(round(_LASTING_S * tokens_per_s / _FEWEST_TOKENS_A_NUMBER), _FEWEST_NUMBERS), most)


async def _count_tokens(arm: Arm, usual: dict[str, Ask], canary: bool) -> tuple[float, int]:
    counts = []
    for words in _MEASURED_WORDS:
        ask = usual[arm.name].but(turns=Ask.chat(Filler(canary).text(0, words)).turns, max_tokens=16)
        counts.append((await arm.ask(f"words/{words}", ask)).usage.prompt_tokens)
    (few, many), (short, long) = _MEASURED_WORDS, counts
    if not (short and long and long > short):
        return 1.0, 0
    tokens_a_word = (long - short) / (many - few)
    return tokens_a_word, max(round(short - few * tokens_a_word), 0)


def trace_facts(trace: TraceReplay, stages: list[Stage], length_scale: float) -> TraceFacts:
    played = sorted(chain.from_iterable(sessions_of(stages, place, trace) for place in range(len(stages))))
    numbers = [int(step.id) for index, turns in played for step in trace.session(index).steps[:turns]]
    overflows = [trace.overflow(number) for number in numbers]
    too_long = sum(overflow > 1 for overflow in overflows)
    return TraceFacts(
        len(numbers), trace.hit_rate_allowed(numbers), too_long, length_scale / max(1, *overflows)
    )
