"""Every command of a plain install either works or names the extra that it needs."""

import json
import shlex
from xml.etree import ElementTree

import pytest

from assay.audit.launch import engine_command
from assay.chat.loader import load_template, with_tokenizer
from assay.cli import cli
from assay.engine import scripted
from tests.support.hub import PINNED_MODEL

pytestmark = pytest.mark.install

CHAT = [
    {"role": "user", "content": "Grüße 🚆 "},
    {"role": "assistant", "content": "Hello\n"},
    {"role": "user", "content": "中文?"},
]
CURVE = "m:\n  thinking_on: {1: 1.84, 2: 2.50, 3: 2.99}\n"


def test_it_holds_no_heavy_library_and_every_command_loads(light):
    code = """
import importlib, importlib.util, sys
for command in sys.argv[1:]:
    importlib.import_module("assay.cli." + command.replace("-", "_"))
print([name for name in ("scipy", "torch", "transformers") if importlib.util.find_spec(name)])
print(sys.modules["assay"].__file__)
"""
    done = light.run("python", "-c", code, *cli.list_commands(None))
    assert done.returncode == 0, done.stderr
    heavy, source = done.stdout.splitlines()
    assert heavy == "[]"
    assert source.startswith(str(light.folder))


def test_templates_are_audited_marked_and_rendered_as_with_the_pinned_tokenizers(light):
    model = scripted.folder("scripted")
    template, tokenizer = with_tokenizer(load_template(model), str(model))
    expected = template.render(CHAT, tokenizer=tokenizer)
    chat = light.write("chat.json", json.dumps(CHAT))
    prompt = json.loads(light("template", "render", model, "--messages", chat, "--json"))
    assert (prompt["token_ids"], prompt["cuts"]) == (expected.token_ids, list(expected.cuts))
    assert len(prompt["cuts"]) == len(CHAT)
    assert json.loads(light("template", "audit", model, "--json"))["bos"]["tokenizer_adds"] is True
    unmarked = light.write("plain.jinja", "{% for m in messages %}{{ m.content }}\n{% endfor %}")
    assert "Pinned in" in light("template", "mark", unmarked)


def test_a_hub_model_is_fetched_without_progress_bars(light):
    done = light.run("assay", "template", "audit", PINNED_MODEL, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["bos"]["tokenizer_adds"] is False
    assert "%|" not in done.stderr


def test_a_run_is_made_compared_reported_and_sealed(light, engines):
    healthy, faulty = engines
    model = scripted.folder("scripted-plain")
    light("check", healthy, "--tokenizer", model, "--out", "healthy")
    suites = ElementTree.fromstring(light("report", "healthy", "--format", "junit"))
    (reference,) = (case for case in suites.iter("testcase") if "template.reference" in case.attrib["name"])
    assert reference.find("skipped") is None
    assert "<svg" in (light.folder / "healthy" / "report.html").read_text()
    assert "tools." in light("compare", healthy, faulty, "--probes", "tools", "--out", "faulty", exits=1)
    light("judge", "faulty", exits=1)
    light("replay", "healthy", "completion-0001")
    light("seal", "faulty")
    light("verify", "faulty")


def test_a_cut_json_chunk_is_the_fault_of_the_server(light):
    """The client catches ValueError, which msgspec's error is only from 0.21."""
    done = light.run("python", "-c", "import msgspec; assert issubclass(msgspec.DecodeError, ValueError)")
    assert done.returncode == 0, done.stderr


def test_a_plan_runs(light):
    arms = {"plain": {"command": shlex.join(engine_command("scripted-plain"))}}
    plan = light.write("plan.yaml", json.dumps({"format": 1, "arms": arms, "probes": ["completion"]}))
    light("run", plan, "--out", "plan")


def test_curves_are_collected_checked_exported_and_linted(light):
    server = engine_command("scripted-plain", "--draft", "ngram", "--draft-tokens", "{k}")
    prompts = light.write("prompts.txt", "".join(f"Write about the number {n}.\n" for n in range(16)))
    options = ["--thinking", "off", "--draft-tokens", "2", "--max-tokens", "64", "--prompts", prompts]
    light("curve", "collect", *options, "--out", "curve", "--", *server)
    light("curve", "check", "curve/curve.yaml")
    curve = light.write("golden.yaml", CURVE)
    assert "=2.99" in light("curve", "export", curve, "--engine", "sglang", "--draft-tokens", "3")
    recipe = light.write("wrong.sh", "K=3\nSGLANG_SIMULATE_ACC_LEN=2.5 sglang --speculative-num-steps $K\n")
    assert "2.99" in light("curve", "lint", recipe, "--curve", curve, exits=1)


def test_samples_are_scored(light):
    data = light.write("sums.jsonl", json.dumps({"question": "What is 3 + 4?", "answer": "#### 7"}))
    samples = light.write("samples.jsonl", json.dumps({"task_id": "gsm8k/0", "reply": "It is 7."}))
    assert "100.0%" in light("score", "gsm8k", "--data", data, "--samples", samples)


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("scripted", "serve scripted --port 0"),
        ("engine", "serve no-such-owner/model --port 0"),
        ("engine", "demo"),
        ("engine", "train-drafter scripted"),
        ("engine", "check {url} --reference scripted"),
        ("canary", "canary --out canary"),
        ("data", "check {url} --prompts prompts.parquet"),
        ("sign", "seal signed --key key.pem"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(light, engines, extra, command):
    light.write("prompts.parquet", "PAR1")
    light.write("key.pem", "key")
    (light.folder / "signed").mkdir(exist_ok=True)
    light.write("signed/config.json", "{}")
    assert f"pip install '.[{extra}]'" in light(*command.format(url=engines[0]).split(), exits=2)
