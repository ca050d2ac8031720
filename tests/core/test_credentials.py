"""Credentials stay out of a run, and hiding them harms nothing else."""

import base64
import json
import shlex

import pytest

import assay as api
from assay.audit.replay import load
from assay.client.masking import KnownKeys, command_keys, public_command
from assay.client.secrets import Masker, request_headers
from assay.errors import InputError, ServerError
from assay.settings import Settings

QUICK = {"probes": "completion", "only": "prose-fact"}
QUICK_FLAGS = ("--probes", "completion", "--only", "prose-fact")
KEY = "sk-first-0123456789"
OTHER_KEY = "sk-second-9876543210"


@pytest.fixture(autouse=True)
def no_keys_of_the_user(monkeypatch):
    monkeypatch.delenv("ASSAY_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def keys_sent(server):
    return {headers.get("Authorization") for headers in server.headers}


def stored_text(folder):
    return "".join(path.read_text() for path in folder.iterdir())


def test_the_password_of_a_proxy_with_no_scheme_is_not_stored(mock, tmp_path):
    proxy = mock().url.replace("http://", "me:proxy-password@")
    assert api.check(mock().url, proxy=proxy, out=tmp_path, **QUICK).verdict == "pass"
    assert not any("proxy-password" in path.read_text() for path in tmp_path.iterdir())


def test_a_password_in_a_url_is_sent_decoded(mock, tmp_path):
    server = mock()
    api.check(server.url.replace("//", "//me:p%40ss@"), out=tmp_path, page=False, **QUICK)
    assert server.headers[0]["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_short_key_is_masked_in_an_error_event_and_not_in_the_model_s_text():
    raw = b'data: {"content": "word"}\n\ndata: {"error": {"message": "bad key word"}}\n\n'
    masked = Masker({"authorization": "Bearer word"}, "http://host").mask(raw, is_error=False)
    assert masked == raw.replace(b"key word", b"key ****")


def test_a_header_that_names_the_model_does_not_mask_its_id(mock, tmp_path):
    server = mock(model="team/a-long-model-id")
    result = api.check(server.url, header="X-Model: team/a-long-model-id", out=tmp_path, page=False, **QUICK)
    assert result.verdict == "pass"


@pytest.mark.parametrize(
    "setting", [{"header": "X-Team: a\x01b"}, {"reasoning_effort": "\udcff"}, {"extra_body": {"a": "\ud83d"}}]
)
def test_a_value_that_cannot_be_sent_is_refused(mock, tmp_path, setting):
    with pytest.raises(InputError):
        api.check(mock().url, out=tmp_path, **setting)


def test_a_key_in_the_request_body_is_refused_rather_than_stored(mock, tmp_path):
    with pytest.raises(InputError, match="api_key"):
        api.check(mock().url, extra_body={"api_key": "sk-0123456789"}, out=tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("key", [KEY, "hunter2"])
def test_a_key_in_the_server_s_log_reaches_nothing_that_is_written(assay, mock, monkeypatch, tmp_path, key):
    monkeypatch.setenv("ASSAY_API_KEY", key)
    log = tmp_path / "server.log"
    log.write_text(f"CUDA out of memory while serving {key}\n")
    result = assay("check", mock(api_key=key).url, *QUICK_FLAGS, "--server-log", log, "--out", "run")
    reports = [assay("report", "run", "--format", name).output for name in ("markdown", "junit")]
    for text in (result.output, stored_text(tmp_path / "run"), *reports):
        assert "serving" in text and key not in text
    assert key in log.read_text()  # The user's own file is only read.


def test_a_key_is_masked_before_its_log_line_is_cut_short(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    log = tmp_path / "server.log"
    log.write_text("CUDA out of memory ".ljust(290, "x") + KEY)
    api.check(mock().url, server_log=str(log), out=tmp_path / "run", **QUICK)
    assert "x" + "*" * 10 in stored_text(tmp_path / "run") and KEY[:8] not in stored_text(tmp_path / "run")


@pytest.mark.parametrize(
    "line", ["api_key='{}'", "{{'api_key': ['{}']}}", "Authorization: Bearer {}", "serve --api-key {} -c 8"]
)
def test_a_key_that_a_log_labels_is_masked_although_it_is_not_known(line):
    assert KnownKeys().hide(line.format(KEY)) == line.format("*" * len(KEY))


@pytest.mark.parametrize(
    "command",
    [
        ["llama-server", "--api-key", f"{OTHER_KEY},{KEY}"],
        ["llama-server", "-hft", KEY],
        ["vllm", "serve", "model", "--api-key", OTHER_KEY, KEY, "--port", "1"],
        ["sglang", f"--admin-api-key={KEY}"],
        ["docker", "run", "-e", f"HF_TOKEN={KEY}", "image"],
        ["sh", "-c", f"exec server --api-key '{KEY}' --port 1"],
        ["server", "--cache", f"redis://me:{KEY}@127.0.0.1"],
    ],
)
def test_the_keys_of_a_launch_command_are_found_and_hidden(command):
    assert KEY in command_keys(command)
    assert KEY not in " ".join(public_command(command))


def test_a_variable_that_only_sounds_like_a_key_changes_no_reply(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("MODEL_KEY", "team/a-long-model-id")
    monkeypatch.setenv("EOS_TOKEN", "<|endoftext|>")
    server = mock(model="team/a-long-model-id", say=lambda body: ["Paris", "<|endoftext|>"])
    api.check(server.url, out=tmp_path, page=False, **QUICK)
    assert "<|endoftext|>" in (tmp_path / "exchanges.jsonl").read_text()


@pytest.mark.parametrize(
    ("stored", "typed", "sent"),
    [
        ("http://other.invalid:8000", None, False),
        ("http://127.0.0.1.invalid", None, False),
        ("http://localhost@other.invalid", None, False),
        ("http://other.invalid:8000", "http://other.invalid:8000", True),
        ("http://127.0.0.1:8000", None, True),
        ("http://localhost:8000", None, True),
        ("http://[::1]:8000", None, True),
    ],
)
def test_the_shared_key_is_for_a_typed_address_or_loopback(mock, monkeypatch, tmp_path, stored, typed, sent):
    """Only the decision is tested: nothing is sent to these addresses."""
    url = mock().url
    api.check(url, out=tmp_path, page=False, **QUICK)
    manifest = tmp_path / "run.json"
    manifest.write_text(manifest.read_text().replace(url, stored))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (exchange,) = load(tmp_path, ["completion-0001"], typed)
    assert ("authorization" in request_headers(Settings(), trusted=exchange.trusted)) == sent


def test_a_replay_withholds_the_shared_key_until_the_address_is_typed(assay, mock, monkeypatch):
    server = mock()
    assay("check", server.url, *QUICK_FLAGS, "--out", "run")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for module in ("assay.audit.replay", "assay.client.transport"):  # The mock plays a distant server.
        monkeypatch.setattr(f"{module}.is_loopback", lambda url: False)
    assert f"add: --url {server.url}" in assay("replay", "run", "completion-0001").stderr
    assert keys_sent(server) == {None}
    assay("replay", "run", "completion-0001", "--url", server.url)
    assert server.headers[-1]["Authorization"] == f"Bearer {KEY}"


def test_a_printed_replay_names_its_server_and_its_key_s_variable(assay, mock, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    server = mock(api_key=KEY, fault="empty", fault_when=lambda body: len(server.bodies) > 1)
    result = assay("check", server.url, *QUICK_FLAGS, "--api-key-env", "MINE", "--json")
    failure = next(f for f in json.loads(result.stdout)["findings"] if f["status"] == "fail")
    assert failure["reproduce"].endswith(f"--url {server.url} --api-key-env MINE")
    assert "now: the same reply" in assay(*shlex.split(failure["reproduce"])[1:]).stdout


def test_a_baseline_gets_its_own_key_and_not_the_candidate_s(assay, mock, monkeypatch, tmp_path):
    monkeypatch.setenv("THEIRS", OTHER_KEY)
    baseline, candidate = mock(api_key=OTHER_KEY), mock(api_key=KEY)
    flags = ("--baseline-api-key-env", "THEIRS", "--header", f"Authorization: Bearer {KEY}", "--out", "run")
    assert assay("compare", baseline.url, candidate.url, *QUICK_FLAGS, *flags).exit_code == 0
    assert (keys_sent(baseline), keys_sent(candidate)) == ({f"Bearer {OTHER_KEY}"}, {f"Bearer {KEY}"})
    assert KEY not in stored_text(tmp_path / "run") and OTHER_KEY not in stored_text(tmp_path / "run")


@pytest.mark.parametrize("arm", ["reference", "sibling"])
def test_a_reference_or_sibling_gets_its_own_key(mock, monkeypatch, tmp_path, arm):
    monkeypatch.setenv("ASSAY_API_KEY", KEY)
    monkeypatch.setenv("THEIRS", OTHER_KEY)
    candidate, other = mock(api_key=KEY), mock(api_key=OTHER_KEY, model="other-model")
    given = {arm: other.url, "probes": "distribution", "distribution_tokens": 100, "page": False}
    with pytest.raises(ServerError, match="refused the API key"):
        api.check(candidate.url, out=tmp_path, **given)
    api.check(candidate.url, out=tmp_path, **given, **{f"{arm}_api_key_env": "THEIRS"})
    assert json.loads((tmp_path / "run.json").read_text())["arms"][arm]["server"]["model"] == "other-model"
    assert keys_sent(candidate) == {f"Bearer {KEY}"}


@pytest.mark.parametrize("arm", ["baseline", "reference", "sibling"])
def test_a_key_for_an_arm_that_is_absent_is_refused(assay, mock, monkeypatch, arm):
    monkeypatch.setenv("THEIRS", OTHER_KEY)
    result = assay("check", mock().url, *QUICK_FLAGS, f"--{arm}-api-key-env", "THEIRS")
    assert result.exit_code == 2 and f"--{arm}-api-key-env is for a" in result.stderr


def test_a_key_given_in_place_of_its_variable_is_not_repeated(assay, mock):
    result = assay("compare", mock().url, mock().url, *QUICK_FLAGS, "--baseline-api-key-env", KEY)
    assert result.exit_code == 2 and "is not set" in result.stderr and KEY not in result.output
