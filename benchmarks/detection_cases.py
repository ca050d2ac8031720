"""The 24 faults of the detection matrix: where each is planted, and which findings name its cause."""

from dataclasses import dataclass, replace

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class Case:
    fault: str
    probes: str
    checks: tuple[str, ...]  # any other failure does not count as a catch
    draft: str | None = "ngram"
    model: str = "scripted"
    beyond_small_models: str | None = None  # why SmolLM2 cannot show it
    with_sibling: bool = False  # so slight that it needs --thorough, and the drafter as --sibling

    def on_real_model(self) -> "Case":
        if self.with_sibling:
            return replace(self, model=REAL_TARGET, draft=REAL_MODEL)
        return replace(self, model=REAL_MODEL, draft=self.draft and "ngram")


def _thinking(fault: str, probes: str, *checks: str) -> Case:
    return Case(fault, probes, checks, "scripted-draft", beyond_small_models="needs reasoning")


CASES = (
    Case("spec-greedy-verify", "distribution", ("distribution.sampling",)),
    Case(
        "spec-biased-sampling",
        "distribution",
        ("distribution.sampling",),
        "scripted-draft",
        with_sibling=True,
    ),
    Case("spec-acceptance-collapse", "acceptance", ("acceptance.collapse",), "scripted-draft"),
    Case("spec-silently-off", "acceptance", ("acceptance.active",), "scripted-draft"),
    _thinking("grammar-skips-boundary", "structured", "structured.after_reasoning"),
    Case("constraint-dropped", "structured,tools", ("structured.invalid_schema", "tools.choice")),
    _thinking("reasoning-leak", "reasoning", "reasoning.separated"),
    _thinking("reasoning-empty-answer", "reasoning", "reasoning.answer"),
    _thinking("reasoning-control-ignored", "reasoning", "reasoning.budget", "reasoning.switch"),
    Case("tool-stream-args", "tools", ("tools.streamed",), "scripted-draft"),
    Case("tool-markup-unparsed", "tools", ("tools.parsed",), "scripted-draft"),
    Case("tool-value-altered", "tools", ("tools.values",), "scripted-draft"),
    Case("stream-text-loss", "stream", ("stream.text",)),
    Case("cross-request-leak", "cache", ("cache.markers", "protocol.isolation"), None),
    Case("cache-hit-corrupt", "cache", ("cache.reuse", "cache.first_token"), None),
    Case("long-context-corrupt", "context", ("context.retrieval",), None),
    Case("degenerate-repeat", "completion", ("completion.degenerate",), None, "scripted-plain"),
    Case("sampler-wrong-token", "sampling", ("sampling.tokens",), None),
    Case("sampling-param-ignored", "sampling", ("sampling.logit_bias", "sampling.penalties")),
    Case("stop-overrun", "stream", ("stream.stop",)),
    Case("double-bos", "template", ("template.bos",), None),
    Case("history-rewritten", "template", ("template.history",), None),
    _thinking("usage-wrong", "reasoning", "protocol.usage", "reasoning.usage"),
    Case("logprobs-wrong", "sampling", ("sampling.logprobs",)),
)

# Healthy servers, taken in turn.
HEALTHY = (
    ("scripted", "ngram"),
    ("scripted-plain", "scripted-plain-draft"),
    ("scripted-weak", "ngram"),
    ("scripted", "scripted-draft"),
    ("scripted-plain", None),
)
