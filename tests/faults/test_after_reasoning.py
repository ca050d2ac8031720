"""Faults that only show when a constrained or tool request reasons, and models that look like them."""

import numpy as np
import pytest

from assay.chat.parsers.events import Content, Reasoning
from assay.engine.decoder import Decoder
from assay.engine.sequence import Sequence
from assay.engine.writer import Writer
from tests.faults.outcomes import failed, status


def stopping_at_the_boundary(when):
    class Stops(Sequence):
        def commit(self, token, logits, drafted):
            before = self.guide.state.phase
            super().commit(token, logits, drafted)
            closed = before.name == "REASONING" and self.guide.state.phase is not before
            if closed and not self.finish_reason and when(self.request.shape, drafted):
                self.finish(False)

    return {"sequence": Stops}


def test_a_grammar_that_ends_the_reply_with_its_reasoning_fails(serve, audit):
    parts = stopping_at_the_boundary(lambda shape, drafted: shape.matcher and drafted)
    assert failed(audit(serve("scripted", "scripted-draft", parts), "structured")) == {
        "structured.after_reasoning"
    }


def test_the_grammar_is_not_blamed_if_replies_without_one_stop_too(serve, audit):
    parts = stopping_at_the_boundary(lambda shape, drafted: True)
    assert (
        status(audit(serve("scripted", parts=parts), "structured"), "structured.after_reasoning") == "skipped"
    )


class FilesCallsAsReasoning(Writer):
    def tool_parser(self):
        return None if self.request.shape.reasoning == "open" else super().tool_parser()

    def take(self):
        events, scores = super().take()
        if self.request.shape.tools and self.request.shape.reasoning == "open":
            events = [Reasoning(event.text) if isinstance(event, Content) else event for event in events]
        return events, scores


@pytest.mark.parametrize(("raw_tokens", "outcome"), [(True, "fail"), (False, "fail")])
def test_a_call_filed_as_reasoning_never_passes(serve, plain_openai, audit, raw_tokens, outcome):
    url = serve("scripted", parts={"writer": FilesCallsAsReasoning})
    assert status(audit(url if raw_tokens else plain_openai(url), "tools"), "tools.parsed") == outcome


@pytest.mark.parametrize(("probe", "trigger"), [("tools", "tools"), ("structured", "matcher")])
def test_reasoning_that_collapses_only_there_is_seen(serve, audit, probe, trigger):
    class Collapses(Decoder):
        def slot(self, sequence, row, depth):
            shape = sequence.request.shape
            if getattr(shape, trigger) and shape.reasoning == "open":
                row = np.zeros_like(row)
                row[sequence.guide.vocabulary.spell("!")[0]] = 1e4
            return super().slot(sequence, row, depth)

    result = audit(serve("scripted", parts={"decoder": Collapses}), probe, max_tokens=200)
    assert "completion.degenerate" in failed(result)
