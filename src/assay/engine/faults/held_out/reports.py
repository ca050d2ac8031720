"""Each held-out fault, with its report. `drawn` gives other thresholds and wording by seed."""

import random
from dataclasses import dataclass
from typing import Any

from assay.engine.faults.base import Fault
from assay.engine.faults.held_out import decoding, prompts, replies
from assay.engine.faults.parsing import MarksStreams

_SITE = "https://github.com/"


@dataclass(frozen=True)
class Variant:
    """The defaults are as reported, where a report gives one."""

    system_markers: tuple[str, str] = prompts.ForeignSystemMarkers.markers
    seen_system_tokens: int = decoding.SeesOnlyEndOfSystem.seen_tokens
    run_on: str = replies.RunsOnAfterCall.run_on
    delta_tokens: int = replies.LosesCallsOfOneDelta.interval_tokens
    spoilt_share: float = replies.DoublesDraftInCall.share
    null_one_in: int = 10
    luck: int = 0


def drawn(seed: int) -> Variant:
    chance = random.Random(seed)
    return Variant(
        system_markers=chance.choice([Variant.system_markers, ("### System:\n", "\n\n### User:\n")]),
        seen_system_tokens=chance.randint(64, 256),
        run_on=chance.choice([Variant.run_on, "assistant\n\ndef call():\n    return 0", "user\n\nThanks."]),
        delta_tokens=chance.randint(32, 128),
        spoilt_share=chance.uniform(0.25, 0.75),
        null_one_in=chance.randint(5, 50),
        luck=seed,
    )


def _set(part: type, **values: Any) -> type:
    return type(part.__name__, (part,), values)


def _fault(fault_id: str, report: str, summary: str, needs: Any = None, **replaces: Any) -> Fault:
    return Fault(fault_id, summary, replaces, needs, _SITE + report)


def _of_prompts(variant: Variant) -> tuple[Fault, ...]:
    return (
        _fault(
            "foreign-template",
            "ggml-org/llama.cpp/issues/9583",
            "A system message is written with the markers of another family of models.",
            prompter=_set(prompts.ForeignSystemMarkers, markers=variant.system_markers),
        ),
        _fault(
            "second-user-unopened",
            "ggml-org/llama.cpp/issues/11402",
            "A user message that follows another loses its opening marker.",
            prompter=prompts.OpensOnlyAfterAssistant,
        ),
        _fault(
            "trailing-system-dropped",
            "ollama/ollama/issues/5660",
            "A system message after the last user message is left out.",
            prompter=prompts.DropsTrailingSystem,
        ),
        _fault(
            "prompt-ends-at-nul",
            "ggml-org/llama.cpp/pull/25548",
            "A chat prompt is cut at its first NUL character.",
            prompter=prompts.EndsAtNul,
        ),
        _fault(
            "large-limit-empty",
            "InternLM/lmdeploy/issues/1589",
            "The reply is empty if the prompt and max_tokens together exceed the context.",
            prompter=prompts.GivesUpOnLargeLimit,
        ),
        _fault(
            "responses-schema-lost",
            "vllm-project/vllm/issues/44012",
            "On Responses, a schema is not applied while reasoning is on.",
            responses_api=prompts.SchemaLostToReasoning,
        ),
    )


def _of_decoding(variant: Variant) -> tuple[Fault, ...]:
    return (
        _fault(
            "system-start-unseen",
            "lmstudio-ai/lmstudio-bug-tracker/issues/972",
            f"The model sees only the last {variant.seen_system_tokens} tokens of a system message.",
            prompter=prompts.MarksSystemSpan,
            decoder=_set(decoding.SeesOnlyEndOfSystem, seen_tokens=variant.seen_system_tokens),
        ),
        _fault(
            "lone-token-garbled",
            "sgl-project/sglang/pull/14415",
            "A forward pass over exactly one token gives garbage.",
            decoder=decoding.GarblesLoneToken,
        ),
        _fault(
            "neighbours-mixed",
            "inferencerlabs/inferencer-feedback/issues/127",
            "Replies that are decoded together get each other's tokens.",
            decoder=decoding.MixesNeighbours,
        ),
        _fault(
            "default-top-k-greedy",
            "vllm-project/tpu-inference/issues/1386",
            "With no top_k, decoding is greedy at any temperature.",
            prompter=prompts.NoTopKIsOne,
        ),
        _fault(
            "penalty-lost-in-batch",
            "vllm-project/vllm/pull/5639",
            "Penalties are skipped while the first request of the batch has none.",
            decoder=decoding.PenalisesByFirstInBatch,
        ),
        _fault(
            "seed-ignored",
            "lmstudio-ai/lmstudio-bug-tracker/issues/2399",
            "A seed is accepted and not used.",
            prompter=prompts.IgnoresSeed,
        ),
    )


def _of_calls(variant: Variant) -> tuple[Fault, ...]:
    return (
        _fault(
            "runs-on-after-call",
            "sgl-project/sglang/issues/1750",
            "The token that ends a call does not end the reply, so the start of another turn follows.",
            writer=_set(replies.RunsOnAfterCall, run_on=variant.run_on),
        ),
        _fault(
            "call-after-empty-call",
            "vllm-project/vllm/issues/47901",
            "In a stream, every call after one with no arguments loses its own.",
            prompter=MarksStreams,
            writer=replies.StuckAfterEmptyCall,
        ),
        _fault(
            "call-in-one-delta",
            "vllm-project/vllm/issues/47907",
            f"A delta holds {variant.delta_tokens} tokens, and a reply that fits in one loses its calls.",
            prompter=MarksStreams,
            sequence=_set(replies.LosesCallsOfOneDelta, interval_tokens=variant.delta_tokens),
        ),
        _fault(
            "draft-doubled-in-call",
            "vllm-project/vllm/issues/40875",
            f"In {variant.spoilt_share:.0%} of optional calls, a drafted token is written twice.",
            needs="drafts",
            sequence=_set(replies.DoublesDraftInCall, share=variant.spoilt_share),
        ),
    )


def _of_replies(variant: Variant) -> tuple[Fault, ...]:
    return (
        _fault(
            "split-character-lost",
            "vllm-project/vllm/issues/8627",
            "A character that spans two tokens becomes replacement characters.",
            writer=replies.DecodesEachTokenAlone,
        ),
        _fault(
            "echoed-tokens-misspelt",
            "vllm-project/vllm/issues/5334",
            "The logprobs of an echoed prompt name tokens that are not the prompt's.",
            whole=replies.with_echoed_tokens_piled_up,
        ),
        _fault(
            "last-prompt-only",
            "openai/openai-python/issues/90",
            "A list of prompts with n above 1 gets the choices of the last prompt only.",
            whole=replies.with_last_prompt_only,
        ),
        _fault(
            "null-reply",
            "gpustack/llama-box/issues/40",
            f"One unstreamed chat in {variant.null_one_in} gets no text, finish reason or usage.",
            whole=replies.null_now_and_then(variant.null_one_in, variant.luck),
        ),
    )


def faults_of(variant: Variant) -> tuple[Fault, ...]:
    return (*_of_prompts(variant), *_of_decoding(variant), *_of_calls(variant), *_of_replies(variant))


FAULTS = faults_of(Variant())
