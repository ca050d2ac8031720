"""Long-context faults that are not among the planted ones, and models that merely fade."""

import zlib

import pytest

from assay import compare, judge
from assay.engine.api.prompts import Prompter
from assay.engine.decoder import Decoder
from tests.faults.outcomes import failed, status

WINDOW = 3000


def garbling(when):
    """Engine parts that get one digit wrong for the prompts that `when` picks."""

    class Garbling(Decoder):
        def slot(self, sequence, row, depth):
            if sequence.generated == 3 and when(sequence.request.prompt):
                row = row.copy()
                row[row.argmax()] = -50
            return super().slot(sequence, row, depth)

    return {"decoder": Garbling}


def luck(prompt):
    return zlib.crc32(str(prompt).encode()) / 2**32


def test_a_healthy_server_is_read_to_the_edge_of_its_window(serve, audit):
    result = audit(serve("scripted", max_model_len=WINDOW), "context")
    assert status(result, "context.retrieval") == status(result, "context.window") == "pass"
    assert result.find("context.retrieval").figures["read_up_to_tokens"] > 2048
    assert judge(result.run).findings == result.findings


@pytest.mark.parametrize(
    "when",
    [lambda prompt: len(prompt) > 1500, lambda prompt: len(prompt) > 800 and len(prompt) % 4 == 3],
    ids=["a cliff", "one length in four"],
)
def test_one_wrong_digit_is_found_and_placed(serve, audit, when):
    result = audit(serve(parts=garbling(when), max_model_len=WINDOW), "context")
    assert failed(result) == {"context.retrieval"}
    words = result.find("context.retrieval").summary.replace(",", "").replace(":", "").split()
    right, wrong = int(words[words.index("right") + 2]), int(words[words.index("wrong") + 2])
    assert when([0] * wrong) and not when([0] * right)
    assert abs(wrong - right) < 120


def test_a_weak_model_is_skipped(serve, audit):
    result = audit(serve("scripted-weak", max_model_len=WINDOW), "context")
    assert not failed(result)
    assert status(result, "context.retrieval") == "skipped"


def test_a_gradual_loss_is_no_pass_alone_and_fails_against_a_baseline(serve, tmp_path):
    fading = serve(parts=garbling(lambda prompt: luck(prompt) < len(prompt) / 1500), max_model_len=WINDOW)
    result = compare(
        serve(max_model_len=WINDOW), fading, probes="context", thorough=True, out=tmp_path / "run"
    )
    assert status(result, "context.retrieval") == "skipped"
    assert status(result, "context.baseline") == "fail"


def test_silent_truncation_is_found_where_no_window_is_stated(serve, plain_openai, audit):
    def truncate(body):
        for message in body.get("messages", ()):
            message["content"] = message["content"][-8000:]

    result = audit(plain_openai(serve(), request=truncate), "context", context_tokens=2200)
    assert "silently cut" in result.find("context.window").summary
    assert status(result, "context.window") == "fail"


def test_a_window_smaller_than_stated_is_found(serve, audit):
    class Cramped(Prompter):
        def chat(self, *given, **named):
            stated, self.window = self.window, WINDOW // 2
            try:
                return super().chat(*given, **named)
            finally:
                self.window = stated

    result = audit(serve(parts={"prompter": Cramped}, max_model_len=WINDOW), "context")
    assert failed(result) == {"context.window"}
    assert "refused" in result.find("context.window").summary


def test_a_prompt_served_past_the_stated_window_fails(serve, audit):
    class Boundless(Prompter):
        def _room(self, prompt, limit):
            return limit

    result = audit(serve(parts={"prompter": Boundless}, max_model_len=2048), "context")
    assert failed(result) == {"context.window"}
