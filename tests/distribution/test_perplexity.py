import json
import math

import pytest

import assay
from assay.errors import InputError
from assay.probes.distribution.prompts import PASSAGES
from assay.suites import wikitext

PAIRED = "perplexity.paired"
TEXT = "\n".join(PASSAGES * 2) + "\n"


@pytest.fixture
def measure(audit, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    small = {"probes": "perplexity", "data": tmp_path / "text.txt", "segments": 4, "segment_tokens": 64}
    return lambda *arms, **settings: audit(*arms, **small | settings)


def scored(change):
    def rewrite(body, reply):
        if body.get("echo"):
            logprobs = reply["choices"][0]["logprobs"]
            logprobs["token_logprobs"] = [None, *map(change, logprobs["token_logprobs"][1:])]
        return reply

    return rewrite


def test_it_passes_a_lenient_verifier_because_it_never_runs_one(serve, measure):
    finding = measure(serve(), serve(draft="ngram", fault="spec-lenient")).find(PAIRED)
    assert finding.status == "pass" and finding.figures["largest_segment_difference"] == 0
    assert [segment["tokens"] for segment in finding.figures["segments"]] == [63] * 4


def test_a_shift_fails_as_same_and_meets_its_margin_or_bound(serve, measure):
    baseline, worse = (serve(reply=scored(lambda _, value=value: value)) for value in (-2.0, -2.01))
    result = measure(baseline, worse)
    figures = result.find(PAIRED).figures
    assert result.verdict == "fail" and figures["baseline_perplexity"] == pytest.approx(math.exp(2))
    assert figures["nats_difference"] == pytest.approx(0.01)
    assert assay.judge(result.run, expect="close").verdict == "pass"
    assert assay.judge(result.run, expect="close", max_divergence=0.005).verdict == "fail"
    assert [assay.judge(result.run, perplexity_bound=b).verdict for b in (0.01, 0.1)] == ["fail", "pass"]
    assert measure(worse, baseline).verdict == "fail"


def test_a_server_that_ignores_echo_is_detected(serve, measure):
    result = measure(serve(), serve(request=lambda body: body | {"echo": False}))
    assert result.verdict == "inconclusive" and "ignores `echo`" in result.find(PAIRED).summary


def test_a_missing_logprob_is_not_averaged_away(serve, measure):
    def holed(body, reply):
        return scored(lambda _: None)(body, reply) if isinstance(body.get("prompt"), list) else reply

    result = measure(serve(), serve(reply=holed))
    assert result.verdict == "inconclusive" and "--segment-tokens" in result.find(PAIRED).cause


def test_one_arm_gives_a_figure_and_its_saved_run_pairs_later(serve, measure):
    saved = measure(serve(max_model_len=256), segment_tokens=2048)
    assert saved.find("perplexity.value").status == "info"
    assert measure(saved.run, serve(), segment_tokens=2048).verdict == "pass"


def test_every_way_of_saving_the_text_reads_the_same(tmp_path):
    (tmp_path / "windows.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "rows.JSONL").write_text(
        "\n\n".join(json.dumps({"Text": line}) for line in TEXT.splitlines())
    )
    assert [wikitext.read(str(tmp_path / name)) for name in ("windows.txt", "rows.JSONL")] == [TEXT] * 2


def test_the_hubs_rows_give_the_raw_file(shared_data, tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    raw = wikitext.read(str(shared_data / "wikitext" / "wiki.test.raw"))
    rows = [line + "\n" if line.strip() else "" for line in raw.split("\n")[:-1]]
    parquet.write_table(pyarrow.table({"text": rows}), tmp_path / "test.parquet")
    assert wikitext.read(str(tmp_path / "test.parquet")) == raw


@pytest.mark.parametrize(("content", "message"), [(None, "Cannot read"), ("short", "under 1,000 characters")])
def test_a_bad_text_is_refused_before_any_request(mock, measure, tmp_path, content, message):
    if content:
        (tmp_path / "bad.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        measure(mock().url, data=tmp_path / "bad.txt")
