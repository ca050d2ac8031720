"""Long-context faults that are not among the planted ones, and models that merely fade."""

import zlib
from dataclasses import replace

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


def test_the_window_does_not_pass_when_no_over_long_prompt_was_sent(serve, plain_openai, audit):
    finding = audit(plain_openai(serve()), "context", context_tokens=1100).find("context.window")
    assert finding.status == "skipped" and "states no window" in finding.summary


@pytest.mark.parametrize("reported", [0.98, 1.02])
def test_a_count_that_is_a_little_off_is_no_fault(serve, plain_openai, audit, reported):
    def recount(chunk, body):
        if usage := chunk.get("usage"):
            usage["prompt_tokens"] = round(usage["prompt_tokens"] * reported)
            usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]

    url = plain_openai(serve(max_model_len=WINDOW), chunk=recount, listed={"max_input_tokens": WINDOW})
    assert status(audit(url, "context"), "context.window") == "pass"


def test_a_window_a_tenth_smaller_than_stated_is_found(serve, plain_openai, audit):
    url = plain_openai(serve(max_model_len=2650), listed={"context_window": WINDOW})
    assert failed(audit(url, "context")) == {"context.window"}


@pytest.mark.parametrize("kept", [1500, 2100], ids=["far short", "just short"])
def test_a_code_lost_to_the_window_is_not_blamed_on_kernels(serve, plain_openai, audit, kept):
    class Cutting(Prompter):
        def chat(self, *given, **named):
            request, text = super().chat(*given, **named)
            return replace(request, prompt=request.prompt[-kept:], cuts=()), text

    parts = {"prompter": Cutting} | garbling(lambda prompt: len(prompt) + 3 > kept)
    result = audit(plain_openai(serve(parts=parts)), "context", context_tokens=2200)
    assert status(result, "context.window") == status(result, "context.retrieval") == "fail"
    cause = result.find("context.retrieval").cause
    assert f"at most {kept:,} prompt tokens" in cause and "kernel" not in cause


def test_a_reply_that_the_window_cut_short_is_not_a_lost_code(serve, plain_openai, audit):
    def request(body):
        if len(str(body.get("messages"))) > 8000:
            body["max_tokens"] = 2

    result = audit(plain_openai(serve(), request=request), "context", context_tokens=2200)
    assert not failed(result)
    assert "the window ended before the reply did" in result.find("context.retrieval").summary


def test_a_baseline_s_other_window_fault_excuses_nothing(serve, plain_openai, tmp_path):
    baseline, candidate = (
        plain_openai(serve(max_model_len=real), listed={"max_model_len": 1500}) for real in (WINDOW, 1000)
    )
    result = compare(baseline, candidate, probes="context", out=tmp_path / "run", page=False)
    assert status(result, "context.window") == "fail" and "refused" in result.find("context.window").summary
