"""The seams: every part that the engine is assembled from. A fault or a test replaces some of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from assay.engine.api.bodies import Generation, Object
from assay.engine.api.messages_api import MessagesApi
from assay.engine.api.prompts import Prompter
from assay.engine.api.responses_api import ResponsesApi
from assay.engine.decoder import Decoder
from assay.engine.drafters.base import Drafter
from assay.engine.grammar.base import Backend
from assay.engine.grammar.guide import Guide
from assay.engine.models.base import Model
from assay.engine.prefix_cache import PrefixCache
from assay.engine.sampling import Sampler
from assay.engine.scheduler import Scheduler
from assay.engine.sequence import Sequence
from assay.engine.verifier import Verifier
from assay.engine.writer import Writer

T = TypeVar("T")


def _as_is(part: T) -> T:
    return part


def _as_written(body: Generation, written: Object) -> Object:
    return written


@dataclass(frozen=True)
class Parts:
    """Classes to instantiate, then wrappers for the parts that are loaded from files."""

    prompter: type[Prompter] = Prompter
    scheduler: type[Scheduler] = Scheduler
    prefix_cache: type[PrefixCache] = PrefixCache
    decoder: type[Decoder] = Decoder
    sampler: type[Sampler] = Sampler
    verifier: type[Verifier] = Verifier
    sequence: type[Sequence] = Sequence
    guide: type[Guide] = Guide
    writer: type[Writer] = Writer
    responses_api: type[ResponsesApi] = ResponsesApi
    messages_api: type[MessagesApi] = MessagesApi
    model: Callable[[Model], Model] = _as_is
    drafter: Callable[[Drafter], Drafter] = _as_is
    backend: Callable[[Backend], Backend] = _as_is
    usage: Callable[[Generation, Object], Object] = _as_written  # the counts that a reply reports
    whole: Callable[[Generation, Object], Object] = _as_written  # an unstreamed chat or completion
