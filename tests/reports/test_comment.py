"""The comment, read as a reviewer would: alone, with the servers and without the run's folder."""

import json
import re
import shlex

import pytest

import assay as api
from assay.client.masking import HIDDEN
from assay.evidence.manifest import ArmRecord, Manifest
from assay.records import Finding, Result, Server, Status, Verdict
from assay.report.differences import differences
from assay.report.markdown import MAX_CHARACTERS, run_markdown
from assay.report.summary import summary_of
from assay.settings import Settings
from tests.core.test_speed import on_clock, rewrite
from tests.reports.test_formats import Tags
from tests.tasks.test_probe import solver

SPEED = {"probes": "speed", "repeats": 3, "input_tokens": 64, "output_tokens": 30, "page": False}


def comment(run, **labels):
    return api.render(run, "markdown", **labels).replace("\\", "")


def sentence(text):
    return text.split("\n\n")[1]


def row(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"| {name}")).split(" | ")[1:]


def repeat(assay, text):
    """Runs the comment's commands, and gives the outcome of the last."""
    [block] = re.findall(r"```sh\n(.*?)\n```", text, re.S)
    return [assay(*shlex.split(line)[1:]) for line in block.splitlines()][-1]


def doubles(tmp_path, count):
    rows = (json.dumps({"prompt": f"Double {n}.", "number": 2 * n}) for n in range(count))
    (tmp_path / "doubles.jsonl").write_text("\n".join(rows))
    return {"probes": "tasks", "suite": str(tmp_path / "doubles.jsonl"), "max_tokens": 64, "seeds": 1}


def manifest_of(baseline, candidate):
    def arm(command=(), dialect="vllm", **says):
        server = Server(url="http://127.0.0.1:1", dialect=dialect, model="m", **says)
        return ArmRecord(server=server, settings=Settings(), command=tuple(command))

    arms = {"baseline": arm(**baseline), "candidate": arm(**candidate)}
    return Manifest(created="", nonce="", versions={}, settings=Settings(), probes=(), prompts=[], arms=arms)


def test_a_loss_is_as_prominent_as_a_gain_in_every_format(mock, tmp_path, assay):
    run = tmp_path / "run"
    api.compare(mock().url, mock().url, out=run, label="q4_0 cache", baseline_label="F16 cache", **SPEED)
    on_clock(run, {"baseline": 0.02, "candidate": 0.01})

    def slow_prefill(exchange):
        exchange["arrived_us"] = [
            us + 50_000 * (exchange["arm"] == "candidate") for us in exchange["arrived_us"]
        ]

    rewrite(run / "exchanges.jsonl", slow_prefill)
    text = comment(run)
    opening = sentence(text)
    assert opening.startswith(
        "The change from F16 cache to q4_0 cache passed, but its answers were not compared"
    )
    assert re.search(
        r"gains 100% in decode speed and \d+% in goodput, and loses \d+% in prefill speed", opening
    )
    assert row(text, "Decode")[:2] == ["50.0 tokens/s", "100.0 tokens/s"]
    assert "**better: +100%" in row(text, "Decode")[2] and "**worse: -" in row(text, "Prefill")[2]
    for name in ("Task scores", "Agreement", "Divergence", "KV capacity"):
        assert row(text, name)[:2] == ["not measured", "not measured"]
    for other in (assay("judge", run).stdout, Tags(api.render(run, "html")).text):
        assert opening in " ".join(other.split()) and "worse: -" in other
    assert "from F16 cache to FP8 passed" in comment(run, label="FP8")


def llama_log(path, mib, kind):
    """An earlier start, a dry run, a model with two caches, and its drafter."""

    def context(*sizes):
        cache = "I llama_kv_cache: size = {0:7.2f} MiB (  512 cells), K ({1}):  1.00 MiB, V ({1}):  1.00 MiB"
        return ["I llama_context: constructing llama_context", *(cache.format(size, kind) for size in sizes)]

    start = "I system_info: n_threads = 1"
    lines = [start, *context(999), start, *context(mib - 5, 5), *context(mib - 5, 5), *context(8)]
    path.write_text("\r\n".join(lines))
    return str(path)


def test_the_logs_name_the_kv_cache_and_give_its_memory(mock, tmp_path, assay):
    urls, theirs = (mock().url, mock().url), llama_log(tmp_path / "a.log", 180, "f16")
    ours = llama_log(tmp_path / "b.log", 50, "q4_0")
    api.compare(*urls, out=tmp_path / "run", baseline_log=theirs, server_log=ours, **SPEED)
    text = comment(tmp_path / "run")
    assert sentence(text).startswith("The change of KV cache type from f16 to q4_0 ")
    assert "130 MiB of free memory" in sentence(text) and "a.log" not in text
    assert row(text, "KV cache:") == ["180.0 MiB", "50.0 MiB", "🟢 **better: -72%** |"]
    for refused in (
        assay("check", urls[0], "--baseline-log", theirs),
        assay("compare", *urls, "--baseline-log", "absent.log"),
    ):
        assert refused.exit_code == 2 and "--baseline-log" in refused.stderr


def test_goodput_counts_the_time_of_broken_replies(mock, tmp_path):
    candidate = mock(fault="no-finish", fault_when=lambda body: len(candidate.bodies) % 2 == 0)
    api.compare(
        mock().url, candidate.url, out=tmp_path / "run", **SPEED | {"repeats": 4, "workloads": "prose"}
    )
    on_clock(tmp_path / "run", {"baseline": 0.01, "candidate": 0.01})
    text = comment(tmp_path / "run")
    assert "**worse: -50%" in row(text, "Goodput")[2] and "worse" not in row(text, "Decode")[2]


def test_a_failure_shows_scores_and_replies_and_repeats_without_the_folder(mock, tmp_path, assay):
    urls = mock(say=solver()).url, mock(say=solver(wrong=range(12))).url
    api.compare(*urls, out=tmp_path / "private-folder", label="it's 4-bit", **doubles(tmp_path, 16))
    text = comment(tmp_path / "private-folder")
    assert sentence(text).startswith("The change to it's 4-bit should not be merged, because it solves fewer")
    assert "loses 75.0 points on doubles" in sentence(text)
    assert row(text, "Score: doubles (16 problems)")[:2] == ["100.0%", "25.0%"]
    examples = re.findall(r"\| Double (\d+)\..*? \| .*<b>(\d+).* \| .*<b>(\d+)", text)
    assert len(examples) == 3
    assert all((int(right), int(wrong)) == (2 * int(n), 2 * int(n) + 1) for n, right, wrong in examples)
    assert "tool calls" in text.partition("### Not covered")[2] and "private-folder" not in text
    again = repeat(assay, text)
    assert again.exit_code == 1 and "it's 4-bit" in again.stdout


def test_a_comparison_with_a_saved_run_repeats_against_its_server(mock, tmp_path, assay):
    api.check(mock().url, out=tmp_path / "main", probes="completion", label="main", max_tokens=99)
    api.compare(tmp_path / "main", mock().url, out=tmp_path / "run", max_tokens=77, vary="max-tokens")
    text = comment(tmp_path / "run")
    assert "--max-tokens from 99 to 77" in text and "| main | Candidate |" in text
    assert repeat(assay, text).exit_code == 0
    [again] = (tmp_path / "assay-runs").iterdir()
    assert "--max-tokens from 99 to 77" in comment(again)


def test_more_problems_decide_a_margin(mock, tmp_path, assay):
    urls = mock(say=solver()).url, mock(say=solver()).url
    api.compare(*urls, out=tmp_path / "run", limit=16, margin=5, **doubles(tmp_path, 100))
    text = comment(tmp_path / "run")
    assert "is not yet shown to be safe" in sentence(text) and "Run it again with --limit" in text
    assert repeat(assay, text).exit_code == 0


def test_a_budget_that_ran_out_is_left_out_of_the_command(mock, tmp_path, assay):
    result = api.check(
        mock(say=solver()).url, out=tmp_path / "run", token_budget=600, **doubles(tmp_path, 64)
    )
    assert result.verdict == "inconclusive"
    assert repeat(assay, comment(tmp_path / "run")).exit_code == 0


@pytest.mark.slow
def test_more_tokens_decide_the_distribution_test(serve, tmp_path, assay):
    result = api.compare(serve(), serve(), out=tmp_path / "run", probes="distribution", distribution_tokens=1)
    text = comment(tmp_path / "run")
    assert result.verdict == "inconclusive" and "with --distribution-tokens 1700" in text
    assert row(text, "Agreement")[1] == "100.0%" and "0 means identical" in text
    assert repeat(assay, text).exit_code == 0


def test_more_repeats_decide_a_speed_up(mock, tmp_path, assay):
    urls, clock = (mock().url, mock().url), {"baseline": 0.012, "candidate": 0.01}
    api.compare(*urls, out=tmp_path / "run", **SPEED)
    on_clock(tmp_path / "run", clock, jitter=0.1)
    shown = assay("judge", tmp_path / "run", "--min-speedup", 1.1)
    assert shown.exit_code == 3
    words = shlex.split(shown.stdout.partition("Repeat: ")[2].splitlines()[0])
    assay(*words[1:], "--out", "again")
    on_clock(tmp_path / "again", clock, jitter=0.1)
    assert api.judge(tmp_path / "again").find("speed.speedup").summary.endswith("which clears 1.1x")


def test_what_the_servers_show_names_the_change_and_no_key():
    def vllm(kv, port, key):
        config = {
            "cache_config": {"cache_dtype": kv},
            "parallel_config": {"master_port": port},
            "instance_id": port,
        }
        shown = {"vllm_config": config, "vllm_env": {"VLLM_API_KEY": key, "EXTRA": f"--api-key {key}"}}
        command = ["vllm", "serve", "m", "--port", str(port), "--api-key", key]
        return {"says": {"/server_info?config_format=json": shown}, "command": command}

    candidate = vllm("fp8", 2, "second-secret-key")
    candidate["command"] += ["--kv-cache-dtype=fp8", "--enforce-eager"]
    manifest = manifest_of(vllm("auto", 1, "first-secret"), candidate)
    assert differences(manifest) == [
        ("--kv-cache-dtype", "unset", "fp8"),
        ("--enforce-eager", "unset", "on"),
        ("cache_config.cache_dtype", "auto", "fp8"),
        ("vllm_env.EXTRA", "--api-key " + "*" * 12, "--api-key " + "*" * 17),
    ]
    text = run_markdown(manifest, Result(verdict=Verdict.INCONCLUSIVE, findings=()))
    assert "The change of --kv-cache-dtype from unset to fp8 (and 3 more settings)" in text
    assert "secret" not in text and f"--api-key '{HIDDEN}' --kv-cache-dtype=fp8 --enforce-eager &" in text


@pytest.mark.parametrize(
    ("dialect", "says", "name"),
    [
        ("sglang", lambda v: {"/server_info": {"kv_cache_dtype": v, "random_seed": v}}, "kv_cache_dtype"),
        ("llama.cpp", lambda v: {"/props": {"model_path": v, "media_marker": v}}, "model_path"),
        (
            "ollama",
            lambda v: {
                "/v1/models": {"id": "m"},
                "/api/ps": {"models": [{"name": "m", "details": {"q": v}}]},
            },
            "details.q",
        ),
    ],
)
def test_each_dialect_shows_its_settings(dialect, says, name):
    one, other = ({"dialect": dialect, "says": says(value)} for value in "ab")
    assert differences(manifest_of(one, other)) == [(name, "a", "b")]
    assert differences(manifest_of(one, {"dialect": dialect})) == []


def test_a_long_comment_keeps_its_command():
    long = "<" * 600
    failures = tuple(
        Finding(f"tools.{n}", "candidate", Status.FAIL, long, {}, (), long, long) for n in range(99)
    )
    text = run_markdown(manifest_of({}, {}), Result(verdict=Verdict.FAIL, findings=failures))
    assert len(text) < MAX_CHARACTERS + 100 and "\nassay compare " in text


def test_a_check_has_one_column_and_no_baseline_to_label(mock, tmp_path, assay):
    url = mock(fault="degenerate").url
    result = api.check(url, out=tmp_path / "run", probes="completion", only="prose-fact", label="nightly")
    summary = summary_of(result)
    assert summary.sentence.startswith("The server nightly has a fault: replies loop")
    assert summary.rows == [] and summary.examples.shown[0].baseline is None
    for refused in (
        assay("check", url, "--baseline-label", "x"),
        assay("report", "run", "--baseline-label", "x"),
    ):
        assert refused.exit_code == 2 and "baseline" in refused.stderr
