"""The template probe: quiet on healthy servers, and loud on each kind of fault, however little is shown."""

import contextlib
import itertools
import json
import shutil
import sys

import pytest

import assay
from assay.audit.launch import PORT, launch
from assay.chat.loader import unchanged
from assay.chat.sources import Source, read_source
from assay.errors import InputError
from tests.chat.rendering_server import RenderingServer
from tests.chat.support import CHATML, GLM, published, small_tokenizer
from tests.support.mock_server import serve_app

QWEN = "qwen3_8.jinja"
NO_TOOLS = CHATML.replace("in messages", "in messages if m.role != 'tool'")
every_view = pytest.mark.parametrize("shows", ["text", "ids", "counts"])


def jinja_of(template):
    return read_source(published(template)).text if template.endswith(".jinja") else template


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def serve(template=GLM, **behaviour):
            loaded = unchanged(Source("served", jinja_of(template).encode(), {"bos_token": "<s>"}))
            return stack.enter_context(serve_app(RenderingServer(loaded, **behaviour).app()))

        yield serve


@pytest.fixture
def check(tmp_path):
    folders = (tmp_path / f"run-{number}" for number in itertools.count())

    def check(*urls, **settings):
        run = assay.check if len(urls) == 1 else assay.compare
        result = run(*urls, out=next(folders), probes="template", **settings)
        return {
            f.check.removeprefix("template."): f for f in result.findings if f.check.startswith("template.")
        }

    return check


@pytest.fixture
def model(write):
    def model(template=GLM):
        write(small_tokenizer().to_str(), "model/tokenizer.json")
        write(json.dumps({"bos_token": "<s>"}), "model/tokenizer_config.json")
        return str(write(jinja_of(template), "model/chat_template.jinja").parent)

    return model


@every_view
@pytest.mark.parametrize("template", [GLM, QWEN, "{{ bos_token }}" + CHATML], ids=["glm", "qwen", "chatml"])
def test_a_healthy_server_passes(serve, check, model, template, shows):
    findings = check(serve(template, shows=shows), tokenizer=model(template))
    assert [findings[name].status for name in ("bos", "history", "reference")] == ["pass"] * 3
    assert bool(findings["prompt"].figures["prompt_sha256"]) == (shows == "text")


def replacing(applies, content):
    return lambda sent, right: [right | {"content": content(sent)} if applies(sent) else right]


REWRITES = {
    "result dropped": lambda sent, right: [] if sent["role"] == "tool" else [right],
    "second result dropped": lambda sent, right: (
        [] if sent.get("tool_call_id", "").endswith("1") else [right]
    ),
    "answer blanked": replacing(lambda m: m["role"] == "assistant", lambda m: ""),
    "null as a word": replacing(lambda m: m["content"] is None, lambda m: "None"),
    "empty as a list": replacing(lambda m: m["content"] == "", lambda m: "[{'type': 'text', 'text': ''}]"),
    "parts printed": replacing(lambda m: isinstance(m["content"], list), lambda m: json.dumps(m["content"])),
    "result parts lost": replacing(
        lambda m: m["role"] == "tool" and isinstance(m["content"], list), lambda m: ""
    ),
}


@pytest.mark.parametrize("shows", ["text", "counts"])
@pytest.mark.parametrize("fault", REWRITES)
def test_rewritten_history_fails_with_no_reference(serve, check, fault, shows):
    finding = check(serve(shows=shows, rewrite=REWRITES[fault]))["history"]
    assert finding.status == "fail" and finding.exchanges and finding.cause


OPENS_ONCE = "{% if loop.first or loop.previtem.role != m.role %}<|im_start|>{% endif %}"
UNOPENED = CHATML.replace("<|im_start|>", OPENS_ONCE, 1)


def test_a_second_message_of_the_user_must_open_a_turn_or_join_the_first(serve, check, model):
    joined = CHATML.replace("<|im_start|>{{ m.role }}\n", "{% if loop.index != 4 %}<|im_start|>{% endif %}")
    joined = joined.replace("<|im_end|>", "{% if loop.index != 3 %}<|im_end|>{% endif %}")
    assert [check(serve(one))["turns"].status for one in (UNOPENED, CHATML, joined)] == [
        "fail",
        "pass",
        "pass",
    ]
    assert check(serve(UNOPENED), tokenizer=model(UNOPENED))["turns"].status == "skipped"


@pytest.mark.parametrize("change", [lambda right: [], lambda right: [right | {"role": "assistant"}]])
def test_a_second_message_of_the_user_that_is_lost_or_miscast_fails(serve, check, change):
    def rewrite(sent, right):
        return change(right) if sent["content"] == "One more thing." else [right]

    assert check(serve(CHATML, rewrite=rewrite))["turns"].status == "fail"


def test_a_system_message_may_be_moved_where_the_reference_has_no_place_for_it(serve, check, model):
    no_system = CHATML.replace("in messages", "in messages if m.role != 'system'")
    assert check(serve(CHATML), tokenizer=model(no_system))["reference"].status == "pass"


@every_view
def test_a_foreign_system_turn_fails_against_the_reference(serve, check, model, shows):
    wrapped = replacing(lambda m: m["role"] == "system", lambda m: f"<<SYS>>{m['content']}<</SYS>>")
    assert check(serve(shows=shows, rewrite=wrapped), tokenizer=model())["reference"].status == "fail"


def test_estimated_counts_raise_no_alarm(serve, check):
    assert {finding.status for finding in check(serve(shows="estimate")).values()} <= {
        "pass",
        "skipped",
        "info",
    }


def test_a_chat_only_template_is_not_blamed_unless_the_baseline_did_better(serve, check, model):
    chat_only = serve(NO_TOOLS, takes_tools=False)
    assert check(chat_only)["history"].status == "pass"
    assert check(serve(NO_TOOLS))["history"].status == "pass"
    assert check(serve(NO_TOOLS), tokenizer=model(CHATML))["history"].status == "fail"
    assert check(serve(NO_TOOLS, props={"chat_template": NO_TOOLS}))["history"].status == "pass"
    assert check(serve(NO_TOOLS, props={"chat_template": CHATML}))["history"].status == "fail"
    assert check(serve(CHATML, takes_tools=False), chat_only)["history"].status == "fail"


def test_a_pass_claims_only_what_was_seen(serve, check, model):
    assert "tool results" not in check(serve(NO_TOOLS))["history"].summary.partition(":")[0]
    counted = check(serve(shows="counts"), tokenizer=model())
    assert counted["history"].summary.startswith("earlier turns and tool results reach the prompt:")
    assert counted["reference"].summary.startswith("the server's prompt is as long as")
    assert check(serve(shows="estimate"), tokenizer=model())["bos"].status == "skipped"


def test_a_history_fault_that_the_baseline_lacks_is_not_pre_existing(serve, check):
    baseline, candidate = (
        serve(rewrite=REWRITES[name]) for name in ("null as a word", "second result dropped")
    )
    assert check(baseline, candidate)["history"].status == "fail"
    assert check(baseline, baseline)["history"].figures["pre_existing"]


@every_view
@pytest.mark.parametrize(("printed", "added"), [("<s>", [0]), ("<s><s>", [])])
def test_a_double_bos_fails(serve, check, model, shows, printed, added):
    settings = {"tokenizer": model("<s>" + CHATML)} if shows == "counts" else {}
    assert check(serve(printed + CHATML, shows=shows, leading_ids=added), **settings)["bos"].status == "fail"


def test_one_added_bos_or_repeated_plain_text_is_no_double_bos(serve, check):
    assert check(serve(CHATML, leading_ids=[0]))["bos"].status == "pass"
    assert check(serve("### " + CHATML))["bos"].status == "pass"
    assert check(serve(shows="counts"))["bos"].status == "skipped"


@every_view
def test_another_template_fails_against_the_reference(serve, check, model, shows):
    served = serve(CHATML.replace("assistant\n", "assistant:\n"), shows=shows)
    assert check(served, tokenizer=model(CHATML))["reference"].status == "fail"


@pytest.mark.parametrize("shows", ["text", "counts"])
@pytest.mark.parametrize(
    ("template", "asked", "problem"),
    [
        (GLM, {"reasoning_effort": "medium"}, "silently means max"),
        (GLM, {"chat_template_kwargs": {"reasoning_effort": "LOW"}}, "silently means max"),
        (GLM, {"chat_template_kwargs": {"enable_thinking": False}}, "has no effect"),
        (GLM, {"reasoning_effort": "max"}, None),
        (GLM, {"reasoning_effort": "low", "chat_template_kwargs": {"clear_thinking": True}}, None),
        (QWEN, {"reasoning_effort": "xhigh"}, None),
        (QWEN, {"chat_template_kwargs": {"enable_thinking": False, "user_name": "x"}}, None),
        (QWEN, {"chat_template_kwargs": {"enable_thinking": "false"}}, "enable_thinking"),
    ],
)
def test_a_control_must_do_what_was_asked(serve, check, model, template, asked, problem, shows):
    settings = {"tokenizer": model(template)} if shows == "counts" else {}
    finding = check(serve(template, shows=shows), **asked, **settings)["controls"]
    assert finding.status == ("fail" if problem else "pass") and (problem or "") in finding.summary


@every_view
def test_a_server_that_swallows_a_control_fails(serve, check, model, shows):
    settings = {"tokenizer": model(QWEN)} if shows == "counts" else {}
    served = serve(QWEN, shows=shows, passes_controls=False)
    assert check(served, reasoning_effort="low", **settings)["controls"].status == "fail"


def test_judging_again_needs_no_reference_files(serve, model, tmp_path):
    folder = model()
    first = assay.check(serve(CHATML), out=tmp_path / "run", probes="template", tokenizer=folder)
    shutil.rmtree(folder)
    assert assay.judge(tmp_path / "run").findings == first.findings and first.verdict == "fail"


def test_a_missing_reference_is_an_error_before_any_request(serve, check):
    with pytest.raises(InputError, match="no file or folder"):
        check(serve(), tokenizer="/no/such/model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        (None, []),
        ("double-bos", ["bos"]),
        *((f"history-rewritten{end}", ["history"]) for end in ("", "-null", "-empty")),
    ],
)
def test_the_engine_fails_only_the_check_for_its_planted_fault(check, tmp_path, fault, failing):
    command = [sys.executable, "-m", "assay", "serve", "scripted", "--port", PORT]
    with launch(command + (["--fault", fault] if fault else []), tmp_path / "engine.log") as engine:
        findings = check(engine.url, reasoning_effort="low")
    assert [name for name, finding in findings.items() if finding.status not in ("pass", "info")] == failing


@pytest.mark.e2e
def test_llama_cpp_passes_and_its_ignored_effort_fails(llama_server, check):
    name = "SmolLM2-135M-Instruct"
    findings = check(
        llama_server(f"{name}-Q8_0").url, tokenizer=f"HuggingFaceTB/{name}", reasoning_effort="low"
    )
    statuses = [findings[name].status for name in ("bos", "history", "turns", "reference", "controls")]
    assert statuses == ["pass", "pass", "pass", "pass", "fail"]


@pytest.mark.e2e
def test_llama_cpp_with_a_template_that_leaves_a_turn_unopened_fails(llama_server, check, write):
    server = llama_server("canary", "-c", "4096", "--chat-template-file", str(write(UNOPENED)))
    assert check(server.url)["turns"].status == "fail"


@pytest.mark.e2e
def test_llama_cpp_has_only_refused_when_its_template_objects(llama_server, write, tmp_path):
    objects = "{% if messages[-1].content == 'No.' %}{{ raise_exception('Not that.') }}{% endif %}"
    # With Ministral's markers, llama.cpp gives the objection as HTTP 500.
    markers = "{# [SYSTEM_PROMPT] [TOOL_CALLS] [ARGS] #}"
    template = write(markers + objects + CHATML)
    server = llama_server("canary", "-c", "4096", "--chat-template-file", str(template))
    steps = (assay.Step(text, assay.Ask.chat(text, max_tokens=2)) for text in ("Yes.", "No."))
    assay.write_scenario(assay.Scenario(steps=tuple(steps)), scenario := tmp_path / "scenario.json")
    run = tmp_path / "run"
    result = assay.check(server.url, probes="scenario", scenario=scenario, server_log=server.log, out=run)
    assert '"http_status":500' in (run / "exchanges.jsonl").read_text()
    assert result.find("completion.finished").status == "pass"
    assert result.find("log.request_error") and not result.find("log.http_500")


@pytest.mark.e2e
def test_llama_cpp_with_a_second_bos_fails(llama_server, check, write):
    template = write("{{ bos_token }}" + CHATML)
    flags = ["--chat-template-file", str(template), "--override-kv", "tokenizer.ggml.add_bos_token=bool:true"]
    assert check(llama_server("SmolLM2-135M-Instruct-Q8_0", *flags).url)["bos"].status == "fail"
