"""What the judging half of a probe sees: the run folder, and nothing else."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Generic

from assay.client.dialects import dialect_named
from assay.client.dialects.counters import Counters
from assay.client.dialects.scoring import Rescored
from assay.client.reply import parse
from assay.evidence.manifest import Cut
from assay.evidence.run import Run
from assay.probes.framework.probe import Options
from assay.records import BASELINE, CANDIDATE, Exchange, Reply

_RECENT_REPLIES, _RECENT_SCORES = 256, 64
FOR_RESCORING = "for-rescoring"  # a note of any probe: keys of wrong replies, for the state probe
MODELS_OWN = "models-own"  # a note of the state probe: replies, each as [probe, key]
CONFIRMATION_SHARE = 0.5  # of a probe's alpha; the rest is for comparing rates between the arms


class ArmView:
    """One probe's evidence from one arm."""

    def __init__(
        self, run: Run, probe: str, name: str, seen: Callable[[str, Reply], None] | None = None
    ) -> None:
        self.name = name
        self.record = run.manifest.arms[name]
        self.server, self.settings = self.record.server, self.record.settings
        self.saved = self.record.saved_from is not None
        self.dialect = dialect_named(self.server.dialect)
        self._run, self._probe, self._seen = run, probe, seen
        self._parse = lru_cache(_RECENT_REPLIES)(self._parse_stored)
        self._rescored = lru_cache(_RECENT_SCORES)(self._read_scores)

    @property
    def format(self) -> int:
        """Of the keys, tags and notes that the probe stored."""
        return self.record.formats.get(self._probe, 1)

    @property
    def chat_template(self) -> str | None:
        return self.dialect.chat_template(self.server.says)

    @property
    def bos_token(self) -> str | None:
        return self.dialect.bos_token(self.server.says)

    @property
    def has_reasoning_parser(self) -> bool:
        return self.dialect.has_reasoning_parser(self.server.says)

    @property
    def draft_model(self) -> str | None:
        return self.dialect.draft_model(self.server.says)

    def tokenized(self, key: str) -> list[int] | None:
        """What `Arm.tokenize` got."""
        reply = self.reply(key)
        return self.dialect.tokenized(reply) if reply and reply.ok else None

    def detokenized(self, key: str) -> str | None:
        """What `Arm.detokenize` got."""
        reply = self.reply(key)
        return self.dialect.detokenized(reply) if reply and reply.ok else None

    def rescored(self, key: str, prompt: list[int], tokens: list[int]) -> Rescored:
        """What `Arm.rescore` got, given the same arguments."""
        try:
            return self._rescored(key, tuple(prompt), tuple(tokens))
        except KeyError:
            return Rescored(pending=True)

    def _read_scores(self, key: str, prompt: tuple[int, ...], tokens: tuple[int, ...]) -> Rescored:
        scoring, replies = self.dialect.scoring, []
        for part in range(scoring.parts(len(tokens))):
            reply = self._parse(f"{key}/{part}")
            if not reply.ok:
                return Rescored(failure=reply.failure)
            replies.append(reply)
        positions = list(filter(None, scoring.scored(replies, [*prompt, *tokens], len(prompt))))
        return Rescored(positions if len(positions) == len(tokens) else None)

    def prompt_logprobs(self, key: str) -> list[float] | None:
        """What `Arm.rescore_prompt` got."""
        reply = self.reply(key)
        return self.dialect.scoring.echoed(reply) if reply and reply.ok else None

    def counters(self, key: str) -> Counters:
        """What `Arm.read_counters` got."""
        reply = self.reply(key)
        return self.dialect.counters(reply) if reply else Counters()

    def rendered(self, key: str) -> str | None:
        """What `Arm.render` got."""
        reply = self.reply(key)
        return self.dialect.rendered(reply) if reply and reply.ok else None

    def not_cold(self, prefix: str) -> str | None:
        """Why the cold scenario whose ids begin with `prefix` met a cache that was not empty."""
        resets = list(self.replies(f"reset/{prefix}"))
        if failed := next((reply for reply in resets if not self.dialect.cache_was_reset(reply)), None):
            return failed.failure or "the server declined"
        if cached := min(
            (reply.usage.cached_tokens or 0 for reply in self.replies(prefix) if reply.ok), default=0
        ):
            return f"every step found at least {cached} of its tokens in it"
        return None if resets else "the server has no route for that"

    def keys(self, prefix: str = "") -> list[str]:
        """In the order that they finished."""
        return [key for key in self._run.exchanges.keys(self._probe, self.name) if key.startswith(prefix)]

    def exchange(self, key: str) -> Exchange | None:
        return self._run.exchanges.get(self._probe, self.name, key)

    def reply(self, key: str) -> Reply | None:
        try:
            return self._parse(key)
        except KeyError:
            return None

    def _parse_stored(self, key: str) -> Reply:
        if (exchange := self.exchange(key)) is None:
            raise KeyError(key)  # Raised, so that the cache forgets a key that may yet be sent.
        reply = parse(exchange)
        if self._seen:
            self._seen(self._probe, reply)
        return reply

    def replies(self, prefix: str = "") -> Iterator[Reply]:
        return map(self._parse, self.keys(prefix))

    def error_replies(self) -> Iterator[Reply]:
        """Those with an HTTP error status. No other is parsed."""
        for key in self.keys():
            exchange = self.exchange(key)
            if exchange and exchange.http_status not in (None, 200):
                yield self._parse(key)

    def note(self, key: str) -> Any:
        note = self._run.notes.get(self._probe, self.name, key)
        return None if note is None else note.value

    def note_keys(self, prefix: str = "") -> list[str]:
        return [key for key in self._run.notes.keys(self._probe, self.name) if key.startswith(prefix)]

    def models_own(self) -> set[str]:
        """The ids of the wrong replies that the state probe saw another server agree with."""
        listed = self.of_probe("state").note(MODELS_OWN) or ()
        return {one.id for probe, key in listed if (one := self.of_probe(probe).exchange(key))}

    def of_probe(self, probe: str) -> "ArmView":
        """Another probe's evidence from the same arm."""
        return ArmView(self._run, probe, self.name, self._seen)


class View(Generic[Options]):
    def __init__(
        self,
        run: Run,
        probe: str,
        options: Options,
        alpha: float,
        seen: Callable[[str, Reply], None] | None = None,
    ) -> None:
        self.probe, self.options, self.folder = probe, options, run.folder
        self.alpha = alpha  # this probe's whole share of the false-alarm budget
        self.manifest, self.settings, self.prompts = run.manifest, run.manifest.settings, run.manifest.prompts
        self.by_name = {name: ArmView(run, probe, name, seen) for name in run.manifest.arms}
        self.candidate = self.by_name[CANDIDATE]  # the only arm of a `check`
        self.baseline = self.by_name.get(BASELINE)
        self.arms = [arm for arm in (self.baseline, self.candidate) if arm]

    @property
    def cut(self) -> set[Cut]:
        """Why this probe was cut short, if it was. With no probe named, why any was."""
        cuts = (item for arm in self.arms for item in arm.record.cut.items())
        return {why for probe, why in cuts if self.probe in (probe, "")}
